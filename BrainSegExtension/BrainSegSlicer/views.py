"""Bring a result into view."""

import numpy as np
import slicer

from brainseg.tasks import Task
from BrainSegSlicer import segments
from BrainSegSlicer.volumes import RAS_TO_LPS, Node


def show_result(node: Node, task: Task) -> None:
    """Show a draft over its own volume, with every view on its first structure's largest lesion."""
    volume = segments.source_volumes(node, task)[task.sequences[0]]
    slicer.util.setSliceViewerLayers(background=volume)
    # An open Segment Editor would go on editing a draft that is no longer shown or exported.
    for editor in slicer.util.getNodesByClass("vtkMRMLSegmentEditorNode"):
        if editor.GetSegmentationNode() in segments.drafts(task):
            editor.SetAndObserveSegmentationNode(node)
            editor.SetAndObserveSourceVolumeNode(volume)
    allow_overlaps()
    structures = segments.summary_of(node)["structures"].values()
    lesions = [lesion for structure in structures for lesion in structure["lesions"]]
    if lesions:
        centre = np.diag(RAS_TO_LPS)[:3] * lesions[0]["centre_lps_mm"]
        for view in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
            view.JumpSliceByCentering(*centre)
        for camera in slicer.util.getNodesByClass("vtkMRMLCameraNode"):
            camera.SetFocalPoint(*centre)
            camera.ResetClippingRange()


def open_segment_editor(node: Node, task: Task) -> None:
    volume = segments.source_volumes(node, task)[task.sequences[0]]
    node.SetDisplayVisibility(True)
    slicer.util.selectModule("SegmentEditor")
    editor = slicer.util.getModuleWidget("SegmentEditor").editor
    editor.setSegmentationNode(node)
    editor.setSourceVolumeNode(volume)
    allow_overlaps()


def allow_overlaps() -> None:
    """By default a brush erases every other segment, and these lie within each other."""
    for editor in slicer.util.getNodesByClass("vtkMRMLSegmentEditorNode"):
        editor.SetOverwriteMode(editor.OverwriteNone)
