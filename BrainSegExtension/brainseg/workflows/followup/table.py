"""A lesion's measurements, and their rows of text for the terminal, the page and Slicer."""

import datetime
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from brainseg.core.findings import Point
from brainseg.core.structures import structure_for

MARK_PERCENT = 20.0
EXTRAMEATAL_MARK_MM = 2.0
NEW_MARKS = ("new", "first drawn")
CAUTION = "A change is not a diagnosis: treatment itself often causes swelling or enhancement."


@dataclass(frozen=True)
class Measurement:
    """One lesion at one visit. A change is None where there is nothing to compare with."""

    structure: str
    lesion: str
    date: datetime.date
    volume_cm3: float | None
    axial_diameter_mm: float | None = None
    change_from_first_percent: float | None = None
    change_from_previous_percent: float | None = None
    growth_cm3_per_year: float | None = None
    growth_percent_per_year: float | None = None
    mark: str = ""
    place: str = ""
    extrameatal_diameter_mm: float | None = None
    extrameatal_mark: str = ""
    koos_grade: int | None = None
    long_diameter_mm: float | None = None
    perpendicular_diameter_mm: float | None = None
    product_mm2: float | None = None
    measurable: bool | None = None


@dataclass(frozen=True)
class Track:
    """One lesion, or all of one side's, with a measurement for each visit."""

    measurements: list[Measurement]
    centre: Point
    """In the first visit's coordinates."""
    is_total: bool = False

    @property
    def key(self) -> str:
        return self.measurements[0].structure

    @property
    def title(self) -> str:
        return lesion_title(self.measurements[0])

    @property
    def judged(self) -> list[Measurement]:
        return [each for each in self.measurements if each.volume_cm3 is not None]

    @property
    def largest_cm3(self) -> float:
        return max(each.volume_cm3 or 0 for each in self.measurements)

    @property
    def appearance(self) -> Measurement | None:
        """Where it was not there, or not drawn, at the first visit."""
        return next((each for each in self.measurements if each.mark in NEW_MARKS), None)


def lesion_title(measurement: Measurement) -> str:
    return (
        f"{structure_for(measurement.structure).title}, {measurement.place or measurement.lesion}"
    )


def rows_of(tracks: Sequence[Track], dates: Iterable[datetime.date]) -> list[list[str]]:
    """A header, and then one row for each lesion with the dates across."""
    header = [
        "Lesion",
        *(day.isoformat() for day in dates),
        "Since the first",
        "Since the previous",
    ]
    return [header] + [
        [track.title, *map(_cell, track.measurements), *_changes(track)] for track in tracks
    ]


def _cell(each: Measurement) -> str:
    if not each.volume_cm3:
        return "not judged" if each.volume_cm3 is None else "not found"
    parts = [f"{each.volume_cm3:.2f} cm³"]
    if each.product_mm2 is not None:
        sizes = f"{each.long_diameter_mm:.0f} x {each.perpendicular_diameter_mm:.0f} mm"
        parts.append(sizes + ", measurable" * bool(each.measurable))
    if each.extrameatal_diameter_mm is not None:
        parts.append(f"extrameatal {each.extrameatal_diameter_mm:.1f} mm")
    return ", ".join(parts + [f"Koos {each.koos_grade}"] * bool(each.koos_grade))


def _changes(track: Track) -> tuple[str, str]:
    last, since_previous = track.measurements[-1], ""
    percent = last.change_from_first_percent
    since_first = [
        f"{percent:+z.0f}%" if percent is not None and last.volume_cm3 else "",
        last.mark,
        last.extrameatal_mark,
    ]
    if (appearance := track.appearance) and appearance is not last:
        since_first.insert(0, f"{appearance.mark} on {appearance.date}")
    if last.change_from_previous_percent is not None:
        rate = f"{last.growth_cm3_per_year:+z.2f} cm³ a year"
        since_previous = f"{last.change_from_previous_percent:+z.0f}%, {rate}"
    return ", ".join(filter(None, since_first)), since_previous
