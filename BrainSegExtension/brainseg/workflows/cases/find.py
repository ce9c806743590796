"""Tell what kind of cohort a path is, and list its cases."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from brainseg.core import limits
from brainseg.core.errors import BrainSegError
from brainseg.core.sources import StrPath
from brainseg.tasks.model_choice import card_for, model_folder
from brainseg.tasks.task import Task
from brainseg.workflows.cases.case import Cohort, Picks, Source
from brainseg.workflows.cases.dicom_tree import dicom_cohort
from brainseg.workflows.cases.folders import folder_cohort, is_case_folder
from brainseg.workflows.cases.manifest import manifest_cohort
from brainseg.workflows.cases.nnunet_raw import nnunet_cohort

_NO_PICKS = Picks()


def find_cohort(
    task: Task, data: StrPath, picks: Picks = _NO_PICKS, with_contours: bool = True
) -> Cohort:
    """Reads names and headers, but no image."""
    path = Path(data)
    if not path.exists():
        raise BrainSegError(f"There is no file or folder {path}.")
    if path.is_file():
        cohort = manifest_cohort(task, path, picks, with_contours)
    elif (path / "dataset.json").exists() and (path / "imagesTr").is_dir():
        cohort = nnunet_cohort(task, path, picks)
    else:
        folders = dict(_folders_under(path))
        if any(is_case_folder(folder, files) for folder, files in folders.items()):
            cohort = folder_cohort(task, path, folders, picks, with_contours)
        else:
            cohort = dicom_cohort(task, path, folders, picks, with_contours)
    if not (cohort.cases or cohort.problems):
        raise BrainSegError(
            f"There are no cases in {path}. Give a folder of cases such as CASE/t1c.nii.gz, DICOM "
            "exports, a BraTS or nnU-Net folder, or a CSV manifest."
        )
    task.was_operated(picks.operated)
    cohort.cases = [
        replace(case, operated=picks.operated) if case.operated is None else case
        for case in cohort.cases
    ]
    return cohort


def exam_inputs(task: Task, folder: Path, model: StrPath | None, picks: Picks) -> dict[str, Source]:
    """Each sequence that the task can use, from a folder that holds one exam."""
    cohort = find_cohort(task, folder, picks, with_contours=False)
    if len({case.patient for case in cohort.cases}) > 1:
        raise BrainSegError(f"{folder} holds images of more than one patient. Point at one exam.")
    if cohort.problems:
        raise BrainSegError(cohort.problems[0][1])
    if len(cohort.cases) > 1:
        raise BrainSegError(f"{folder} holds {len(cohort.cases)} exams. Point at one of them.")
    if lacking := picks.series.keys() - cohort.cases[0].images.keys():
        raise BrainSegError(f"No series in {folder} is the one chosen for {min(lacking)}.")
    return cohort.cases[0].inputs_for(task, card_for(task, model_folder(task, model)).inputs)


def _folders_under(root: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Without hidden ones, and without the runs that were written into the cohort."""
    visited: set[Path] = set()
    files = 0
    for parent, children, names in os.walk(root, followlinks=True):
        real = Path(parent).resolve()
        if real in visited or (visited and (real / ".brainseg-run").exists()):
            children.clear()
            continue
        visited.add(real)
        children[:] = sorted(name for name in children if not name.startswith((".", "__MACOSX")))
        if (files := files + len(names)) > limits.MAX_COHORT_FILES:
            raise BrainSegError(f"{root} holds more than {limits.MAX_COHORT_FILES:,} files.")
        yield Path(parent), [Path(parent, name) for name in sorted(names) if name[0] != "."]
