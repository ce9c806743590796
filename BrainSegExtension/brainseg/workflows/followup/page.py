"""A course as a CSV file and one page, with its chart."""

from collections.abc import Iterator
from dataclasses import astuple, fields
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from brainseg.anatomy.rigid import moved
from brainseg.core import geometry
from brainseg.core.record import NOTICE
from brainseg.core.structures import structure_for
from brainseg.io.tables import write_csv
from brainseg.reports.charts import chart
from brainseg.reports.html import Markup, bullets, table, tag, write_page
from brainseg.reports.pictures import Outline, three_planes, width_for
from brainseg.reports.result_page import patient_line
from brainseg.tasks.task import Task
from brainseg.workflows.followup.table import (
    CAUTION,
    HEADER,
    MARK_PERCENT,
    Measurement,
    lesion_title,
    rows_of,
)
from brainseg.workflows.followup.visits import Course


def write_course(task: Task, course: Course, folder: Path, name_patient: bool) -> None:
    measured = course.measurements
    write_csv(
        folder / "followup.csv", [f.name for f in fields(Measurement)], map(astuple, measured)
    )
    headers = [visit.header for visit in course.visits if visit.header and name_patient]
    parts = [*map(patient_line, headers[:1]), tag("p", f"{NOTICE} {CAUTION}")]
    parts.append(table(rows_of(measured), HEADER) if measured else tag("p", "No lesion was found."))
    if course.notes:
        parts += [tag("h2", "For review"), bullets(course.notes)]
    for key in dict.fromkeys(m.structure for m in measured):
        own = [m for m in measured if m.structure == key and m.volume_cm3 is not None]
        panels = [partial(_plot, own, "volume_cm3", "Volume, cm³"), partial(_plot_change, own)]
        parts += [tag("h2", structure_for(key).title), chart(panels)]
    write_page(folder / "report.html", f"{task.title}: follow-up", [*parts, *_pictures(course)])


def _plot(measured: list[Measurement], field: str, label: str, axes: Axes) -> None:
    for title in dict.fromkeys(map(lesion_title, measured)):
        own = [m for m in measured if lesion_title(m) == title]
        if field != "volume_cm3":  # a change counts from the lesion's first appearance
            own = own[next((n for n, m in enumerate(own) if m.volume_cm3), len(own)) :]
        days = np.array([m.date for m in own], "datetime64[D]")
        axes.plot(days, [getattr(m, field) or 0 for m in own], "o-", label=title)
    axes.xaxis.set_major_formatter(dates.DateFormatter("%Y-%m-%d"))  # type: ignore[no-untyped-call]
    axes.set_xticks(np.array(sorted({m.date for m in measured}), "datetime64[D]"))
    axes.tick_params("x", labelrotation=30)
    axes.set_ylabel(label)
    if field == "volume_cm3":
        axes.set_ylim(0, 1.15 * axes.get_ylim()[1])
        axes.legend()


def _plot_change(measured: list[Measurement], axes: Axes) -> None:
    axes.axhspan(-MARK_PERCENT, MARK_PERCENT, color="0.92", label=f"within {MARK_PERCENT:g}%")
    axes.legend()
    _plot(measured, "change_from_first_percent", "Change from first, %", axes)


def _pictures(course: Course) -> Iterator[Markup]:
    """The same three planes at each date, through the largest lesion."""
    shown = [
        (visit.date, visit.result, motion)
        for visit, motion in zip(course.visits, course.motions, strict=True)
        if visit.result and motion is not None
    ]
    for key in dict.fromkeys(m.structure for m in course.measurements):
        lesions = [(each, motion) for _, r, motion in shown for each in r.lesions.get(key, [])]
        if lesions:
            largest, motion = max(lesions, key=lambda pair: pair[0].volume_cm3)
            centre = geometry.apply(np.linalg.inv(motion), largest.centre_lps_mm).tolist()
            yield tag("h2", "The exams, aligned")
            for date, result, motion in shown:
                outlines = [
                    Outline(moved(result.masks[s.key], motion), s.colour)
                    for s in result.structures[::-1]
                ]
                image = moved(result.reference.image, motion)
                yield three_planes(
                    {str(date): [image]}, outlines, centre, width_for(largest.volume_cm3)
                )
            return
