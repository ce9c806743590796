"""A course as a CSV file, and as one page that opens with what changed."""

from collections.abc import Iterator
from dataclasses import astuple, fields
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from brainseg.core.grids import moved
from brainseg.core.record import NOTICE
from brainseg.io.tables import write_csv
from brainseg.reports.charts import chart
from brainseg.reports.html import Markup, bullets, table, tag, write_page
from brainseg.reports.pictures import Outline, axial_plane, three_planes, width_for
from brainseg.reports.result_page import patient_line
from brainseg.tasks.result import Result
from brainseg.tasks.task import Task
from brainseg.workflows.followup.course import Course
from brainseg.workflows.followup.rano import RANO_CAUTION, RANO_HEADER
from brainseg.workflows.followup.table import CAUTION, MARK_PERCENT, Measurement, Track

_PICTURED, _CHARTED, _DATES_ACROSS = 2, 6, 4


def write_course(task: Task, course: Course, folder: Path, name_patient: bool) -> None:
    columns = [f.name for f in fields(Measurement)]
    write_csv(folder / "followup.csv", columns, map(astuple, course.measurements))
    headers = [visit.header for visit in course.visits if visit.header and name_patient]
    parts = [*map(patient_line, headers[:1]), bullets(course.summary)]
    parts += [tag("p", tag("small", f"{NOTICE} {CAUTION}")), *_then_and_now(course)]
    if course.tracks:
        parts += [tag("h2", "Each lesion"), table(course.rows[1:], course.rows[0])]
    if course.rano:
        parts += [tag("h2", "RANO's measurements"), tag("p", RANO_CAUTION)]
        parts.append(table((visit.cells for visit in course.rano), RANO_HEADER))
    if charted := course.leading[:_CHARTED]:
        panels = [
            partial(_plot, charted, "volume_cm3", "Volume, cm³"),
            partial(_plot_change, charted),
        ]
        parts.append(chart(panels))
    if course.notes:
        parts += [tag("h2", "For review"), bullets(course.notes)]
    write_page(
        folder / "report.html", f"{task.title}: follow-up", [*parts, *_in_three_planes(course)]
    )


def _plot(tracks: list[Track], field: str, label: str, axes: Axes) -> None:
    for track in tracks:
        own = track.judged
        if field != "volume_cm3":  # a change counts from the lesion's first appearance
            own = own[next((n for n, m in enumerate(own) if m.volume_cm3), len(own)) :]
        days = np.array([m.date for m in own], "datetime64[D]")
        axes.plot(days, [getattr(m, field) or 0 for m in own], "o-", label=track.title)
    axes.xaxis.set_major_formatter(dates.DateFormatter("%Y-%m-%d"))  # type: ignore[no-untyped-call]
    axes.set_xticks(np.array([m.date for m in tracks[0].measurements], "datetime64[D]"))
    axes.tick_params("x", labelrotation=30)
    axes.set_ylabel(label)
    if field == "volume_cm3":
        axes.set_ylim(0, 1.15 * axes.get_ylim()[1])
        axes.legend(fontsize="small")


def _plot_change(tracks: list[Track], axes: Axes) -> None:
    axes.axhspan(-MARK_PERCENT, MARK_PERCENT, color="0.92", label=f"within {MARK_PERCENT:g}%")
    axes.legend()
    _plot(tracks, "change_from_first_percent", "Change from first, %", axes)


def _with_images(course: Course) -> list[tuple[str, Result, np.ndarray]]:
    return [
        (str(visit.date), visit.result, motion)
        for visit, motion in zip(course.visits, course.motions, strict=True)
        if visit.result and motion is not None
    ]


def _then_and_now(course: Course) -> Iterator[Markup]:
    """One axial plane through each leading lesion, at the first date and the latest ones."""
    shown = _with_images(course)
    shown, figures = shown[:1] + shown[1:][1 - _DATES_ACROSS :], []
    for track in course.leading[:_PICTURED]:
        for date, result, motion in shown:
            own = (s for s in result.structures if s.key == track.key)
            outlines = [Outline(moved(result.masks[s.key], motion), s.colour) for s in own]
            image, width = moved(result.reference.image, motion), 20 + width_for(track.largest_cm3)
            figures.append(
                axial_plane(image, outlines, track.centre, width, f"{date}: {track.title}")
            )
        if len(shown) > 2:
            figures += [tag("figure")] * (-len(figures) % _DATES_ACROSS)
    figures += [tag("figure")] * (-len(figures) % _DATES_ACROSS)
    for start in range(0, len(figures), _DATES_ACROSS):
        yield tag("div", *figures[start : start + _DATES_ACROSS], style_class="views")


def _in_three_planes(course: Course) -> Iterator[Markup]:
    if not ((shown := _with_images(course)) and course.tracks):
        return
    largest = max(course.leading or course.tracks, key=lambda track: track.largest_cm3)
    yield tag("h2", "The exams, aligned")
    for date, result, motion in shown:
        outlines = [
            Outline(moved(result.masks[s.key], motion), s.colour) for s in result.structures[::-1]
        ]
        image = moved(result.reference.image, motion)
        yield three_planes(
            {date: [image]}, outlines, largest.centre, width_for(largest.largest_cm3)
        )
