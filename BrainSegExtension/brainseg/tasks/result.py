"""What a segmentation returns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import SimpleITK as sitk

from brainseg.anatomy.lesions import MEASURED, measure
from brainseg.anatomy.regions import Anatomy
from brainseg.core.clicks import Click
from brainseg.core.extras import TargetSettings
from brainseg.core.findings import Finding
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid
from brainseg.core.masks import checksum_on
from brainseg.core.proximity import Proximity
from brainseg.core.record import (
    Author,
    InputRecord,
    Lesion,
    Method,
    ModelRecord,
    ResultRecord,
    StructureRecord,
)
from brainseg.core.sequences import MAPS_OF
from brainseg.core.structures import Structure, prv_parts, structure_for
from brainseg.core.surroundings import Surroundings
from brainseg.core.typed_json import to_json
from brainseg.io.identity import brain_samples, drawn_on
from brainseg.io.scan import Scan, fingerprint
from brainseg.networks.card import ModelCard
from brainseg.tasks.exam import AlignedExam
from brainseg.tasks.task import Task


@dataclass(frozen=True)
class Placed:
    """The structures on another image. `from_reference` takes the T1c's points to that image."""

    scan: Scan
    from_reference: Matrix
    masks: dict[str, sitk.Image]


@dataclass(frozen=True)
class Result:
    """The structures of one exam.

    Attributes:
        masks: A binary image on the reference image's grid, by structure key.
        lesions: Each structure's connected parts, from the largest down.
        findings: What the reviewer should look at.
        proximities: Each target's overlap with each organ at risk, or its distance from it.
        planning: The structures on the planning image, if one was given.

    Example:
        >>> result = brainseg.segment("vs", {"t1c": "exam/"})
        >>> result.volumes_cm3["schwannoma"], result.lesions["schwannoma"][0].place
    """

    task: Task
    scans: dict[str, Scan]
    exam: AlignedExam
    structures: list[Structure]
    masks: dict[str, sitk.Image]
    lesions: dict[str, list[Lesion]]
    findings: list[Finding]
    models: list[ModelCard]
    probabilities: dict[str, sitk.Image] = field(default_factory=dict)
    evidence: dict[str, sitk.Image] = field(default_factory=dict)
    drafted_measures: dict[str, float] = field(default_factory=dict)
    """Those that hold only while the structures that a rule drew stay as they are."""
    drafted_by: list[ModelRecord] = field(default_factory=list)
    """The models of an earlier result, whose structures were given to this one."""
    clicks: list[Click] = field(default_factory=list)
    clicked: frozenset[str] = frozenset()
    """The structures that clicks have changed, and nothing else has."""
    made_from: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each target, the checksum that each of its sources had."""
    target_settings: TargetSettings | None = None
    proximities: list[Proximity] = field(default_factory=list)
    surroundings: dict[str, Surroundings] = field(default_factory=dict)
    on_planning_grid: dict[str, sitk.Image] = field(default_factory=dict)
    """Structures that came drawn on the planning image, with its voxels placed over the T1c."""
    planning: Placed | None = None
    axial: Placed | None = None
    device: str = "cpu"
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def aligned(self) -> dict[str, sitk.Image]:
        """Each input with its own voxels, placed over the reference image."""
        return self.exam.images

    @property
    def anatomy(self) -> Anatomy:
        return self.exam.anatomy

    @property
    def reference_name(self) -> str:
        return self.exam.reference

    @property
    def reference(self) -> Scan:
        return self.scans[self.reference_name]

    @property
    def found(self) -> bool:
        return any(self.lesions[s.key] for s in self.structures if s.role == "lesion")

    @property
    def volumes_cm3(self) -> dict[str, float]:
        return {
            key: round(sum((lesion.volume_cm3 for lesion in found), 0.0), 4)
            for key, found in self.lesions.items()
        }

    @property
    def maps(self) -> dict[str, sitk.Image]:
        """The diffusion and perfusion maps among the aligned inputs, and the rule's evidence."""
        names = (name for maps in MAPS_OF.values() for name in maps)
        return {name: self.aligned[name] for name in names if name in self.aligned} | self.evidence

    @cached_property
    def measures(self) -> dict[str, float]:
        is_edited = any(s.by_rule and s.algorithm != "AUTOMATIC" for s in self.structures)
        return self.task.measures(self.masks) | ({} if is_edited else self.drafted_measures)

    @cached_property
    def checksums(self) -> dict[str, str]:
        return {key: checksum_on(self.exam.grid.to_patient, m) for key, m in self.masks.items()}

    def without(self, keys: Collection[str], codes: Collection[str] = ()) -> "Result":
        """Less these structures, and the findings with these codes."""
        return replace(
            self,
            structures=[s for s in self.structures if s.key not in keys],
            masks={key: mask for key, mask in self.masks.items() if key not in keys},
            on_planning_grid=self._on_planning_grid_without(keys),
            lesions={key: found for key, found in self.lesions.items() if key not in keys},
            findings=[finding for finding in self.findings if finding.code not in codes],
        )

    def including(
        self, masks: Mapping[str, sitk.Image], findings: Sequence[Finding] = ()
    ) -> "Result":
        """With these masks measured, in place of any of the same key, and these findings."""
        known, lesions = {structure.key: structure for structure in self.structures}, {}
        earlier = [f for f in self.findings if not (f.structure in masks and f.code in MEASURED)]
        found = [*earlier, *findings]
        for structure in self.task.structures_for(masks):
            structure = known.setdefault(structure.key, structure)
            lesions[structure.key], noted = measure(structure, masks[structure.key], self.anatomy)
            found += noted
        return replace(
            self,
            structures=list(known.values()),
            masks={**self.masks, **masks},
            on_planning_grid=self._on_planning_grid_without(masks),
            lesions=self.lesions | lesions,
            findings=list(dict.fromkeys(found)),
        )

    def _on_planning_grid_without(self, keys: Collection[str]) -> dict[str, sitk.Image]:
        return {key: mask for key, mask in self.on_planning_grid.items() if key not in keys}

    def describe(self, key: str) -> str:
        """A structure's volume on each side, in words."""
        if structure_for(key).role in ("target", "organ"):
            return f"{self.volumes_cm3[key]:.2f} cm³"
        sides: dict[str, float] = {}
        for lesion in self.lesions[key]:
            sides[lesion.side] = sides.get(lesion.side, 0) + lesion.volume_cm3
        text = ", ".join(f"{cm3:.2f} cm³ on the {side}" for side, cm3 in sides.items())
        if key == self.task.hollow and sides and (sure := self.lesions[key][0].confidence):
            return f"{text} ({self.lesions[key][0].place}, {sure:.0%} sure)"
        return text or "none found"

    @cached_property
    def record(self) -> ResultRecord:
        image, pose = self.reference.image, self.anatomy.pose
        return ResultRecord(
            task=self.task.key,
            operated=None if self.task.usually_operated is None else self.exam.operated,
            found=self.found,
            structures={s.key: self._structure_record(s) for s in self.structures},
            measures=self.measures,
            proximities=self.proximities or None,
            surroundings=self.surroundings or None,
            findings=self.findings,
            inputs={name: _input_record(scan) for name, scan in self.scans.items()},
            models=[ModelRecord(card.name, card.weights_sha256) for card in self.models],
            drafted_by=self.drafted_by or None,
            t1c_fingerprint=fingerprint(self.aligned[self.reference_name]),
            head_pose=pose.round(5).tolist(),
            drawn_on=drawn_on(self.exam.grid, self.reference.header, brain_samples(image, pose)),
            to_planning_image=self.planning.from_reference.round(6).tolist()
            if self.planning
            else None,
            device=self.device,
            seconds=self.seconds,
        )

    def record_on(self, placed: Placed) -> ResultRecord:
        """The record of the masks on another image."""
        grid = Grid.of(placed.scan.image)
        after = {key: checksum_on(grid.to_patient, mask) for key, mask in placed.masks.items()}
        return replace(
            self.record.restated(self.checksums, after).moved(placed.from_reference),
            t1c_fingerprint=fingerprint(placed.scan.image),
            head_pose=None,
            drawn_on=drawn_on(grid, placed.scan.header),
        )

    def summary(self) -> dict[str, Any]:
        """The content of result.json. It names no patient and no path."""
        seconds = {step: round(taken, 3) for step, taken in self.seconds.items()}
        return dict(to_json(replace(self.record, seconds=seconds)))

    def _structure_record(self, structure: Structure) -> StructureRecord:
        key, is_target = structure.key, structure.role == "target" or prv_parts(structure.key)
        author: Author = "rule" if structure.by_rule else "margin" if is_target else "model"
        method: Method = "margin" if is_target else "model"
        if structure.algorithm != "AUTOMATIC":
            author, method = "clicks" if key in self.clicked else "person", "given"
        return StructureRecord(
            "rule-based" if structure.by_rule else method,
            self.volumes_cm3[key],
            self.lesions[key],
            author,
            self.checksums[key],
            self.made_from.get(key),
            self.target_settings if key in self.made_from and structure.role == "target" else None,
        )


def _input_record(scan: Scan) -> InputRecord:
    number = str(scan.header.get("SeriesNumber") or "") if scan.header else None
    return InputRecord(
        scan.image.GetSize(), [round(mm, 4) for mm in scan.image.GetSpacing()], number
    )
