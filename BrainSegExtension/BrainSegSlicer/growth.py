"""Follow-up in the scene: one patient's drafts go in, and a table and a chart come out."""

import re
from datetime import date

import numpy as np
import slicer

from brainseg.core.dates import date_in
from brainseg.core.errors import BrainSegError
from brainseg.tasks.task import Task
from brainseg.workflows.followup.table import CAUTION, MARK_PERCENT
from BrainSegSlicer import drafts, outlines, records, segments, volumes
from BrainSegSlicer.protocol import Growth, Standing
from BrainSegSlicer.volumes import Node

CHART_ROLE = "BrainSegChart"


def dated_exams(
    chosen: Node, task: Task, device: str, patient_confirmed: bool
) -> dict[str, Standing]:
    """A draft for each date of the chosen one's patient: the chosen, the edited or the newest."""
    own = drafts.reference_volume(chosen, task)
    by_date: dict[date, list[tuple[Node, Node]]] = {}
    for draft in drafts.drafts_of(task):
        volume = drafts.source_volume(draft, drafts.reference_name(draft))
        if volume and volumes.ancestor(volume, "Patient") == volumes.ancestor(own, "Patient"):
            outlines.check_one_patient([own, volume], patient_confirmed)
            by_date.setdefault(_date_of(volume), []).append((draft, volume))
    if len(by_date) < 2:
        raise BrainSegError("Segment at least two of this patient's exams, of different dates.")
    exams = {}
    for day, of_day in by_date.items():
        meant = [pair for pair in of_day if pair[0] is chosen]
        meant = meant or [pair for pair in of_day if _is_edited(pair[0])] or of_day[-1:]
        if len(meant) > 1:
            raise BrainSegError(f"Several drafts of {day} are edited. Remove all but one.")
        draft, volume = meant[0]
        drafts.check_still_on(draft, volume)
        voxels = volumes.world_voxels(volume)
        exams[day.isoformat()] = outlines.standing_of(draft, task, voxels, None, device)
    return exams


def _is_edited(draft: Node) -> bool:
    return any(
        records.algorithm(draft, each) != "AUTOMATIC" for each in segments.segment_ids(draft)
    )


def _date_of(volume: Node) -> date:
    named = re.search(r"\d{4}-\d\d-\d\d", volume.GetName())
    if day := volumes.date_of(volume) or date_in(named and named[0]):
        return day
    raise BrainSegError(f'"{volume.GetName()}" has no date. Put one in its name, as YYYY-MM-DD.')


def create_table(answer: Growth) -> Node:
    """It refers to its chart, and holds what happened and the notes as its description."""
    scene = slicer.mrmlScene
    table = scene.AddNewNodeByClass("vtkMRMLTableNode", scene.GenerateUniqueName("Follow-up"))
    for title in answer.rows[0]:
        table.AddColumn().SetName(title)
    for cells in answer.rows[1:]:
        row = table.AddEmptyRow()
        for column, text in enumerate(cells):
            table.SetCellText(row, column, text)
    table.SetLocked(True)
    table.SetDescription(" ".join([*answer.summary, *answer.notes, CAUTION]))

    chart = scene.AddNewNodeByClass("vtkMRMLPlotChartNode", f"{table.GetName()} chart")
    chart.SetXAxisTitle("Months since the first exam")
    chart.SetYAxisTitle("Volume, cm³")
    for title, points in answer.series.items():
        line = _add_line(chart, title, np.array(points))
        months, first = np.array(points)[[0, -1], 0], next(v for _, v in points if v)
        limit = np.column_stack([months, np.full(2, first * (1 + MARK_PERCENT / 100))])
        mark = _add_line(chart, f"{title}, +{MARK_PERCENT:g}%", limit)
        mark.SetColor(line.GetColor())
        mark.SetLineStyle(mark.LineStyleDash)
        mark.SetMarkerStyle(mark.MarkerStyleNone)
    table.SetNodeReferenceID(CHART_ROLE, chart.GetID())
    return table


def _add_line(chart: Node, title: str, points: np.ndarray) -> Node:
    data = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTableNode", title)
    slicer.util.updateTableFromArray(data, points, ["Months", "Volume"])
    line = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLPlotSeriesNode", title)
    line.SetAndObserveTableNodeID(data.GetID())
    line.SetXColumnName("Months")
    line.SetYColumnName("Volume")
    line.SetPlotType(line.PlotTypeScatter)
    line.SetUniqueColor()
    chart.AddAndObservePlotSeriesNodeID(line.GetID())
    return line
