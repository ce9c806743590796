"""A tree of DICOM exports. A case is one study's MR series, with the structure sets on them."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from brainseg.core.errors import BrainSegError
from brainseg.core.limits import MIN_SLICES
from brainseg.core.sequences import sequence_named, title_of
from brainseg.io.dicom.folder import find_series, is_dicom_file, patient_of
from brainseg.tasks.task import Task
from brainseg.workflows.cases.case import Case, Cohort, Picks, Source
from brainseg.workflows.cases.structure_sets import (
    StructureSet,
    drawings_in,
    matches,
    read_structure_set,
)

_Patient = tuple[str, str]


@dataclass
class _Series:
    """Only what choosing needs, since a cohort has too many headers to keep."""

    uid: str
    frame: str
    modality: str
    number: str
    description: str
    sequence: str | None
    is_original: bool
    files: dict[Path, None] = field(default_factory=dict)
    slices: int = 0


def dicom_cohort(
    task: Task, root: Path, folders: dict[Path, list[Path]], picks: Picks, with_contours: bool
) -> Cohort:
    cohort = Cohort()
    studies: dict[_Patient, dict[str, dict[str, _Series]]] = defaultdict(lambda: defaultdict(dict))
    sets: dict[_Patient, list[StructureSet]] = defaultdict(list)
    for folder, files in folders.items():
        try:
            others = _note_series(folder, files, studies)
            for found in map(
                read_structure_set, filter(is_dicom_file, others if with_contours else ())
            ):
                if found:
                    sets[found.patient].append(found)
        except BrainSegError as error:
            cohort.problems.append((_name(root, [folder]), str(error)))
    names: Counter[str] = Counter()
    for patient, of_patient in studies.items():
        exams = {
            study: [s for s in series.values() if s.modality != "CT" and s.slices >= MIN_SLICES]
            for study, series in of_patient.items()
        }
        exams = {study: series for study, series in exams.items() if series}
        everything = [s for series in of_patient.values() for s in series.values()]
        for study, series in exams.items():
            name = _name(root, [file.parent for s in series for file in s.files])
            names[name] += 1
            name += f" ({names[name]})" if names[name] > 1 else ""
            try:
                chosen = _sequences(task, series, sets[patient], picks)
                images: dict[str, Source] = {key: tuple(s.files) for key, s in chosen.items()}
                case = Case(name, patient[0] or patient[1] or name, images)
                only = len(exams) == 1
                mine = (
                    _sets_of(chosen["t1c"], study, only, everything, sets[patient])
                    if sets[patient]
                    else []
                )
                cohort.cases.append(replace(case, drawings=drawings_in(task, mine, picks)))
            except BrainSegError as error:
                cohort.problems.append((name, str(error)))
    for patient in sets.keys() - studies.keys():
        for found in sets[patient]:
            cause = "There are no images with this structure set's patient ID and name."
            cohort.problems.append((found.path.relative_to(root).as_posix(), cause))
    return cohort


def _name(root: Path, folders: list[Path]) -> str:
    common = Path(os.path.commonpath(folders))
    return common.relative_to(root).as_posix() if common != root else root.resolve().name


def _note_series(
    folder: Path, files: list[Path], studies: dict[_Patient, dict[str, dict[str, _Series]]]
) -> list[Path]:
    """Returns the files that are no images."""
    others = dict.fromkeys(files)
    for found in find_series(files):
        header = found.header
        uid, frame, number, study = (
            str(header.get(keyword) or "")
            for keyword in (
                "SeriesInstanceUID",
                "FrameOfReferenceUID",
                "SeriesNumber",
                "StudyInstanceUID",
            )
        )
        sequence = sequence_named(folder.name) or found.sequence
        new = _Series(
            uid,
            frame,
            found.modality,
            number,
            found.description,
            sequence,
            "DERIVED" not in (header.get("ImageType") or ""),
        )
        series = studies[patient_of(header)][study].setdefault(uid, new)
        series.slices += len(found.unsorted)
        series.files |= dict.fromkeys(item.path for item in found.unsorted)
        for item in found.unsorted:
            others.pop(item.path, None)
    return list(others)


def _sequences(
    task: Task, series: list[_Series], sets: list[StructureSet], picks: Picks
) -> dict[str, _Series]:
    contoured = {uid for found in sets for uid in found.series}
    chosen: dict[str, _Series] = {}
    for name in dict.fromkeys([*task.sequences, *picks.series]):
        free = [s for s in series if all(s is not other for other in chosen.values())]
        if name in picks.elsewhere:
            continue
        if pattern := picks.series.get(name):
            named = (
                [s for s in free if matches(s.description, one) or one.strip() in (s.number, s.uid)]
                for one in pattern.split(",")
            )
            found = next(filter(None, named), [])
        else:
            found = [s for s in free if s.sequence == name]
            if name == "t1c" and not found:  # radiosurgery protocols often do not name the agent
                found = [s for s in free if s.sequence == "t1" and "t1" not in task.sequences]
                found = found or [
                    s for s in free if len(free) == 1 or s.uid in contoured and not s.sequence
                ]
        found = [s for s in found if s.uid in contoured] or found
        if name in ("t1", "t2", "flair") and name not in task.required and not pattern:
            # Doubt about an optional sequence stops no run, and its contrast is checked later.
            found = sorted(found, key=lambda s: (not s.is_original, -s.slices, s.uid))[:1]
        if len(found) > 1 or (not found and name in ("t1c", *task.required)):
            listing = "; ".join(f'{s.number} "{s.description}"' for s in found or series)
            raise BrainSegError(
                f"Cannot tell which series is the {title_of(name)}. Choose with --series "
                f"{name}=PATTERN, from: {listing}."
            )
        if found:
            chosen[name] = found[0]
    return chosen


def _sets_of(
    t1c: _Series, study: str, only_exam: bool, series: list[_Series], sets: list[StructureSet]
) -> list[tuple[StructureSet, Source | None]]:
    """Those on the T1c; else those in its frame; else those on a CT that can only go with it."""
    in_study = [found for found in sets if found.study == study or only_exam]
    own = [found for found in sets if t1c.uid in found.series and t1c.frame in found.frames]
    if near := own or [found for found in in_study if t1c.frame in found.frames]:
        return [(found, None) for found in near]
    return [
        (found, tuple(other.files))
        for found in in_study
        for other in series
        if other.uid in found.series and other.frame in found.frames
    ]
