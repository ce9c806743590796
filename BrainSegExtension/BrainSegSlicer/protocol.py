"""Every message between Slicer and its worker. A request's type names the type of its answer."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

from brainseg.core.clicks import Click
from brainseg.core.destinations import Destination
from brainseg.core.errors import DoubtfulPatientError, explain
from brainseg.core.extras import TargetSettings, Thresholds
from brainseg.core.findings import Point
from brainseg.core.record import ResultRecord, Rows
from brainseg.core.structures import Structure
from BrainSegSlicer.voxels import Voxels

Answer = TypeVar("Answer")


class Request(Generic[Answer]):
    pass


@dataclass(frozen=True)
class Progress:
    share: float
    doing: str


@dataclass(frozen=True)
class LogLine:
    level: int
    text: str


@dataclass(frozen=True)
class Failure:
    message: str
    details: str


@dataclass(frozen=True)
class Written:
    path: str


@dataclass(frozen=True)
class Lines:
    lines: list[str]


@dataclass(frozen=True)
class Masks:
    masks: dict[str, Voxels]


@dataclass(frozen=True)
class Draft:
    record: ResultRecord
    masks: dict[str, Voxels]
    maps: dict[str, Voxels] = field(default_factory=dict)


@dataclass(frozen=True)
class Growth:
    """`series` has each lesion's months since the first exam, and its volumes."""

    summary: list[str]
    rows: list[list[str]]
    series: dict[str, list[tuple[float, float]]]
    notes: list[str]


@dataclass(frozen=True)
class Outline:
    structure: Structure
    mask: Voxels


@dataclass(frozen=True)
class Standing:
    """A segmentation as it now stands, with its outlines and record on the grid of `volume`."""

    task: str
    volume: Voxels
    outlines: list[Outline]
    record: ResultRecord
    device: str
    sequence: str


@dataclass(frozen=True)
class Offer:
    description: str
    volume: Voxels
    dicom_file: str | None


@dataclass(frozen=True)
class Choices:
    numbers: dict[str, int]
    """For each sequence that was found, the number of its offer."""


@dataclass(frozen=True, kw_only=True)
class ChooseInputs(Request[Choices]):
    task: str
    names: list[str]
    offers: list[Offer]
    device: str
    contrast_confirmed: bool


@dataclass(frozen=True, kw_only=True)
class Segment(Request[Draft]):
    """The worker keeps the aligned exam under `exam_id`, for the clicks that may follow."""

    task: str
    volumes: dict[str, Voxels]
    exam_id: str
    model: str
    device: str
    operated: bool | None
    contrast_confirmed: bool
    suggested: list[str]
    """The sequences that the user did not choose. Doubt about an optional one stops nothing."""
    files: dict[str, list[str]]
    """Inputs that stay on the disk: a series' files, or one folder or file."""
    thresholds: Thresholds
    dates_confirmed: bool
    patient_confirmed: bool
    dicom_file: str | None
    """One file of the reference volume, which says whose it is."""
    own_to_lps: Rows
    """Where the reference volume's voxels lie in the coordinates of the new segmentation."""


@dataclass(frozen=True, kw_only=True)
class FollowClicks(Request[Masks]):
    """Everything but `volumes` is in the segmentation's own coordinates."""

    record: ResultRecord
    exam_id: str
    volumes: dict[str, Voxels]
    """Empty while the worker still has the exam."""
    device: str
    masks: dict[str, Voxels]
    painted: dict[str, Voxels]
    stroke: list[Click]
    earlier: list[Click]


@dataclass(frozen=True, kw_only=True)
class Rethreshold(Request[Draft]):
    """As `FollowClicks`. The answer has only what the rule draws, finds and measures."""

    record: ResultRecord
    exam_id: str
    volumes: dict[str, Voxels]
    device: str
    masks: dict[str, Voxels]
    thresholds: Thresholds


@dataclass(frozen=True)
class Relabel(Request[Masks]):
    record: ResultRecord
    masks: dict[str, Voxels]
    key: str
    centre: Point
    new_key: str | None


@dataclass(frozen=True, kw_only=True)
class LoadContours(Request[Draft]):
    """`volume` lies where its DICOM `files` put it."""

    task: str
    path: str
    sequence: str
    volume: Voxels
    files: list[str]
    planning_files: list[str]
    device: str
    dates_confirmed: bool
    patient_confirmed: bool


@dataclass(frozen=True)
class Extend(Request[Draft]):
    standing: Standing
    targets: TargetSettings | None
    organs: bool
    further: dict[str, Voxels]
    """Other sequences that show an organ better."""


@dataclass(frozen=True)
class WriteReport(Request[Written]):
    standing: Standing
    out: str


@dataclass(frozen=True, kw_only=True)
class ExportContent:
    standing: Standing
    files: list[str]
    planning_files: list[str]
    axial_reformat: bool
    seg: bool
    targets: TargetSettings | None
    dates_confirmed: bool
    patient_confirmed: bool

    @property
    def is_plan(self) -> bool:
        return bool(self.planning_files) or self.axial_reformat or self.seg


@dataclass(frozen=True)
class Export(Request[Written]):
    content: ExportContent
    out: str


@dataclass(frozen=True)
class ExportNewStudy(Request[Written]):
    standing: Standing
    fields: dict[str, str]
    out: str


@dataclass(frozen=True)
class Send(Request[Lines]):
    content: ExportContent
    to: Destination


@dataclass(frozen=True)
class Echo(Request[Lines]):
    to: Destination


@dataclass(frozen=True)
class FollowUp(Request[Growth]):
    exams: dict[str, Standing]
    """By date."""


@dataclass(frozen=True)
class SaveCase(Request[Written]):
    folder: str
    volumes: dict[str, Voxels]
    masks: dict[str, Voxels]


def for_the_user(error: BaseException) -> str:
    """The text of a dialog. Unlike a log, that may name the patient."""
    if isinstance(error, DoubtfulPatientError):
        return f"{error} {error.names} If they are one patient, tick that box under Advanced."
    return explain(error)
