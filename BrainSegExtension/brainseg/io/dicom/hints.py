"""What a series' header says that it is. Only its pixels can confirm that."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from brainseg.core.sequences import STAND_ALONE, guess_aid, guess_sequence, names_something_else
from brainseg.io.dicom.objects import MANUFACTURER
from brainseg.io.dicom.series import DicomSeries
from brainseg.io.dicom.slices import group_of, is_mosaic
from brainseg.io.dicom.values import number_in, words_in

if TYPE_CHECKING:
    from pydicom import Dataset


_NEVER_ANATOMY = {
    "ADC", "EADC", "FA", "TRACEW", "TENSOR", "TENSOR_B0", "DIFFUSION", "PERFUSION", "SUB",
    "SUBTRACTION", "MIP", "MIN IP", "MINIP", "MAX_IP", "MIN_IP", "PROJECTION IMAGE", "PJN", "PHASE",
    "P", "F", "FAT", "SWI", "SW_M_FFE", "SCREEN SAVE", "T1 MAP", "T2 MAP", "FIELD_MAP",
}  # fmt: skip
_MOST_ANATOMICAL_REPEATS = 6


@dataclass(frozen=True)
class Hints:
    named: str | None = None
    """The sequence that its description names, or "other" for what is none of ours."""
    timed: str | None = None
    """By its timing and type: "t1", "t2", "flair", "dwi", "dsc" or "other"."""
    has_agent: bool = False
    is_secondary: bool = False
    order: float = 0
    aid: str | None = None
    """A ready map or a reversed b0, by its description or type."""

    @staticmethod
    def of_name(description: str, has_agent: bool = False) -> Hints:
        named = guess_sequence(description, has_agent)
        named = named or ("other" if names_something_else(description) else None)
        return Hints(named, aid=guess_aid(description))

    @property
    def sequence(self) -> str | None:
        """The best guess without the pixels."""
        if self.timed == "t1":
            return "t1c" if self.named == "t1c" or (self.has_agent and self.named != "t1") else "t1"
        return self.named if self.named in ("p", "q", *STAND_ALONE) else self.timed or self.named


def hints_of(series: DicomSeries) -> Hints:
    variant, header = series.unsorted[0].variant, series.header
    if series.modality not in ("MR", "OT", ""):
        return Hints(timed="other")
    named = Hints.of_name(series.description, bool(variant.agent)).named
    return Hints(
        named,
        _by_type(series, named) or _by_timing(header, variant.echo_time_ms),
        bool(variant.agent),
        "SECONDARY" in variant.image_type or "REFORMATTED" in variant.image_type,
        (number_in(header, "SeriesNumber") or 0) + series.part / 100,
        "adc" if "ADC" in variant.image_type else guess_aid(series.description),
    )


def is_own_reformat(header: Dataset) -> bool:
    return header.get("Manufacturer") == MANUFACTURER and "MPR" in words_in(header, "ImageType")


def _by_type(series: DicomSeries, named: str | None) -> str | None:
    kinds, header = set(series.unsorted[0].variant.image_type), series.header
    places = {tuple(item.position.round(1)) for item in series.unsorted}
    is_dynamic = series.size[2] > _MOST_ANATOMICAL_REPEATS * len(places)
    if is_dynamic or (is_mosaic(header) and "DERIVED" not in kinds):
        is_diffusion = "DIFFUSION" in kinds or number_in(header, "DiffusionBValue") is not None
        if named in ("dwi", "dsc"):
            return named
        return "dwi" if is_diffusion else "dsc" if "PERFUSION" in kinds else "other"
    is_echo_planar = "EP" in words_in(header, "ScanningSequence")
    if named in ("dwi", "dsc") and "DERIVED" not in kinds:
        return None  # it may be too short, which reading it will say
    return "other" if kinds & _NEVER_ANATOMY or is_own_reformat(header) or is_echo_planar else None


def _by_timing(header: Dataset, echo_ms: float | None) -> str | None:
    import pydicom

    frame = (header.get("PerFrameFunctionalGroupsSequence") or [pydicom.Dataset()])[0]
    timing = group_of(header, frame, "MRTimingAndRelatedParametersSequence")
    repetition_ms, flip = (number_in(timing, key) for key in ("RepetitionTime", "FlipAngle"))
    inversion_ms = number_in(header, "InversionTime") or number_in(
        group_of(header, frame, "MRModifierSequence"), "InversionTimes"
    )
    if not (echo_ms and repetition_ms):
        return None
    if echo_ms >= 60 and repetition_ms >= 900:
        if inversion_ms:
            return "flair" if inversion_ms > 1400 else "t2"
        return "t2" if repetition_ms < 4500 else None  # some converters drop the inversion time
    if "GR" in words_in(header, "ScanningSequence") and not inversion_ms:
        if echo_ms > 12 and repetition_ms > 20:
            return "other"  # T2* or susceptibility
        return "t1" if (flip or 90) < 30 else None  # with a wider angle, it may be a CISS
    if echo_ms <= 35 and (repetition_ms < 1000 or 300 < (inversion_ms or 0) < 1400):
        return "t1"
    is_spin_echo = "SE" in words_in(header, "ScanningSequence") and not inversion_ms
    return "other" if is_spin_echo and echo_ms <= 35 and repetition_ms > 2500 else None
