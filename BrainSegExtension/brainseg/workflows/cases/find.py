"""Tell what kind of cohort a path is, and list its cases."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from brainseg.core import limits
from brainseg.core.errors import BrainSegError
from brainseg.core.extras import Extras
from brainseg.core.sources import StrPath
from brainseg.io.archives import unpacked
from brainseg.io.dicom.folder import find_series
from brainseg.io.dicom.series import DicomSeries
from brainseg.io.scan import Source as AnySource
from brainseg.tasks.model_choice import card_for, model_folder
from brainseg.tasks.task import Task
from brainseg.workflows.cases.case import Case, Cohort, Picks, usable_inputs
from brainseg.workflows.cases.dicom_tree import dicom_cohort
from brainseg.workflows.cases.folders import folder_cohort, is_case_folder
from brainseg.workflows.cases.manifest import manifest_cohort
from brainseg.workflows.cases.nnunet_raw import nnunet_cohort
from brainseg.workflows.exam_series import choose_sequences, mr_volumes, runner_on

_NO_PICKS = Picks()


def find_cohort(
    task: Task, data: StrPath, picks: Picks = _NO_PICKS, with_contours: bool = True
) -> Cohort:
    """Reads names and headers, but no image."""
    path = Path(data)
    if not path.exists():
        raise BrainSegError(f"There is no file or folder {path}.")
    if (path := unpacked(path)).is_file():
        cohort = manifest_cohort(task, path, picks, with_contours)
    elif (path / "dataset.json").exists() and _is_nnunet(path):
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


def _is_nnunet(folder: Path) -> bool:
    return (folder / "imagesTr").is_dir() or b'"file_ending"' in (
        folder / "dataset.json"
    ).read_bytes()


def case_inputs(
    task: Task, case: Case, model_inputs: Sequence[str], picks: Picks, device: str, extras: Extras
) -> dict[str, AnySource]:
    """What the task or a model takes of a case. DICOM series are chosen by their pixels."""
    if not case.exam:
        return dict(case.inputs_for(task, model_inputs))
    return series_inputs(
        task, mr_volumes(find_series(case.exam)), model_inputs, picks, device, extras
    )


def series_inputs(
    task: Task,
    volumes: list[DicomSeries],
    model_inputs: Sequence[str],
    picks: Picks,
    device: str,
    extras: Extras,
) -> dict[str, AnySource]:
    if not volumes:
        raise BrainSegError("The exam has no MR series of three slices or more.")
    names = picks.wanted_by(task)
    run = runner_on(device) if len(volumes) > 1 or len(task.references) > 1 else None
    chosen = choose_sequences(
        task, volumes, names, task.needed_among(names), picks.series, run, extras.contrast_confirmed
    )
    return dict(usable_inputs(chosen, task, model_inputs))


def exam_inputs(
    task: Task, folder: Path, model: StrPath | None, picks: Picks, device: str, extras: Extras
) -> dict[str, AnySource]:
    """Each sequence that the task can use, from a folder or a zip that holds one exam."""
    cohort = find_cohort(task, folder, picks, with_contours=False)
    if len({case.patient for case in cohort.cases}) > 1:
        raise BrainSegError(f"{folder} holds images of more than one patient. Point at one exam.")
    # A folder of DICOM files that cannot be read is passed over, if the exam can do without it.
    if cohort.problems and not (cohort.cases and cohort.cases[0].exam):
        raise BrainSegError(cohort.problems[0][1])
    if len(cohort.cases) > 1:
        raise BrainSegError(f"{folder} holds {len(cohort.cases)} exams. Point at one of them.")
    case, card = cohort.cases[0], card_for(task, model_folder(task, model))
    if not case.exam and (lacking := picks.series.keys() - case.images.keys()):
        raise BrainSegError(f"No series in {folder} is the one chosen for {min(lacking)}.")
    return case_inputs(task, case, card.inputs, picks, device, extras)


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
