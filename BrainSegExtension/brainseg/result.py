"""What a segmentation returns."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import SimpleITK as sitk

import brainseg
from brainseg.align.anatomy import Anatomy
from brainseg.atlas import Matrix
from brainseg.catalogue import Structure, structure_for
from brainseg.networks.card import ModelCard
from brainseg.read.scan import Scan, fingerprint
from brainseg.structures.measures import measures_of
from brainseg.tasks import MAPS_OF, Task

RESULT_FORMAT_VERSION = 1
NOTICE = "Draft contours for a clinician's review. Research software, not a medical device."


@dataclass(frozen=True)
class Finding:
    """Something that the reviewer should look at. `code` is stable; `message` is for people."""

    code: str
    message: str


@dataclass(frozen=True)
class Lesion:
    side: str
    volume_cm3: float
    centre_lps_mm: tuple[float, float, float]


@dataclass(frozen=True)
class Placed:
    """The structures on another image. `from_reference` takes the T1c's points to that image."""

    scan: Scan
    from_reference: Matrix
    masks: dict[str, sitk.Image]


@dataclass(frozen=True)
class Result:
    """`masks` and `lesions` are by structure key; masks lie on the reference image's grid.

    `aligned` holds each input with its own voxels, placed over the reference image.
    """

    task: Task
    scans: dict[str, Scan]
    aligned: dict[str, sitk.Image]
    anatomy: Anatomy
    structures: list[Structure]
    masks: dict[str, sitk.Image]
    lesions: dict[str, list[Lesion]]
    findings: list[Finding]
    models: list[ModelCard]
    probabilities: dict[str, sitk.Image] = field(default_factory=dict)
    drafted_by: list[dict[str, str]] = field(default_factory=list)
    """The models of an earlier result, whose structures were given to this one."""
    planning: Placed | None = None
    axial: Placed | None = None
    device: str = "cpu"
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def found(self) -> bool:
        return any(self.lesions[s.key] for s in self.structures if s.role == "lesion")

    def without(self, keys: list[str], codes: tuple[str, ...]) -> "Result":
        """Less these structures, and the findings with these codes."""
        return replace(
            self,
            structures=[s for s in self.structures if s.key not in keys],
            masks={key: mask for key, mask in self.masks.items() if key not in keys},
            lesions={key: found for key, found in self.lesions.items() if key not in keys},
            findings=[finding for finding in self.findings if finding.code not in codes],
        )

    @property
    def reference(self) -> Scan:
        return self.scans[self.task.sequences[0]]

    @property
    def volumes_cm3(self) -> dict[str, float]:
        return {
            key: round(sum((lesion.volume_cm3 for lesion in found), 0.0), 4)
            for key, found in self.lesions.items()
        }

    @property
    def maps(self) -> dict[str, sitk.Image]:
        """The diffusion and perfusion maps among the aligned inputs."""
        return {
            name: self.aligned[name]
            for maps in MAPS_OF.values()
            for name in maps
            if name in self.aligned
        }

    @cached_property
    def measures(self) -> dict[str, float]:
        return measures_of(self.masks)

    def describe(self, key: str) -> str:
        """A structure's volume on each side, in words."""
        if structure_for(key).role in ("target", "organ"):
            return f"{self.volumes_cm3[key]:.2f} cm³"
        sides: dict[str, float] = {}
        for lesion in self.lesions[key]:
            sides[lesion.side] = sides.get(lesion.side, 0) + lesion.volume_cm3
        return (
            ", ".join(f"{cm3:.2f} cm³ on the {side}" for side, cm3 in sides.items()) or "none found"
        )

    def summary(self) -> dict[str, Any]:
        """The content of result.json. It names no patient and no path."""
        motion = self.planning.from_reference if self.planning else None
        return {
            "format_version": RESULT_FORMAT_VERSION,
            "notice": NOTICE,
            "task": self.task.key,
            "found": self.found,
            "structures": {
                s.key: {
                    "method": _method(s),
                    "volume_cm3": self.volumes_cm3[s.key],
                    "lesions": [asdict(lesion) for lesion in self.lesions[s.key]],
                }
                for s in self.structures
            },
            "measures": self.measures,
            "findings": [asdict(finding) for finding in self.findings],
            "inputs": {
                name: {
                    "size": scan.image.GetSize(),
                    "spacing_mm": [round(mm, 4) for mm in scan.image.GetSpacing()],
                    "series_number": scan.series
                    and str(scan.series.header.get("SeriesNumber") or ""),
                }
                for name, scan in self.scans.items()
            },
            "models": [
                {"name": card.name, "weights_sha256": card.weights_sha256} for card in self.models
            ],
            **({"drafted_by": self.drafted_by} if self.drafted_by else {}),
            "t1c_fingerprint": fingerprint(self.aligned["t1c"]),
            "head_pose": self.anatomy.pose.round(5).tolist(),
            **({"to_planning_image": motion.round(6).tolist()} if motion is not None else {}),
            "brainseg_version": brainseg.__version__,
            "device": self.device,
            "seconds": {step: round(taken, 3) for step, taken in self.seconds.items()},
        }


def _method(structure: Structure) -> str:
    if structure.by_rule:
        return "rule-based"
    if structure.algorithm != "AUTOMATIC":
        return "given"
    return "margin" if structure.role == "target" else "model"
