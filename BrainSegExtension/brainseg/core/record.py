"""The record of a result: which exam it was drawn on, who drew each structure, and from what.

It is the content of result.json, and it travels inside every file that holds contours. The command,
Python and Slicer all ask it whether a structure was edited or has gone stale.
"""

import base64
import json
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from brainseg.core import geometry, limits
from brainseg.core.checksums import EMPTY
from brainseg.core.errors import BrainSegError
from brainseg.core.extras import TargetSettings
from brainseg.core.findings import Finding, Point, point_of
from brainseg.core.geometry import Matrix
from brainseg.core.proximity import Proximity
from brainseg.core.structures import prv_parts, structure_for
from brainseg.core.surroundings import Surroundings
from brainseg.core.typed_json import from_json, to_json
from brainseg.core.version import VERSION

RESULT_FORMAT_VERSION = 1
NOTICE = "Draft contours for a clinician's review. Research software, not a medical device."

Author = Literal["model", "rule", "margin", "clicks", "person"]
Method = Literal["model", "rule-based", "margin", "given"]
Rows = list[list[float]]


@dataclass(frozen=True)
class Lesion:
    """One connected part of a structure. `confidence` is the model's mean probability in it.

    The fields after that are a schwannoma's. `lines` has the ends of each length, by its field.
    """

    side: str
    volume_cm3: float
    centre_lps_mm: Point
    place: str | None = None
    confidence: float | None = None
    intrameatal_volume_cm3: float | None = None
    extrameatal_volume_cm3: float | None = None
    extrameatal_diameter_mm: float | None = None
    brainstem_distance_mm: float | None = None
    cochlea_distance_mm: float | None = None
    koos_grade: int | None = None
    lines: dict[str, tuple[Point, Point]] | None = None

    def moved(self, motion: Matrix) -> "Lesion":
        def at(point: Point) -> Point:
            return point_of(geometry.apply(motion, point))

        lines = self.lines and {name: (at(a), at(b)) for name, (a, b) in self.lines.items()}
        return replace(self, centre_lps_mm=at(self.centre_lps_mm), lines=lines)


@dataclass(frozen=True)
class StructureRecord:
    method: Method
    volume_cm3: float
    lesions: list[Lesion]
    drawn_by: Author = "person"
    checksum: str = ""
    made_from: dict[str, str] | None = None
    """For a target or a PRV, the checksum that each of its sources had when it was made."""
    settings: TargetSettings | None = None


@dataclass(frozen=True)
class DrawnOn:
    """The image that the contours lie on. `patient` and `frame` are digests, never the values."""

    size: tuple[int, ...]
    to_patient: Rows
    patient: str | None = None
    frame: str | None = None
    brain_samples: str | None = None
    """Grey values at fixed places in the head, by which a filtered or resampled copy is known."""


@dataclass(frozen=True)
class InputRecord:
    size: tuple[int, ...]
    spacing_mm: list[float]
    series_number: str | None


@dataclass(frozen=True)
class ModelRecord:
    name: str
    weights_sha256: str


