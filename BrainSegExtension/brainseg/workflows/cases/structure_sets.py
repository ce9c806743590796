"""Which ROIs of an RTSTRUCT are which structures."""

import warnings
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import pydicom

from brainseg.core.errors import BrainSegError
from brainseg.io.dicom.folder import patient_of
from brainseg.io.dicom.objects import MANUFACTURER
from brainseg.io.dicom.rtstruct_reading import referenced_series
from brainseg.tasks.task import Task
from brainseg.workflows.cases.case import Drawing, Picks, Source, key_and_rater


@dataclass(frozen=True)
class StructureSet:
    path: Path
    patient: tuple[str, str]
    study: str
    frames: frozenset[str]
    series: frozenset[str]
    rois: tuple[str, ...]
    """Without those that BrainSeg drew and nobody has changed or approved. They are not truth."""


def read_structure_set(path: Path) -> StructureSet | None:
    """None for any other kind of file."""
    try:
        with warnings.catch_warnings(action="ignore"):  # they quote values
            if (
                pydicom.dcmread(path, force=True, specific_tags=["Modality"]).get("Modality")
                != "RTSTRUCT"
            ):
                return None
            dataset = pydicom.dcmread(path, force=True)
            listed = dataset.StructureSetROISequence
            ours = dataset.get("Manufacturer") == MANUFACTURER
            unreviewed = ours and dataset.get("ApprovalStatus") != "APPROVED"
            names = [
                str(roi.get("ROIName") or "")
                for roi in listed
                if not (unreviewed and roi.get("ROIGenerationAlgorithm") == "AUTOMATIC")
            ]
            return StructureSet(
                path,
                patient_of(dataset),
                str(dataset.get("StudyInstanceUID")),
                frozenset(str(roi.get("ReferencedFrameOfReferenceUID")) for roi in listed),
                frozenset(map(str, referenced_series(dataset))),
                tuple(names),
            )
    except Exception as error:  # pydicom has no one error for a damaged file
        raise BrainSegError(f"The DICOM file {path} is damaged.") from error


def matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name.strip().casefold(), pattern.strip().casefold().replace("[", "[[]"))


def drawings_in(
    task: Task, sets: list[tuple[StructureSet, Source | None]], picks: Picks
) -> dict[str, list[Drawing]]:
    """Each structure set is one rater's, unless the patterns name raters."""
    chosen = {key_and_rater(name): patterns for name, patterns in picks.rois.items()}
    for s in task.structures_for(
        [s.key for s in task.structures if all(s.key != key for key, _ in chosen)]
    ):
        chosen[s.key, ""] = f"{s.roi_name}, {s.key}, {task.roi_aliases.get(s.key, s.title)}"
    drawings: dict[str, list[Drawing]] = {}
    for number, (found, drawn_on) in enumerate(sets, 1):
        for (key, rater), patterns in chosen.items():
            named = ([n for n in found.rois if matches(n, p)] for p in patterns.split(",") if p)
            if rois := next(filter(None, named), None):
                rater = rater or (f"rater {number}" if len(sets) > 1 else "")
                drawing = Drawing(found.path, rater, rois=tuple(rois), drawn_on=drawn_on)
                drawings.setdefault(key, []).append(drawing)
    if sets and not drawings:
        names = ", ".join(dict.fromkeys(name for found, _ in sets for name in found.rois))
        if not names:
            raise BrainSegError("Its ROIs are BrainSeg's own drafts, neither edited nor approved.")
        raise BrainSegError(
            f"None of its ROIs ({names}) is a known structure. Choose with --roi "
            f"{task.structures[0].key}=PATTERN."
        )
    return drawings
