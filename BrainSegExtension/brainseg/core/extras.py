"""What can be asked for on top of a task's own structures. Nothing here is made by default."""

from dataclasses import dataclass, replace

from brainseg.core.errors import BrainSegError
from brainseg.core.sources import ImageSource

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


@dataclass(frozen=True)
class TargetSettings:
    preset: str
    ctv_margin_mm: float
    ptv_margin_mm: float
    dti_guided: bool = False


def preset_of(settings: TargetSettings) -> Preset:
    margins = settings.ctv_margin_mm, settings.ptv_margin_mm
    return replace(PRESETS[settings.preset], ctv_margin_mm=margins[0], ptv_margin_mm=margins[1])


@dataclass(frozen=True, kw_only=True)
class Extras:
    """What to make besides a task's own structures, and what the user has confirmed.

    Args:
        targets: Adds a GTV, CTV and PTV by a guideline: "estro-eano", "eortc" or "rtog".
        ctv_margin_mm: Replaces the guideline's CTV margin, from 0 to 50.
        ptv_margin_mm: Replaces its PTV margin.
        dti_guided: Adds a research CTV from the p region.
        organs: Adds the organs at risk.
        planning_image: The CT or MR to write the structure set on.
        axial_reformat: Also writes the T1c as an axial series, with its own structure set.
        seg: Also writes a DICOM Segmentation.
        name_patient: Puts the patient's name and ID in the report.
        dates_confirmed: Accepts images that were taken more than 30 days from the T1c.
        contrast_confirmed: Says that contrast agent was given, even if none shows.

    Example:
        >>> brainseg.Extras(targets="estro-eano", ctv_margin_mm=12, organs=True)
    """

    targets: str | None = None
    ctv_margin_mm: float | None = None
    ptv_margin_mm: float | None = None
    dti_guided: bool = False
    organs: bool = False
    planning_image: ImageSource | None = None
    axial_reformat: bool = False
    seg: bool = False
    name_patient: bool = False
    dates_confirmed: bool = False
    contrast_confirmed: bool = False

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

    @property
    def target_settings(self) -> TargetSettings | None:
        if not (self.targets and (preset := self.preset)):
            return None
        margins = preset.ctv_margin_mm, preset.ptv_margin_mm
        return TargetSettings(self.targets.strip().lower(), *margins, self.dti_guided)

    @staticmethod
    def for_targets(settings: TargetSettings | None) -> "Extras":
        if settings is None:
            return Extras()
        return Extras(
            targets=settings.preset,
            ctv_margin_mm=settings.ctv_margin_mm,
            ptv_margin_mm=settings.ptv_margin_mm,
            dti_guided=settings.dti_guided,
        )
