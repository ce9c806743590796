"""A tree of DICOM exports. A case is one study's MR series, with the structure sets on them."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from brainseg.core.errors import BrainSegError
from brainseg.io.dicom.folder import find_series, is_dicom_file
from brainseg.io.dicom.patients import patient_key
from brainseg.io.scan import Scan
from brainseg.tasks.task import Task
from brainseg.workflows.cases.case import Case, Cohort, Picks, Source
from brainseg.workflows.cases.structure_sets import (
    StructureSet,
    drawings_in,
    read_structure_set,
    unused_rois,
)
from brainseg.workflows.exam_series import choose_sequences, mr_volumes, runner_on

_Patient = tuple[str, str]


@dataclass
class _Series:
    """Only where it lies, since a cohort has too many headers to keep."""

    uid: str
    frame: str
    is_mr: bool
    files: dict[Path, None] = field(default_factory=dict)


_Studies = dict[_Patient, dict[str, dict[str, _Series]]]


def dicom_cohort(
    task: Task, root: Path, folders: dict[Path, list[Path]], picks: Picks, with_contours: bool
) -> Cohort:
    """A case's sequences are chosen when it is used, unless its contours must be found now."""
    cohort = Cohort()
    studies: _Studies = defaultdict(lambda: defaultdict(dict))
    sets: dict[_Patient, list[StructureSet]] = defaultdict(list)
    for folder, files in folders.items():
        try:
            others = filter(is_dicom_file, _note_series(files, studies))
            for found in filter(None, map(read_structure_set, others if with_contours else ())):
                sets[found.patient].append(found)
        except BrainSegError as error:
            cohort.problems.append((_name(root, [folder]), str(error)))
    names: Counter[str] = Counter()
    for patient, of_patient in studies.items():
        exams = {
            study: mr
            for study, series in of_patient.items()
            if (mr := tuple(file for s in series.values() if s.is_mr for file in s.files))
        }
        everything = [s for series in of_patient.values() for s in series.values()]
        for study, mr in exams.items():
            name = _name(root, [file.parent for file in mr])
            names[name] += 1
            name += f" ({names[name]})" if names[name] > 1 else ""
            case = Case(name, patient[0] or patient[1] or name, {}, exam=mr)
            try:
                if with_contours:
                    case, t1c = _with_images(task, case, sets[patient], picks)
                    mine = _sets_of(t1c, study, len(exams) == 1, everything, sets[patient])
                    case = replace(case, drawings=drawings_in(task, mine, picks))
                    cohort.unused_rois |= unused_rois((found for found, _ in mine), case.drawings)
                cohort.cases.append(case)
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


def _note_series(files: list[Path], studies: _Studies) -> list[Path]:
    """Returns the files that are no images."""
    others = dict.fromkeys(files)
    for found in find_series(files):
        uid, frame, study = (
            str(found.header.get(keyword) or "")
            for keyword in ("SeriesInstanceUID", "FrameOfReferenceUID", "StudyInstanceUID")
        )
        new = _Series(uid, frame, bool(mr_volumes([found])))
        series = studies[patient_key(found.header)][study].setdefault(uid, new)
        series.files |= dict.fromkeys(found.files)
        series.is_mr |= new.is_mr or (found.modality == "MR" and len(series.files) > 2)
        for path in found.files:
            others.pop(path, None)
    return list(others)


def _with_images(
    task: Task, case: Case, sets: list[StructureSet], picks: Picks
) -> tuple[Case, _Series]:
    """Also returns its reference series. Pixels are read only where the headers do not tell."""
    contoured = {uid for found in sets for uid in found.series}
    volumes, names = mr_volumes(find_series(case.exam)), picks.wanted_by(task)
    arguments = (task, volumes, names, task.needed_among(names), picks.series)
    try:
        chosen = choose_sequences(*arguments, None, contoured=contoured)
    except BrainSegError:
        chosen = choose_sequences(*arguments, runner_on("cpu"), contoured=contoured)
    series = {
        name: each.series if isinstance(each, Scan) else each for name, each in chosen.items()
    }
    images: dict[str, Source] = {name: each.files for name, each in series.items() if each}
    reference = series[task.reference_among(series)]
    assert reference
    uid, frame = (
        str(reference.header.get(k)) for k in ("SeriesInstanceUID", "FrameOfReferenceUID")
    )
    return replace(case, images=images, exam=()), _Series(uid, frame, True)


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
