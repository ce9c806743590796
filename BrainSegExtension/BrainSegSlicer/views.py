"""Bring a result into view."""

import numpy as np
import slicer

from brainseg.core.findings import Point
from brainseg.tasks.task import Task
from BrainSegSlicer import drafts, growth, records, volumes
from BrainSegSlicer.volumes import RAS_TO_LPS, Node


def show_result(node: Node, task: Task) -> None:
    """Show a draft over its own volume, with every view on its first structure's largest lesion."""
    volume = drafts.reference_volume(node, task)
    slicer.util.setSliceViewerLayers(background=volume)
    # A Segment Editor would go on editing a draft that is no longer shown or exported.
    for editor in _editors():
        edited = editor.GetSegmentationNode()
        if edited is not node and edited in (None, *drafts.drafts_of(task)):
            editor.SetActiveEffectName("")  # or the next stroke would land in the first segment
            editor.SetAndObserveSegmentationNode(node)
            editor.SetAndObserveSourceVolumeNode(volume)
    allow_overlaps()
    _hide_growth_charts()
    lesions = [one for each in records.record_of(node).structures.values() for one in each.lesions]
    if lesions:
        jump_to(node, lesions[0].centre_lps_mm)


def slices_showing(node: Node, task: Task) -> set[str]:
    """The IDs of the slice views in which a draft can be seen over one of its own images."""
    evidence = filter(None, (drafts.source_volume(node, f"{key}_percent") for key in "pq"))
    own = {volume.GetID() for volume in (*drafts.source_volumes(node, task).values(), *evidence)}
    layouts = {
        layers.GetLayoutName()
        for layers in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode")
        if node.GetDisplayVisibility() and layers.GetBackgroundVolumeID() in own
    }
    slices = slicer.util.getNodesByClass("vtkMRMLSliceNode")
    return {view.GetID() for view in slices if view.GetLayoutName() in layouts}


def show_for_clicks(node: Node, task: Task) -> set[str]:
    """The slice views to click in. If none shows the draft, all are made to."""
    node.SetDisplayVisibility(True)
    if not slices_showing(node, task):
        volume = drafts.reference_volume(node, task)
        slicer.util.setSliceViewerLayers(background=volume)
    return slices_showing(node, task)


def jump_to(node: Node, point: Point) -> None:
    """Centres every view on a point in a draft's own coordinates."""
    centre = np.diag(RAS_TO_LPS)[:3] * volumes.carried(point, node.GetParentTransformNode(), None)
    for view in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
        view.JumpSliceByCentering(*centre)
    for camera in slicer.util.getNodesByClass("vtkMRMLCameraNode"):
        camera.SetFocalPoint(*centre)
        camera.ResetClippingRange()


def open_segment_editor(node: Node, task: Task) -> None:
    volume = drafts.reference_volume(node, task)
    node.SetDisplayVisibility(True)
    slicer.util.selectModule("SegmentEditor")
    editor = slicer.util.getModuleWidget("SegmentEditor").editor
    editor.setSegmentationNode(node)
    editor.setSourceVolumeNode(volume)
    allow_overlaps()


def allow_overlaps() -> None:
    """By default a brush erases every other segment, and these lie within each other."""
    for editor in _editors():
        editor.SetOverwriteMode(editor.OverwriteNone)


def _editors() -> list[Node]:
    """The Segment Editor makes its node only when first opened, and takes one that is there."""
    scene = slicer.mrmlScene
    if not scene.GetSingletonNode("SegmentEditor", "vtkMRMLSegmentEditorNode"):
        editor = slicer.vtkMRMLSegmentEditorNode()
        editor.SetSingletonTag("SegmentEditor")
        scene.AddNode(editor)
    return list(slicer.util.getNodesByClass("vtkMRMLSegmentEditorNode"))


def _hide_growth_charts() -> None:
    """One patient's course must not stay on show beside another's draft."""
    tables = slicer.util.getNodesByClass("vtkMRMLTableNode")
    charts = {table.GetNodeReferenceID(growth.CHART_ROLE) for table in tables}
    for view in slicer.util.getNodesByClass("vtkMRMLPlotViewNode"):
        if view.GetPlotChartNodeID() in charts:
            view.SetPlotChartNodeID(None)