@dataclass(frozen=True, kw_only=True)
class ResultRecord:
    """It names no patient and no path. Earlier releases wrote only some of its fields."""

    format_version: int = RESULT_FORMAT_VERSION
    notice: str = NOTICE
    task: str
    operated: bool | None = None
    found: bool = False
    structures: dict[str, StructureRecord]
    measures: dict[str, float] = field(default_factory=dict)
    proximities: list[Proximity] | None = None
    surroundings: dict[str, Surroundings] | None = None
    findings: list[Finding]
    inputs: dict[str, InputRecord] = field(default_factory=dict)
    models: list[ModelRecord]
    drafted_by: list[ModelRecord] | None = None
    t1c_fingerprint: str | None = None
    head_pose: Rows | None = None
    drawn_on: DrawnOn | None = None
    to_planning_image: Rows | None = None
    brainseg_version: str = VERSION
    device: str = "cpu"
    seconds: dict[str, float] = field(default_factory=dict)

    @staticmethod
    def parse(content: Any, source: object) -> "ResultRecord":
        try:
            if (
                isinstance(content, Mapping)
                and content.get("format_version", 0) > RESULT_FORMAT_VERSION
            ):
                raise BrainSegError(f"{source} was written by a newer BrainSeg. Update BrainSeg.")
            return from_json(ResultRecord, content)
        except (ValueError, TypeError) as error:
            raise BrainSegError(f"{source} is damaged: {error}.") from error

    @staticmethod
    def unpacked(text: str, source: object) -> "ResultRecord":
        try:
            packed = base64.urlsafe_b64decode(text)
            content = json.loads(zlib.decompressobj().decompress(packed, limits.MAX_RECORD_BYTES))
        except (ValueError, zlib.error) as error:
            raise BrainSegError(f"The record inside {source} is damaged.") from error
        return ResultRecord.parse(content, f"The record inside {source}")

    def packed(self) -> str:
        """One word of letters and digits, which fits in any file's header."""
        content = json.dumps(to_json(replace(self, seconds={})), separators=(",", ":"))
        return base64.urlsafe_b64encode(zlib.compress(content.encode())).decode()

    @property
    def lattice(self) -> Matrix:
        """From the voxel indices that checksums refer to, to LPS."""
        return np.array(self.drawn_on.to_patient) if self.drawn_on else np.eye(4)

    @property
    def pose(self) -> Matrix | None:
        return None if self.head_pose is None else np.array(self.head_pose)

    @property
    def drafters(self) -> list[ModelRecord]:
        return self.drafted_by or self.models

    @property
    def target_settings(self) -> TargetSettings | None:
        return next((each.settings for each in self.structures.values() if each.settings), None)

    def author_of(self, key: str, checksum: str) -> Author:
        """Who drew a structure that now has this checksum."""
        recorded = self.structures.get(key)
        return recorded.drawn_by if recorded and recorded.checksum == checksum else "person"

    def algorithm_of(self, key: str, checksum: str) -> str:
        """The same in DICOM's words."""
        return (
            "SEMIAUTOMATIC"
            if self.author_of(key, checksum) in ("person", "clicks")
            else "AUTOMATIC"
        )

    def changed_sources(
        self, target: str, checksums: Mapping[str, str], gross: Collection[str]
    ) -> list[str]:
        """The structures that are not as they were when a target was made from them.

        `checksums` are of the structures as they now stand, and `gross` are those in a GTV.
        """
        made_from = self.structures[target].made_from if target in self.structures else None
        if made_from is None:
            return []
        gross = () if prv_parts(target) else gross
        # A target that was removed, or targets that come without any tumour, change nothing.
        tumour = [key for key in made_from if structure_for(key).role != "target" and gross]
        keys = dict.fromkeys([*(key for key in made_from if key in checksums), *tumour, *gross])
        return [key for key in keys if checksums.get(key, EMPTY) != made_from.get(key, EMPTY)]

    def stale_targets(self, checksums: Mapping[str, str], gross: Collection[str]) -> list[str]:
        return [key for key in checksums if self.changed_sources(key, checksums, gross)]

    def restated(self, before: Mapping[str, str], after: Mapping[str, str]) -> "ResultRecord":
        """For the same masks on another grid, where the checksums `before` become those `after`."""

        def renamed(key: str, checksum: str) -> str:
            return after[key] if key in after and before.get(key) == checksum else checksum

        structures = {
            key: replace(
                each,
                checksum=renamed(key, each.checksum),
                made_from=each.made_from and {k: renamed(k, c) for k, c in each.made_from.items()},
            )
            for key, each in self.structures.items()
        }
        return replace(self, structures=structures)

    def moved(self, motion: Matrix) -> "ResultRecord":
        """For the same voxels in other coordinates."""

        def at(point: Point) -> Point:
            return point_of(geometry.apply(motion, point))

        def carried(each: StructureRecord) -> StructureRecord:
            return replace(each, lesions=[one.moved(motion) for one in each.lesions])

        return replace(
            self,
            structures={key: carried(each) for key, each in self.structures.items()},
            findings=[
                replace(each, place_lps_mm=each.place_lps_mm and at(each.place_lps_mm))
                for each in self.findings
            ],
            surroundings=self.surroundings
            and {side: each.moved(motion) for side, each in self.surroundings.items()},
            head_pose=self.head_pose and (motion @ self.head_pose).tolist(),
            drawn_on=self.drawn_on
            and replace(self.drawn_on, to_patient=(motion @ self.lattice).tolist()),
        )
