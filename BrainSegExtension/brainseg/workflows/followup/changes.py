"""How one lesion has changed from visit to visit."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from brainseg.workflows.followup.table import EXTRAMEATAL_MARK_MM, MARK_PERCENT, Measurement

_DAYS_A_YEAR = 365.25


def with_changes(measurements: Iterable[Measurement]) -> Iterator[Measurement]:
    earlier: list[Measurement] = []
    for number, each in enumerate(measurements):
        if each.volume_cm3 is None:
            yield replace(each, mark="not judged")
            continue
        if earlier:
            yield _compared(each, earlier)
        else:
            yield replace(each, mark="first drawn" if number and each.volume_cm3 else "")
        earlier.append(each)


def _compared(now: Measurement, earlier: list[Measurement]) -> Measurement:
    first = next((each for each in earlier if each.volume_cm3), earlier[0])
    volume, previous = now.volume_cm3 or 0.0, earlier[-1].volume_cm3 or 0.0
    years = (now.date - earlier[-1].date).days / _DAYS_A_YEAR
    total, step = (100 * (volume / v - 1) if v else None for v in (first.volume_cm3, previous))
    return replace(
        now,
        change_from_first_percent=total,
        change_from_previous_percent=step,
        growth_cm3_per_year=(volume - previous) / years,
        growth_percent_per_year=None if step is None else _yearly(step, years),
        mark=_mark(volume, total),
        extrameatal_mark=_extrameatal_mark(now, first),
    )


def _yearly(percent: float, years: float) -> float:
    """Shrinking compounds, since no lesion can lose more than itself."""
    return (
        percent / years if percent >= 0 else float(100 * ((1 + percent / 100) ** (1 / years) - 1))
    )


def _mark(volume: float, change_percent: float | None) -> str:
    if not volume:
        return "not found"
    if change_percent is None:
        return "new"
    if abs(change_percent) < MARK_PERCENT:
        return ""
    return f"{'larger' if change_percent > 0 else 'smaller'} by {MARK_PERCENT:g}% or more"


def _extrameatal_mark(now: Measurement, first: Measurement) -> str:
    if now.extrameatal_diameter_mm is None or first.extrameatal_diameter_mm is None:
        return ""
    change = round(now.extrameatal_diameter_mm - first.extrameatal_diameter_mm, 1)
    if abs(change) < EXTRAMEATAL_MARK_MM:
        return ""
    return (
        f"extrameatal diameter {'larger' if change > 0 else 'smaller'} by "
        f"{EXTRAMEATAL_MARK_MM:g} mm or more"
    )
