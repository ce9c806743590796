"""An exam or an earlier result becomes a visit: its date, its masks, and where its head lies."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import SimpleITK as sitk
from pydicom import Dataset

from brainseg.core.dates import date_in, parse_date
from brainseg.core.errors import BrainSegError
from brainseg.core.extras import Extras
from brainseg.core.geometry import Matrix
from brainseg.core.record import ResultRecord
from brainseg.core.sources import ImageSource, StrPath, paths_of
from brainseg.io.archives import unpacked
from brainseg.io.contours import read_contours, record_among
from brainseg.io.dicom.contour_files import ContourFile, contour_file_at
from brainseg.io.dicom.folder import series_at
from brainseg.io.image_file import is_image_file
from brainseg.io.result_folder import is_result_folder, patient_header
from brainseg.io.scan import Source
from brainseg.tasks.result import Result
from brainseg.tasks.task import Task
from brainseg.workflows.adopting import Contours, plan, plan_request
from brainseg.workflows.cases.case import Picks
from brainseg.workflows.cases.find import exam_inputs
from brainseg.workflows.cases.folders import sequence_of_file
from brainseg.workflows.pipeline import Request
from brainseg.workflows.segmenting import segment

_UNDATED = "Its date is not known. Give it as YYYY-MM-DD=PATH."


@dataclass(frozen=True)
class Exam:
    """One exam of a follow-up.

    Args:
        source: A T1c, an exam's folder, its inputs by sequence, a result folder, or an
            RTSTRUCT or SEG that lies beside its images.
        date: When it was taken. Without it, DICOM must say.
        masks: Structures by name, or an RTSTRUCT or SEG, to measure instead of segmenting. If
            that was drawn on a CT, the CT must lie in the exam's folder or beside the file.
        same_frame: Says that `masks` on another grid lie in the T1c's frame of reference.

    Example:
        >>> brainseg.Exam("t1c.nii.gz", "2024-03-01")
    """

    source: ImageSource | Mapping[str, ImageSource]
    date: datetime.date | str | None = None
    masks: Mapping[str, sitk.Image] | StrPath | Contours | None = None
    same_frame: bool = False


@dataclass(frozen=True)
class Visit:
    date: datetime.date
    masks: dict[str, sitk.Image]
    record: ResultRecord
    header: Dataset | None
    result: Result | None = field(default=None, repr=False)
    """With its images. A result folder has none."""

    @property
    def pose(self) -> Matrix | None:
        """The first release did not store it."""
        return self.record.pose


def read_visit(
    task: Task, exam: Exam, model: StrPath | None, picks: Picks, device: str, extras: Extras
) -> Visit:
    source, given = exam.source, exam.date
    given = parse_date(given) if isinstance(given, str) else given
    path = None if isinstance(source, Mapping) else next(iter(paths_of([source])), None)
    if path and (path.name.endswith(".seg.nrrd") or path.name == "masks" or is_result_folder(path)):
        return _of_result(task, path, given)
    contours = exam.masks
    if path and contour_file_at(path):
        contours, path = path, _folder_of_images(path)
    named = sequence_of_file(path) if path and is_image_file(path) else None
    lone = named if named and named in task.references else task.references[0]
    inputs: Mapping[str, Source] = source if isinstance(source, Mapping) else {lone: source}
    if path and unpacked(path).is_dir():
        inputs = exam_inputs(task, path, model, picks, device, extras)
    name = task.reference_among(inputs)
    if name not in inputs:
        raise BrainSegError(f"Missing input: {name}.")
    reference = inputs[name]
    if not given and any(map(is_image_file, paths_of([reference]))):
        raise BrainSegError(_UNDATED)
    if isinstance(contours, Contours):
        result = plan_request(
            Request(task=task, inputs=inputs, device=device, extras=extras), lambda *_: contours
        )
    elif contours:
        if not isinstance(contours, Mapping) and (file := contour_file_at(Path(contours))):
            # Only its frame of reference is wanted, whenever it was taken.
            extras = replace(extras, planning_image=_ct_of(file, path), dates_confirmed=True)
        result = plan(
            task.key,
            {name: reference},
            contours,
            device=device,
            same_frame=exam.same_frame,
            extras=extras,
        )
    else:
        result = segment(
            task.key, inputs, model=model, device=device, operated=picks.operated, extras=extras
        )
    header = result.reference.header
    return Visit(given or _study_date(header), result.masks, result.record, header, result)


def _folder_of_images(file: Path) -> Path:
    """A planning system puts a structure set among its images, or in a folder beside theirs."""
    for folder in file.resolve().parents[:2]:
        if any(series.modality == "MR" for series in series_at(folder)):
            return folder
    raise BrainSegError(f"No MR lies beside {file}. Give the exam, and this file with --contours.")


def _ct_of(file: ContourFile, exam: Path | None) -> list[Path] | None:
    for folder in filter(None, (exam, file.path.parent)):
        for series in series_at(folder) if folder.is_dir() else ():
            if series.modality == "CT" and file.refers_to(series):
                return list(series.files)
    return None


def with_contours(exams: Sequence[Exam], files: Sequence[StrPath]) -> list[Exam]:
    """Each RTSTRUCT or SEG goes to the exam whose folder holds the series that it refers to."""
    folders = [next(iter(paths_of([exam.source])), None) for exam in exams]
    held = [series_at(each) if files and each and each.is_dir() else [] for each in folders]
    paired = list(exams)
    for path in map(Path, files):
        if not (file := contour_file_at(path)):
            raise BrainSegError(f"{path} is neither an RTSTRUCT nor a DICOM Segmentation.")
        by_series, by_frame = (
            [number for number, series in enumerate(held) if any(map(lies_on, series))]
            for lies_on in (file.refers_to, file.lies_in_frame_of)
        )
        if len(owners := by_series or by_frame) != 1 or paired[owners[0]].masks:
            raise BrainSegError(f"Cannot tell which one exam {path} was drawn on.")
        paired[owners[0]] = replace(exams[owners[0]], masks=path)
    return paired


def _of_result(task: Task, path: Path, given: datetime.date | None) -> Visit:
    masks, header = read_contours(path), patient_header(path)
    if not (record := record_among(masks)) or record.task != task.key:
        raise BrainSegError(f"It is not a result of the task '{task.key}'.")
    # A structure set on a planning image bears that image's date.
    dated = None if record.to_planning_image else header
    images = {key: mask.image for key, mask in masks.items()}
    return Visit(given or _study_date(dated), images, record, header)


def _study_date(header: Dataset | None) -> datetime.date:
    if not (header and (day := date_in(header.get("StudyDate")))):
        raise BrainSegError(_UNDATED)
    return day
