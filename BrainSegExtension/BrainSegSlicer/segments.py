"""The segments of a segmentation node, as voxels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk

from brainseg.core import geometry
from brainseg.core.errors import BrainSegError
from brainseg.core.geometry import Matrix, apply
from brainseg.core.structures import Structure, terminology_entry
from BrainSegSlicer import volumes
from BrainSegSlicer.volumes import RAS_TO_LPS, Node
from BrainSegSlicer.voxels import Voxels

_LABELMAP = "Binary labelmap"


@dataclass(frozen=True)
class Placement:
    """How a result's coordinates, fixed when Segment was clicked, map onto its volume."""

    grid_to_ras: Matrix
    lps_to_grid: Matrix
    follows_volume: bool

    @staticmethod
    def of(volume: Node, sent: Voxels) -> "Placement":
        follows = volumes.keeps_its_grid(volume)
        to_ras = volumes.ijk_to_ras(volume) if follows else RAS_TO_LPS @ sent.to_lps
        return Placement(to_ras, np.linalg.inv(sent.to_lps), follows)

    @staticmethod
    def on_lattice(lattice: Matrix) -> "Placement":
        """For masks that are in the segmentation's own coordinates already."""
        return Placement(RAS_TO_LPS @ lattice, np.linalg.inv(lattice), True)

    @property
    def to_own(self) -> Matrix:
        """From the result's coordinates to the segmentation's own, both in LPS."""
        return RAS_TO_LPS @ self.grid_to_ras @ self.lps_to_grid

    def labelmap(self, mask: Voxels | None) -> Any:
        labelmap = slicer.vtkOrientedImageData()
        labelmap.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(self.grid_to_ras))
        labelmap.AllocateScalars(vtk.VTK_UNSIGNED_CHAR, 1)  # an empty one needs a type too
        if mask and mask.array.any():
            first = apply(self.lps_to_grid, mask.to_lps[:3, 3]).round().astype(int)
            last = first + mask.array.shape[::-1] - 1
            labelmap.SetExtent(np.column_stack([first, last]).ravel().tolist())
            labelmap.GetPointData().SetScalars(numpy_to_vtk(mask.array.ravel(), deep=True))
        return labelmap


def add_segment(node: Node, structure: Structure, labelmap: Any) -> None:
    segment = slicer.vtkSegment()
    segment.SetName(structure.title)
    segment.SetColor(*(channel / 255 for channel in structure.colour))
    segment.SetTag("TerminologyEntry", terminology_entry(structure))
    segment.AddRepresentation(_LABELMAP, labelmap)
    node.GetSegmentation().AddSegment(segment, structure.key)
    if structure.role in ("target", "organ"):
        _show_as_outline(node, structure.key)


def _show_as_outline(node: Node, segment_id: str) -> None:
    """Filled, a target or an organ would hide what it surrounds."""
    node.GetDisplayNode().SetSegmentVisibility2DFill(segment_id, False)
    node.GetDisplayNode().SetSegmentOpacity3D(segment_id, 0.25)


def segment_ids(node: Node) -> list[str]:
    return list(node.GetSegmentation().GetSegmentIDs())


def _own_labelmap(node: Node, segment_id: str) -> Any:
    node.CreateBinaryLabelmapRepresentation()
    labelmap = slicer.vtkOrientedImageData()
    node.GetBinaryLabelmapRepresentation(segment_id, labelmap)
    return labelmap


def own_voxels(node: Node, segment_id: str) -> Voxels:
    """A segment's box, in the segmentation's own coordinates."""
    labelmap, to_ras = _own_labelmap(node, segment_id), vtk.vtkMatrix4x4()
    labelmap.GetImageToWorldMatrix(to_ras)
    to_lps = RAS_TO_LPS @ slicer.util.arrayFromVTKMatrix(to_ras)
    if labelmap.IsEmpty():
        return Voxels(np.zeros((1, 1, 1), np.uint8), to_lps)
    corner = geometry.affine(np.eye(3), labelmap.GetExtent()[::2])
    box = Voxels(volumes.array_of(labelmap), to_lps @ corner).cropped()
    return Voxels((box.array != 0).view(np.uint8), box.to_lps)


def voxel_mm3(node: Node, segment_id: str) -> float:
    """Infinite for a segment that has no voxels."""
    labelmap = node.GetSegmentation().GetSegment(segment_id).GetRepresentation(_LABELMAP)
    return float(np.prod(labelmap.GetSpacing())) if labelmap and not labelmap.IsEmpty() else np.inf


def volume_cm3(node: Node, segment_id: str) -> float:
    voxels = own_voxels(node, segment_id)
    return float(np.count_nonzero(voxels.array) * abs(np.linalg.det(voxels.to_lps)) / 1000)


def save_editor_state(node: Node) -> None:
    """Or one Undo in the Segment Editor would take back a stroke and all that followed it."""
    widget = getattr(slicer.modules, "SegmentEditorWidget", None)  # there once it has been opened
    if widget and widget.editor.segmentationNode() is node:
        widget.editor.saveStateForUndo()


def refill(node: Node, segment_id: str, labelmap: Any) -> None:
    """New voxels in an old segment. Those that share its layer keep theirs."""
    node.GetSegmentation().SeparateSegmentLabelmap(segment_id)
    if labelmap.IsEmpty():
        shown_in_3d = node.GetSegmentation().ContainsRepresentation("Closed surface")
        node.GetSegmentation().ClearSegment(segment_id)  # this drops every segment's surface
        cleared = node.GetSegmentation().GetSegment(segment_id).GetRepresentation(_LABELMAP)
        cleared.AllocateScalars(vtk.VTK_UNSIGNED_CHAR, 1)  # an empty one needs a type too
        if shown_in_3d:
            node.CreateClosedSurfaceRepresentation()
        return
    logic = slicer.vtkSlicerSegmentationsModuleLogic
    if not logic.SetBinaryLabelmapToSegment(labelmap, node, segment_id, logic.MODE_REPLACE):
        raise BrainSegError("Slicer could not change the segment.")


def mask_on(node: Node, segment_id: str, like: Voxels, frame: Node | None) -> Voxels:
    """A segment on the grid of `like`, whose coordinates lie under the transform node `frame`."""
    mask = np.zeros(like.array.shape, np.uint8)
    labelmap = _own_labelmap(node, segment_id)
    if labelmap.IsEmpty():
        return Voxels(mask, like.to_lps)
    labelmap_to_ras = vtk.vtkMatrix4x4()
    labelmap.GetImageToWorldMatrix(labelmap_to_ras)
    labelmap.SetImageToWorldMatrix(vtk.vtkMatrix4x4())
    to_grid = volumes.index_transform(
        slicer.util.arrayFromVTKMatrix(labelmap_to_ras),
        node.GetParentTransformNode(),
        frame,
        RAS_TO_LPS @ like.to_lps,
    )
    reach = volumes.spanning_points(labelmap, to_grid)[1]
    first = np.maximum(np.floor(reach.min(0)).astype(int) - 4, 0)
    last = np.minimum(np.ceil(reach.max(0)).astype(int) + 4, np.array(mask.shape[::-1]) - 1)
    if (first <= last).all():
        box = tuple(slice(a, b + 1) for a, b in zip(first[::-1], last[::-1], strict=True))
        mask[box] = volumes.reslice(labelmap, to_grid, first, last, smooth=False) != 0
    return Voxels(mask, like.to_lps)
