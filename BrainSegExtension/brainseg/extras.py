"""What can be asked for on top of a task's own structures. Nothing here is made by default."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from brainseg.errors import BrainSegError
from brainseg.tasks import Task

if TYPE_CHECKING:
    from brainseg.read.scan import ImageSource

LARGEST_MARGIN_MM = 50
PLANNING = "planning"
"""The planning image's name, where a series is chosen for it."""


@dataclass(frozen=True)
class Preset:
    title: str
    ctv_margin_mm: float
    ptv_margin_mm: float = 3.0
    with_oedema: bool = False
    """The GTV takes in the FLAIR abnormality, and a boost leaves it out."""


PRESETS = {
    "estro-eano": Preset("ESTRO-EANO 2023", 15),
    "eortc": Preset("EORTC", 20),
    "rtog": Preset("RTOG", 20, with_oedema=True),
}


@dataclass(frozen=True, kw_only=True)
class Extras:
    """docs/planning.md describes each."""

    targets: str | None = None
    ctv_margin_mm: float | None = None
    ptv_margin_mm: float | None = None
    dti_guided: bool = False
    organs: bool = False
    planning_image: "ImageSource | None" = None
    axial_reformat: bool = False
    seg: bool = False
    name_patient: bool = False

    @property
    def preset(self) -> Preset | None:
        """With the user's margins in place of its own."""
        if self.targets is None:
            return None
        if not (usual := PRESETS.get(self.targets.strip().lower())):
            raise BrainSegError(f"'{self.targets}' is not one of: {', '.join(PRESETS)}.")
        ctv = usual.ctv_margin_mm if self.ctv_margin_mm is None else self.ctv_margin_mm
        ptv = usual.ptv_margin_mm if self.ptv_margin_mm is None else self.ptv_margin_mm
        if not (0 <= ctv <= LARGEST_MARGIN_MM and 0 <= ptv <= LARGEST_MARGIN_MM):
            raise BrainSegError(f"A margin must lie between 0 and {LARGEST_MARGIN_MM} mm.")
        return Preset(usual.title, ctv, ptv, usual.with_oedema)

    def check(self, task: Task) -> None:
        margins = (self.ctv_margin_mm, self.ptv_margin_mm)
        if not self.preset and (margins != (None, None) or self.dti_guided):
            raise BrainSegError(f"Margins need a preset for the targets: {', '.join(PRESETS)}.")
        if self.preset and not task.has_targets:
            raise BrainSegError("The target presets are for glioblastoma, not for this task.")
        if self.dti_guided and "p" not in task.sequences:
            raise BrainSegError("A DTI-guided CTV needs the p region of the task gbm-dti.")
