"""RANO's measurements of enhancing tumour, and which of its imaging thresholds they meet.

A response category also needs steroids, the clinical state and a confirming scan, so none is given.
"""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk

from brainseg.core.diameters import perpendicular_diameters
from brainseg.core.grids import Grid, resample
from brainseg.core.masks import volume_cm3
from brainseg.core.tidying import without_pinholes
from brainseg.workflows.followup.table import Measurement, Track

_MEASURABLE_MM = 10.0
_INCREASE_PERCENT, _DECREASE_PERCENT = 25, 50
_MOST_TARGETS = 5
_TRUE_GROWTH_MM = 5.0
RANO_HEADER = (
    "Date", "Measurable lesions", "Sum of products", "From baseline", "From the smallest earlier",
    "Imaging threshold",
)  # fmt: skip
RANO_CAUTION = (
    "These are imaging thresholds, with the first exam as the baseline. They are not a response "
    "category, which also needs steroids, the clinical state and a confirming scan."
)


@dataclass(frozen=True)
class RanoVisit:
    """The sum is over the lesions that were measurable at baseline, at most five."""

    date: datetime.date
    measurable_lesions: int
    sum_of_products_mm2: float
    change_from_baseline_percent: float | None
    change_from_smallest_percent: float | None
    thresholds_met: list[str]

    @property
    def cells(self) -> list[str]:
        changes = (self.change_from_baseline_percent, self.change_from_smallest_percent)
        return [
            self.date.isoformat(),
            str(self.measurable_lesions),
            f"{self.sum_of_products_mm2:.0f} mm²",
            *("" if percent is None else f"{percent:+z.0f}%" for percent in changes),
            "; ".join(self.thresholds_met) or "none met",
        ]


def solid_tumour(part: sitk.Image, masks: Mapping[str, sitk.Image]) -> sitk.Image:
    """A ring is measured across its necrosis, but never across a cavity or a cyst."""
    grid = Grid.of(part)
    axial = 2 - int(np.abs(grid.to_patient[2, :3] / grid.spacing).argmax())
    if "core" in masks:
        core = resample(masks["core"], grid, sitk.sitkNearestNeighbor) != 0
        part = part | (without_pinholes(part, np.inf, [axial]) & core)
    if "cavity" in masks:
        part = part > (resample(masks["cavity"], grid, sitk.sitkNearestNeighbor) != 0)
    return part


def with_diameters(measurement: Measurement, parts: Sequence[sitk.Image]) -> Measurement:
    """A lesion that lies in parts has the diameters of its largest."""
    pairs = [perpendicular_diameters(part) for part in parts if volume_cm3(part)]
    long, across = max(pairs, key=lambda pair: pair[0] * pair[1], default=(0.0, 0.0))
    least = max([_MEASURABLE_MM, *(2 * max(part.GetSpacing()) for part in parts)])
    return replace(
        measurement,
        long_diameter_mm=round(long, 1),
        perpendicular_diameter_mm=round(across, 1),
        product_mm2=round(long * across, 1),
        measurable=across >= least,
    )


def rano_visits(tracks: Sequence[Track]) -> list[RanoVisit]:
    """Over the visits at which the tumour could be judged."""
    own = [t.measurements for t in tracks if any(m.product_mm2 is not None for m in t.measurements)]
    unjudged = {m.date for each in own for m in each if m.product_mm2 is None}
    series = [[m for m in each if m.date not in unjudged] for each in own]
    if not any(series):
        return []
    series.sort(key=lambda each: -(each[0].product_mm2 or 0))
    targets = [each for each in series if each[0].measurable][:_MOST_TARGETS]
    visits: list[RanoVisit] = []
    for number, at_visit in enumerate(zip(*series, strict=True)):
        total = sum(each[number].product_mm2 or 0 for each in targets)
        sums = [visit.sum_of_products_mm2 for visit in visits] or [0]
        baseline, smallest = (100 * (total / s - 1) if s else None for s in (sums[0], min(sums)))
        met = [
            _newly_measurable(each[: number + 1])
            for each in series
            if number and not each[0].measurable
        ]
        if (smallest or 0) >= _INCREASE_PERCENT or (visits and total and not min(sums)):
            met.append(f"the sum is {_INCREASE_PERCENT}% or more above its smallest earlier value")
        if (baseline or 0) <= -_DECREASE_PERCENT:
            met.append(f"the sum is {_DECREASE_PERCENT}% or more below the baseline")
        count, named = (
            sum(bool(m.measurable) for m in at_visit),
            [*dict.fromkeys(filter(None, met))],
        )
        visits.append(RanoVisit(at_visit[0].date, count, total, baseline, smallest, named))
    return visits


def _newly_measurable(so_far: Sequence[Measurement]) -> str:
    """A lesion that only just crosses the limit has not truly changed."""
    first, now = so_far[0], so_far[-1]
    grown = (now.perpendicular_diameter_mm or 0) - (first.perpendicular_diameter_mm or 0)
    if not now.measurable or grown < _TRUE_GROWTH_MM:
        return ""
    return "a lesion has grown to be measurable" if first.volume_cm3 else "a new measurable lesion"
