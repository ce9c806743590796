"""An exam or an earlier result becomes a visit: its date, its masks, and where its head lies."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import SimpleITK as sitk
from pydicom import Dataset

from brainseg.core.dates import date_in, parse_date
from brainseg.core.errors import BrainSegError
from brainseg.core.extras import Extras
from brainseg.core.geometry import Matrix
from brainseg.core.record import ResultRecord
from brainseg.core.sources import ImageSource, StrPath, paths_of
from brainseg.io.contours import read_contours, record_among
from brainseg.io.result_folder import is_result_folder, patient_header
from brainseg.io.scan import image_file_in
from brainseg.tasks.result import Result
from brainseg.tasks.task import Task
from brainseg.workflows.adopting import Contours, plan, plan_request
from brainseg.workflows.cases.case import Picks
from brainseg.workflows.cases.find import exam_inputs
from brainseg.workflows.followup.table import Measurement
from brainseg.workflows.pipeline import Request
from brainseg.workflows.segmenting import segment

_UNDATED = "Its date is not known. Give it as YYYY-MM-DD=PATH."


@dataclass(frozen=True)
class Exam:
    """One exam of a follow-up.

    Args:
        source: A T1c, an exam's folder, its inputs by sequence, or a result folder.
        date: When it was taken. Without it, DICOM must say.
        masks: Structures by name, to measure on the T1c instead of segmenting it.
        same_frame: Says that `masks` on another grid lie in the T1c's frame of reference.

    Example:
        >>> brainseg.Exam("t1c.nii.gz", "2024-03-01")
    """

    source: ImageSource | Mapping[str, ImageSource]
    date: datetime.date | str | None = None
    masks: Mapping[str, sitk.Image] | Contours | None = None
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
    inputs = source if isinstance(source, Mapping) else {"t1c": source}
    if path and path.is_dir():
        inputs = exam_inputs(task, path, model, picks)
    if not given and not isinstance(t1c := inputs["t1c"], sitk.Image) and image_file_in(t1c):
        raise BrainSegError(_UNDATED)
    if isinstance(contours := exam.masks, Contours):
        result = plan_request(
            Request(task=task, inputs=inputs, device=device, extras=extras), lambda *_: contours
        )
    elif contours:
        result = plan(
            task.key,
            inputs["t1c"],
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


@dataclass(frozen=True)
class Course:
    """`motions` take the first visit's points to each visit's."""

    visits: list[Visit]
    motions: list[Matrix | None]
    measurements: list[Measurement]
    notes: list[str]
