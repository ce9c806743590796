"""The measured lengths of the draft on show, as lines in the views."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import slicer

from BrainSegSlicer.result_rows import Row
from BrainSegSlicer.volumes import Node

_OWNER = "BrainSeg.MeasureOf"


def show_lines(rows: Sequence[Row], task_key: str) -> None:
    """They are made from the table's rows, and are never saved or edited."""
    scene = slicer.mrmlScene
    with _placing_undisturbed():
        for line in _lines(task_key):
            scene.RemoveNode(line)
        for row in rows:
            if not row.line:
                continue
            line = slicer.vtkMRMLMarkupsLineNode()
            line.SetName(row.title.strip())
            line.SetAttribute(_OWNER, task_key)
            line.SetHideFromEditors(True)  # or a saved scene keeps an empty row in its hierarchy
            scene.AddNode(line)
            for left, back, up in row.line:
                line.AddControlPoint(-left, -back, up)
            line.SetLocked(True)
            line.CreateDefaultDisplayNodes()
            for node in filter(None, (line, line.GetDisplayNode())):
                node.SetSaveWithScene(False)


def follow_draft(draft: Node, task_key: str) -> None:
    """The lines move and hide with it."""
    for line in _lines(task_key):
        line.SetAndObserveTransformNodeID(draft.GetTransformNodeID())
        line.SetDisplayVisibility(draft.GetDisplayVisibility())


def _lines(task_key: str) -> list[Node]:
    lines = slicer.util.getNodesByClass("vtkMRMLMarkupsLineNode")
    return [line for line in lines if line.GetAttribute(_OWNER) == task_key]


@contextmanager
def _placing_undisturbed() -> Iterator[None]:
    """Slicer sends the next click to the newest markup, which would end correcting by clicks."""
    selection = slicer.mrmlScene.GetNodeByID("vtkMRMLSelectionNodeSingleton")
    kind, active = selection.GetActivePlaceNodeClassName(), selection.GetActivePlaceNodeID()
    yield
    selection.SetReferenceActivePlaceNodeClassName(kind)
    selection.SetActivePlaceNodeID(active if slicer.mrmlScene.GetNodeByID(active or "") else None)
