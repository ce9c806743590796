"""Which ROIs of an RTSTRUCT, or segments of a SEG, are which structures."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from brainseg.core.errors import BrainSegError
from brainseg.core.names import matches
from brainseg.core.settings import load_site
from brainseg.core.structures import PAIRED_ORGANS, structure_for
from brainseg.io.dicom.contour_files import contour_file_at
from brainseg.io.dicom.objects import MANUFACTURER
from brainseg.io.dicom.patients import patient_key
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
    """Of an RTSTRUCT or a SEG. It is None for any other kind of file."""
    if not (file := contour_file_at(path)):
        return None
    header = file.header
    ours = header.get("Manufacturer") == MANUFACTURER
    unreviewed = ours and header.get("ApprovalStatus") != "APPROVED"
    return StructureSet(
        path,
        patient_key(header),
        str(header.get("StudyInstanceUID")),
        frozenset(file.frames),
        frozenset(map(str, file.series)),
        tuple(name for name in file.types if not (unreviewed and name in file.automatic)),
    )


def first_matching(names: Sequence[str], patterns: str) -> list[str]:
    """The names that fit the first pattern that any fits. Patterns are apart by commas."""
    named = ([name for name in names if matches(name, one)] for one in patterns.split(",") if one)
    return next(filter(None, named), [])


def unused_rois(sets: Iterable[StructureSet], drawings: Mapping[str, list[Drawing]]) -> set[str]:
    used = {roi for each in drawings.values() for drawing in each for roi in drawing.rois}
    return {name for found in sets for name in found.rois} - used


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
            if rois := first_matching(found.rois, patterns):
                rater = rater or (f"rater {number}" if len(sets) > 1 else "")
                drawing = Drawing(found.path, rater, rois=tuple(rois), drawn_on=drawn_on)
                drawings.setdefault(key, []).append(drawing)
        taken = {
            roi
            for each in drawings.values()
            for d in each
            if d.path == found.path
            for roi in d.rois
        }
        for name in (name for name in found.rois if picks.with_plan and name not in taken):
            if (key := load_site().key_named(name)) and all(key != other for other, _ in chosen):
                rater = f"rater {number}" if len(sets) > 1 else ""
                is_known = key in PAIRED_ORGANS or structure_for(key).role in ("organ", "target")
                if is_known:
                    drawings.setdefault(key, []).append(
                        Drawing(found.path, rater, rois=(name,), drawn_on=drawn_on)
                    )
    if sets and not drawings:
        names = ", ".join(dict.fromkeys(name for found, _ in sets for name in found.rois))
        if not names:
            raise BrainSegError("Its ROIs are BrainSeg's own drafts, neither edited nor approved.")
        raise BrainSegError(
            f"None of its ROIs ({names}) is a known structure. Choose with --roi "
            f"{task.structures[0].key}=PATTERN."
        )
    return drawings
