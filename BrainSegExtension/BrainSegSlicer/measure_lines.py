"""The measured lengths of the draft on show, as lines in the views."""

from collections.abc import Sequence

import slicer

from BrainSegSlicer.result_rows import Row
from BrainSegSlicer.volumes import Node

_OWNER = "BrainSeg.MeasureOf"


def show_lines(draft: Node | None, rows: Sequence[Row], task_key: str) -> None:
    """They are made from the table's rows, and are never saved or edited."""
    scene = slicer.mrmlScene
    for line in slicer.util.getNodesByClass("vtkMRMLMarkupsLineNode"):
        if line.GetAttribute(_OWNER) == task_key:
            scene.RemoveNode(line)
    for row in rows:
        if not (draft and row.line):
            continue
        line = scene.AddNewNodeByClass("vtkMRMLMarkupsLineNode", row.title.strip())
        line.SetAttribute(_OWNER, task_key)
        line.SetAndObserveTransformNodeID(draft.GetTransformNodeID())
        for left, back, up in row.line:
            line.AddControlPoint(-left, -back, up)
        line.SetLocked(True)
        line.CreateDefaultDisplayNodes()
        for node in filter(None, (line, line.GetDisplayNode())):
            node.SetSaveWithScene(False)
