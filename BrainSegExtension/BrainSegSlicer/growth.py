"""Follow-up in the scene: one patient's drafts go in, and a table and a chart come out."""

import re
from contextlib import suppress
from datetime import date

import numpy as np
import slicer

from brainseg.errors import BrainSegError
from brainseg.growth.dates import parse_date
from brainseg.growth.table import CAUTION, HEADER, MARK_PERCENT
from brainseg.tasks import Task
from BrainSegSlicer import outlines, segments, volumes
from BrainSegSlicer.messages import Message
from BrainSegSlicer.volumes import Node

CHART_ROLE = "BrainSegChart"


def dated_exams(chosen: Node, task: Task) -> list[Message]:
    """A draft for each date of the chosen one's patient: the chosen, the edited or the newest."""
    patient = volumes.ancestor(segments.source_volumes(chosen, task)["t1c"], "Patient")
    by_date: dict[date, list[tuple[Node, Node]]] = {}
    for draft in segments.drafts(task):
        volume = segments.source_volume(draft, "t1c")
        if volume and volumes.ancestor(volume, "Patient") == patient:
            by_date.setdefault(_date_of(volume), []).append((draft, volume))
    if len(by_date) < 2:
        raise BrainSegError("Segment at least two of this patient's exams, of different dates.")
    exams = []
    for day, drafts in by_date.items():
        meant = [pair for pair in drafts if pair[0] is chosen]
        meant = meant or [pair for pair in drafts if _is_edited(pair[0])] or drafts[-1:]
        if len(meant) > 1:
            raise BrainSegError(f"Several drafts of {day} are edited. Remove all but one.")
        draft, volume = meant[0]
        segments.check_still_on(draft, volume)
        voxels = volumes.world_voxels(volume)
        drawn, drafted = (
            outlines.outlines(draft, task, voxels, None),
            outlines.drafted_summary(draft),
        )
        exams.append(
            {"date": day.isoformat(), "volume": voxels, "drawn": drawn, "drafted": drafted}
        )
    return exams


def _is_edited(draft: Node) -> bool:
    return any(
        segments.algorithm(draft, each) != "AUTOMATIC" for each in segments.segment_ids(draft)
    )


def _date_of(volume: Node) -> date:
    named = re.search(r"\d{4}-\d\d-\d\d", volume.GetName())
    for text in (volumes.dicom_attribute(volume, "StudyDate", "Study"), named[0] if named else ""):
        with suppress(BrainSegError):
            return parse_date(text)
    raise BrainSegError(f'"{volume.GetName()}" has no date. Put one in its name, as YYYY-MM-DD.')


def create_table(answer: Message) -> Node:
    """It refers to its chart, and holds the notes for review as its description."""
    scene = slicer.mrmlScene
    table = scene.AddNewNodeByClass("vtkMRMLTableNode", scene.GenerateUniqueName("Follow-up"))
    for title in HEADER:
        table.AddColumn().SetName(title)
    for cells in answer["rows"]:
        row = table.AddEmptyRow()
        for column, text in enumerate(cells):
            table.SetCellText(row, column, text)
    table.SetLocked(True)
    table.SetDescription(" ".join([*answer["notes"], CAUTION]))

    chart = scene.AddNewNodeByClass("vtkMRMLPlotChartNode", f"{table.GetName()} chart")
    chart.SetXAxisTitle("Months since the first exam")
    chart.SetYAxisTitle("Volume, cm³")
    for title, points in answer["series"].items():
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
