"""What can be asked for on top of a task's own structures. Nothing here is made by default."""

from dataclasses import dataclass, replace

from brainseg.core.errors import BrainSegError
from brainseg.core.sources import ImageSource

LARGEST_MARGIN_MM, _LARGEST_PRV_MM = 50, 20
PLANNING = "planning"
"""The planning image's name, where a series is chosen for it."""


@dataclass(frozen=True)
class Preset:
    title: str
    ctv_margin_mm: float
    ptv_margin_mm: float = 3.0
    with_oedema: bool = False
    """The GTV takes in the FLAIR abnormality, and a boost leaves it out."""
    margin_without_oedema_mm: float | None = None
    spares_organs: bool = False
    """The CTV is trimmed at the brainstem, the optic pathway and the ventricles."""
    has_ctv: bool = True
    largest_ptv_margin_mm: float = LARGEST_MARGIN_MM
    organs: tuple[str, ...] = ()
    """Those that come with the targets."""


PRESETS = {
    "estro-eano": Preset("ESTRO-EANO 2023", 15, spares_organs=True),
    "eortc": Preset("EORTC", 20),
    "rtog": Preset("RTOG", 20, with_oedema=True, margin_without_oedema_mm=25),
    "radiosurgery": Preset(
        "Radiosurgery",
        0,
        1,
        has_ctv=False,
        largest_ptv_margin_mm=2,
        organs=("brainstem", "cochlea_l", "cochlea_r"),
    ),
}


@dataclass(frozen=True)
class TargetSettings:
    preset: str
    ctv_margin_mm: float
    ptv_margin_mm: float
    dti_guided: bool = False
    ctv_margin_is_chosen: bool = False


@dataclass(frozen=True)
class Thresholds:
    """How far p must lie above the other side, and q below it. The defaults are Price's."""

    p_percent: float = 10.0
    q_percent: float = 12.0

    def __post_init__(self) -> None:
        if not (1 <= self.p_percent <= 200 and 1 <= self.q_percent <= 90):
            raise BrainSegError("The threshold for p is 1 to 200 percent, and that for q 1 to 90.")


def checked_prv_margin(margin_mm: float) -> float:
    if not 0 <= margin_mm <= _LARGEST_PRV_MM:
        raise BrainSegError(f"A PRV's margin must lie between 0 and {_LARGEST_PRV_MM} mm.")
    return round(margin_mm, 1)


def preset_of(settings: TargetSettings) -> Preset:
    preset = Extras.for_targets(settings).preset
    assert preset
    return preset


@dataclass(frozen=True, kw_only=True)
class Extras:
    """What to make besides a task's own structures, and what the user has confirmed.

    Args:
        targets: Adds a GTV, CTV and PTV by a guideline: "estro-eano", "eortc" or "rtog". For a
            schwannoma, "radiosurgery" adds a GTV, a PTV, the cochleae and the brainstem.
        ctv_margin_mm: Replaces the guideline's CTV margin, from 0 to 50.
        ptv_margin_mm: Replaces its PTV margin.
        dti_guided: Adds a research CTV from the p region.
        p_threshold_percent: How far above the other side p must lie, in place of the site's.
        q_threshold_percent: How far below it q must lie.
        organs: Adds the organs at risk.
        prv_margin_mm: Adds a PRV around the brainstem, optic pathway, lenses and cochleae, in
            place of the site's. With 0 there is none.
        planning_image: The CT or MR to write the structure set on.
        axial_reformat: Also writes the T1c as an axial series, with its own structure set.
        seg: Also writes a DICOM Segmentation.
        name_patient: Puts the patient's name and ID in the report.
        dates_confirmed: Accepts images that were taken more than 30 days from the T1c.
        contrast_confirmed: Says that contrast agent was given, even if none shows.
        patient_confirmed: Says that two names under one patient ID are of one person.

    Example:
        >>> brainseg.Extras(targets="estro-eano", ctv_margin_mm=12, organs=True)
    """

    targets: str | None = None
    ctv_margin_mm: float | None = None
    ptv_margin_mm: float | None = None
    dti_guided: bool = False
    p_threshold_percent: float | None = None
    q_threshold_percent: float | None = None
    organs: bool = False
    prv_margin_mm: float | None = None
    planning_image: ImageSource | None = None
    axial_reformat: bool = False
    seg: bool = False
    name_patient: bool = False
    dates_confirmed: bool = False
    contrast_confirmed: bool = False
    patient_confirmed: bool = False

    def thresholds(self, usual: Thresholds) -> Thresholds:
        p, q = self.p_threshold_percent, self.q_threshold_percent
        return Thresholds(usual.p_percent if p is None else p, usual.q_percent if q is None else q)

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
        if not usual.has_ctv and (ctv or ptv > usual.largest_ptv_margin_mm):
            raise BrainSegError(
                f"{usual.title} has no CTV, and a PTV margin of 0 to "
                f"{usual.largest_ptv_margin_mm:g} mm."
            )
        if self.ctv_margin_mm is not None:
            usual = replace(usual, margin_without_oedema_mm=None)
        return replace(usual, ctv_margin_mm=ctv, ptv_margin_mm=ptv)

    @property
    def target_settings(self) -> TargetSettings | None:
        if not (self.targets and (preset := self.preset)):
            return None
        margins = preset.ctv_margin_mm, preset.ptv_margin_mm
        is_chosen = self.ctv_margin_mm is not None
        return TargetSettings(self.targets.strip().lower(), *margins, self.dti_guided, is_chosen)

    @staticmethod
    def for_targets(settings: TargetSettings | None) -> "Extras":
        if settings is None:
            return Extras()
        is_usual = settings.ctv_margin_mm == PRESETS[settings.preset].ctv_margin_mm
        return Extras(
            targets=settings.preset,
            ctv_margin_mm=None
            if is_usual and not settings.ctv_margin_is_chosen
            else settings.ctv_margin_mm,
            ptv_margin_mm=settings.ptv_margin_mm,
            dti_guided=settings.dti_guided,
        )
