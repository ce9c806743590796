"""Prepared views on disk. A patch reads only its own box, so memory does not grow with a cohort."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from brainseg.core import geometry
from brainseg.core.geometry import Matrix
from brainseg.learning.simulation.randomness import RandomSource, rotation_about
from brainseg.networks.tensors import grid_points

ABOUT_FILE = "case.json"
FULL, UNDRAWN = 254, 255
"""A share of 1, and one that is not known, as they are stored."""


@dataclass(frozen=True)
class Patch:
    """`targets` is NaN for a structure that was not drawn."""

    channels: Tensor
    inside: Tensor
    targets: Tensor
    to_standard: Matrix


@dataclass(frozen=True)
class StoredView:
    """`NAME-images.npy` holds `inputs`; `NAME-shares.npy` what is inside, and then `structures`."""

    stem: Path
    shape: list[int]
    inputs: list[str]
    structures: list[str]
    drawn: list[str]
    """The other structures hold what the starting model says."""
    to_standard: list[list[float]]
    operated: bool = False

    def array(self, kind: str) -> Any:
        return np.load(f"{self.stem}-{kind}.npy", mmap_mode="r")

    def place(self, on_one_of: Sequence[str], random: RandomSource) -> Matrix:
        """A voxel's (x, y, z) index: in one of these structures if any is there, else anywhere."""
        places = self.array("places")
        rows = [1 + self.structures.index(key) for key in on_one_of if key in self.drawn]
        row = random.pick([row for row in rows if places[row, 0, 0] >= 0] or [0])
        return np.array(random.pick(places[row]), float)

    def kept_inside(self, centre: Matrix, size: Sequence[int]) -> Matrix:
        half, last = (np.array(size) - 1) / 2, np.array(self.shape[::-1]) - 1
        return np.where(last > 2 * half, np.clip(centre, half, last - half), last / 2)


def stored_views(case: Path) -> list[StoredView]:
    views = json.loads((case / ABOUT_FILE).read_bytes())["views"]
    return [StoredView(case / name, **about) for name, about in views.items()]


@dataclass(frozen=True)
class Patches:
    """The views of some cases, cut for a model with these inputs and outputs."""

    views: list[StoredView]
    inputs: list[str]
    outputs: list[str]
    held_to_start: frozenset[str] = frozenset()
    """Outputs that no case has. They are kept as the starting model has them."""
    augmented: bool = True

    def cut(
        self, view: StoredView, centre: Matrix, size: Sequence[int], random: RandomSource
    ) -> Patch:
        """A box of (x, y, z) `size`, with zeros where the view ends."""
        first = np.floor(centre - (np.array(size) - 1) / 2 + 0.5).astype(int)
        low, high = first.clip(0), np.minimum(first + size, view.shape[::-1])
        box = tuple(slice(a, b) for a, b in zip(low[::-1], high[::-1], strict=True))
        padding = np.column_stack([low - first, first + size - high]).ravel().tolist()

        def read(kind: str, rows: list[int]) -> Tensor:
            stored = view.array(kind)
            values = torch.from_numpy(np.stack([stored[row][box] for row in rows]))
            values = values.to(random.device).float()
            return functional.pad(values, padding) if any(padding) else values

        known = [key in view.drawn or key in self.held_to_start for key in self.outputs]
        rows = [
            1 + view.structures.index(key) if is_known else 0
            for key, is_known in zip(self.outputs, known, strict=True)
        ]
        shares = read("shares", [0, *rows]).div_(FULL)
        shares.masked_fill_(shares > 1, torch.nan)
        shares[1:][[not is_known for is_known in known]] = torch.nan
        channels = read("images", [view.inputs.index(name) for name in self.inputs])
        to_standard = np.array(view.to_standard) @ geometry.affine(np.eye(3), first)
        return Patch(channels, shares[0], shares[1:], to_standard)

    def cut_askew(
        self, view: StoredView, centre: Matrix, size: Sequence[int], random: RandomSource
    ) -> Patch:
        """Turned by some degrees about one axis, and scaled by up to a sixth across it.

        On a CPU, torch samples a stack of planes many times faster than a volume.
        """
        axis = random.count(2)
        across = [other for other in range(3) if other != axis]
        turn, stretch = np.zeros(3), random.near((1, 1, 1), 0.065)
        turn[axis], stretch[axis] = np.radians(random.uniform(-17, 17)), 1
        linear = rotation_about(turn) @ np.diag(stretch)
        reach = np.ceil(np.abs(linear) @ size).astype(int) + 2
        reach[axis] = size[axis]
        around = self.cut(view, centre, reach.tolist(), random)
        to_index = geometry.affine(linear, (reach - 1) / 2) @ geometry.centred_voxels(
            size, (1, 1, 1)
        )
        indices = grid_points(tuple(size)[::-1], to_index, random.device).select(3 - axis, 0)[
            across
        ]
        grid = (2 * indices.movedim(0, -1) + 1) / indices.new_tensor(reach[across]) - 1
        layers = torch.cat([around.channels, around.inside[None], around.targets])
        planes = layers.movedim(3 - axis, 1)
        moved = functional.grid_sample(
            planes, grid.expand(len(planes), -1, -1, -1), align_corners=False
        )
        moved = moved.movedim(1, 3 - axis)
        inputs = len(self.inputs)
        return Patch(
            moved[:inputs], moved[inputs], moved[inputs + 1 :], around.to_standard @ to_index
        )


def mirrored(patch: Patch) -> Patch:
    flip = geometry.affine(np.diag([-1.0, 1, 1]), (patch.inside.shape[-1] - 1, 0, 0))
    channels, inside, targets = (t.flip(-1) for t in (patch.channels, patch.inside, patch.targets))
    return Patch(channels, inside, targets, patch.to_standard @ flip)
