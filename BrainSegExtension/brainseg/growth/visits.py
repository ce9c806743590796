"""An exam or an earlier result becomes a visit: its date, its masks, and where its head lies."""

import datetime
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset

from brainseg.atlas import Matrix
from brainseg.catalogue import Structure
from brainseg.cohort.case import Picks
from brainseg.cohort.find import exam_inputs
from brainseg.errors import BrainSegError
from brainseg.growth.dates import parse_date
from brainseg.pipeline import plan, segment
from brainseg.read.drawn import SEGMENTATION_FILE, patient_header, read_drawn
from brainseg.read.scan import ImageSource, StrPath, image_file_in, paths_of
from brainseg.result import Result
from brainseg.tasks import Task

_UNDATED = "Its date is not known. Give it as YYYY-MM-DD=PATH."


@dataclass(frozen=True)
class Exam:
    """`source` is a T1c, an exam's folder, its inputs by sequence, or a result folder.

    Without a `date`, DICOM gives it. With `masks`, the T1c is measured as they outline it.
    """

    source: ImageSource | Mapping[str, ImageSource]
    date: datetime.date | str | None = None
    masks: Mapping[str, sitk.Image] | Mapping[Structure, sitk.Image] | None = None
    drafted: Mapping[str, object] | None = None
    """The summary of the result that the masks began as."""


@dataclass(frozen=True)
class Visit:
    date: datetime.date
    masks: dict[str, sitk.Image]
    summary: dict[str, Any]
    header: Dataset | None
    result: Result | None = field(default=None, repr=False)
    """With its images. A result folder has none."""

    @property
    def pose(self) -> Matrix | None:
        """The first release did not store it."""
        return np.array(self.summary["head_pose"]) if "head_pose" in self.summary else None


def read_visit(task: Task, exam: Exam, model: StrPath | None, picks: Picks, device: str) -> Visit:
    source, given = exam.source, exam.date
    given = parse_date(given) if isinstance(given, str) else given
    path = None if isinstance(source, Mapping) else next(iter(paths_of([source])), None)
    if path and (path.name in (SEGMENTATION_FILE, "masks") or (path / "result.json").exists()):
        return _of_result(task, path, given)
    inputs = source if isinstance(source, Mapping) else {"t1c": source}
    if path and path.is_dir():
        inputs = exam_inputs(task, path, model, picks)
    if not given and not isinstance(t1c := inputs["t1c"], sitk.Image) and image_file_in(t1c):
        raise BrainSegError(_UNDATED)
    if exam.masks:
        result = plan(task.key, inputs["t1c"], exam.masks, device=device, drafted=exam.drafted)
    else:
        result = segment(task.key, inputs, model=model, device=device)
    header = result.reference.series.header if result.reference.series else None
    return Visit(given or _study_date(header), result.masks, result.summary(), header, result)


def _of_result(task: Task, path: Path, given: datetime.date | None) -> Visit:
    drawn, header = read_drawn(path), patient_header(path)
    if drawn.summary.get("task") != task.key:
        raise BrainSegError(f"It is not a result of the task '{task.key}'.")
    # A structure set on a planning image bears that image's date.
    dated = None if "to_planning_image" in drawn.summary else header
    return Visit(given or _study_date(dated), drawn.masks, drawn.summary, header)


def _study_date(header: Dataset | None) -> datetime.date:
    with suppress(BrainSegError):
        return parse_date(str(header.get("StudyDate") or "") if header else "")
    raise BrainSegError(_UNDATED)
