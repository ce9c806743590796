"""A pack is one compressed file of arrays: what `prepare` writes and `fit` reads."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from brainseg.io.atomic import replacing
from brainseg.learning.simulation.brains import Glioma
from brainseg.learning.simulation.heads import Head
from brainseg.learning.simulation.real_ears import RealEar
from brainseg.learning.simulation.schwannoma import Shape

Record = dict[str, NDArray[Any]]


def write_pack(path: Path, records: dict[str, Record]) -> None:
    """Store records named `kind/split/number`, where split is train, validation or test."""
    arrays: dict[str, Any] = {
        f"{name}/{field}": array
        for name, record in records.items()
        for field, array in record.items()
    }
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, **arrays)


class Pack:
    """One split of a pack, on the device that will simulate from it."""

    def __init__(self, path: Path, split: str, device: torch.device) -> None:
        self.device = device
        self._records: dict[str, dict[str, Record]] = defaultdict(lambda: defaultdict(dict))
        with np.load(path) as arrays:
            for key in arrays:
                kind, key_split, number, field = key.split("/")
                if key_split == split:
                    self._records[kind][number][field] = arrays[key]
        self.label_maps = [self._head(record) for record in self._records["label-map"].values()]
        self.scans = [self._head(record) for record in self._records["scan"].values()]
        self.gliomas = [self._glioma(record) for record in self._records["glioma"].values()]
        self.whole_heads = [self._glioma(record) for record in self._records["whole-head"].values()]
        self.ears = [
            RealEar(
                self._tensor(record["volumes"]).float(),
                record["atlas_to_index"],
                float(record["fluid"]),
                bool(record["has_tumour"]),
            )
            for record in self._records["ear"].values()
        ]
        self.shapes = [
            Shape(
                self._tensor(record["depth"]),
                record["atlas_to_index"],
                float(record["volume_cm3"]),
                record["centroid"],
                record["lateral_tip"],
            )
            for record in self._records["shape"].values()
        ]

    def _tensor(self, array: NDArray[Any]) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device)

    def _glioma(self, record: Record) -> Glioma:
        return Glioma(
            self._tensor(record["scans"]),
            self._tensor(record["parts"]),
            record["atlas_to_index"],
            record["core_centre"],
            record["fluid"],
            self._tensor(record["depth"]) if "depth" in record else None,
            float(record.get("slice_mm", 0)),
        )

    def _head(self, record: Record) -> Head:
        volumes = {
            name: self._tensor(record[name]) if name in record else None
            for name in ("scan", "organs", "hippocampi", "bare_tissues")
        }
        return Head(
            tissues=self._tensor(record["tissues"]),
            atlas_to_index=record["atlas_to_index"],
            voxel_mm=float(record["voxel_mm"]),
            pathway_landmarks=record.get("pathway_landmarks"),
            **volumes,
        )
