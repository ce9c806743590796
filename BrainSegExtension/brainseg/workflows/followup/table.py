"""A lesion's measurements, and their rows of text for the terminal, the page and Slicer."""

import datetime
from collections.abc import Iterable
from dataclasses import dataclass

from brainseg.core.structures import structure_for

MARK_PERCENT = 20.0
HEADER = (
    "Lesion", "Date", "Volume, cm³", "Axial diameter, mm", "From first, %", "From previous, %",
    "cm³ a year", "% a year", "Mark",
)  # fmt: skip
CAUTION = (
    "A change is not a diagnosis: treatment itself often causes swelling or enhancement. The "
    "diameter is that of the whole lesion."
)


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


def lesion_title(measurement: Measurement) -> str:
    return f"{structure_for(measurement.structure).title}, {measurement.lesion}"


def rows_of(measurements: Iterable[Measurement]) -> list[list[str]]:
    def shown(value: float | None, form: str) -> str:
        return "" if value is None else format(value, form)

    return [
        [
            lesion_title(m),
            m.date.isoformat(),
            shown(m.volume_cm3, ".3f"),
            shown(m.axial_diameter_mm, ".1f"),
            shown(m.change_from_first_percent, "+z.1f"),
            shown(m.change_from_previous_percent, "+z.1f"),
            shown(m.growth_cm3_per_year, "+z.2f"),
            shown(m.growth_percent_per_year, "+z.0f"),
            m.mark,
        ]
        for m in measurements
    ]
