"""Segmentation nodes: made from a result, and read back with the user's edits."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk

from brainseg.atlas import Matrix, apply
from brainseg.catalogue import Structure, terminology_entry
from brainseg.errors import BrainSegError
from brainseg.tasks import Task, title_of
from BrainSegSlicer import volumes
from BrainSegSlicer.messages import Message, Voxels
from BrainSegSlicer.volumes import RAS_TO_LPS, Node

_LABELMAP = "Binary labelmap"
_SUMMARY = "BrainSeg.Summary"
_VOLUME_LATTICE = "BrainSeg.VolumeLattice"
_DRAFT_CHECKSUM = "BrainSeg.DraftChecksum"
TASK_ATTRIBUTE = "BrainSeg.Task"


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

    def labelmap(self, mask: Voxels | None) -> Any:
        labelmap = slicer.vtkOrientedImageData()
        labelmap.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(self.grid_to_ras))
        labelmap.AllocateScalars(vtk.VTK_UNSIGNED_CHAR, 1)  # an empty one needs a type too
        if mask:
            first = apply(self.lps_to_grid, mask.to_lps[:3, 3]).round().astype(int)
            last = first + mask.array.shape[::-1] - 1
            labelmap.SetExtent(np.column_stack([first, last]).ravel().tolist())
            labelmap.GetPointData().SetScalars(numpy_to_vtk(mask.array.ravel(), deep=True))
        return labelmap


def create_segmentation(
    task: Task, sources: dict[str, Node], placement: Placement, answer: Message
) -> Node:
    """Always a new node, so that an earlier one keeps its edits."""
    reference = sources[task.sequences[0]]
    scene = slicer.mrmlScene
    name = scene.GenerateUniqueName(f"{reference.GetName()} draft")
    node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode", name)
    node.CreateDefaultDisplayNodes()
    node.SetAttribute(TASK_ATTRIBUTE, task.key)
    set_summary(node, answer["summary"])
    maps = {
        name: volumes.add_volume(voxels, f"Aligned {title_of(name)}", reference)
        for name, voxels in answer["maps"].items()
    }
    for sequence, volume in (sources | maps).items():
        node.SetNodeReferenceID(_source_role(sequence), volume.GetID())
    if placement.follows_volume:
        node.SetAndObserveTransformNodeID(reference.GetTransformNodeID())
    node.SetAttribute(_VOLUME_LATTICE, " ".join(map(str, _volume_lattice(node, reference).ravel())))
    node.SetReferenceImageGeometryParameterFromVolumeNode(reference)

    for structure in structures_of(node, task):
        add_segment(node, structure, placement.labelmap(answer["masks"].get(structure.key)))
    node.CreateClosedSurfaceRepresentation()
    volumes.file_beside(node, reference)
    return node


def structures_of(node: Node, task: Task) -> list[Structure]:
    drawn = summary_of(node)["structures"]
    return task.drawn(drawn, [key for key in drawn if drawn[key]["method"] == "rule-based"])


def add_segment(node: Node, structure: Structure, labelmap: Any) -> None:
    segment = slicer.vtkSegment()
    segment.SetName(structure.title)
    segment.SetColor(*(channel / 255 for channel in structure.colour))
    segment.SetTag("TerminologyEntry", terminology_entry(structure))
    segment.AddRepresentation(_LABELMAP, labelmap)
    node.GetSegmentation().AddSegment(segment, structure.key)
    if structure.role in ("target", "organ"):
        _show_as_outline(node, structure.key)
    segment.SetTag(_DRAFT_CHECKSUM, checksum(node, structure.key))


def _show_as_outline(node: Node, segment_id: str) -> None:
    """Filled, a target or an organ would hide what it surrounds."""
    node.GetDisplayNode().SetSegmentVisibility2DFill(segment_id, False)
    node.GetDisplayNode().SetSegmentOpacity3D(segment_id, 0.25)


def refill(node: Node, segment_id: str, labelmap: Any) -> None:
    """New voxels in an old target, which keeps its name and, if edited, stays so."""
    segmentation, untouched = node.GetSegmentation(), algorithm(node, segment_id) == "AUTOMATIC"
    segment = slicer.vtkSegment()
    segment.DeepCopyMetadata(segmentation.GetSegment(segment_id))
    segment.SetLabelValue(1)
    segment.AddRepresentation(_LABELMAP, labelmap)
    segmentation.RemoveSegment(segment_id)
    segmentation.AddSegment(segment, segment_id)
    _show_as_outline(node, segment_id)
    if untouched:
        segment.SetTag(_DRAFT_CHECKSUM, checksum(node, segment_id))


def source_volume(node: Node, sequence: str) -> Node | None:
    return node.GetNodeReference(_source_role(sequence))


def _source_role(sequence: str) -> str:
    return f"BrainSegSource_{sequence}"


def source_volumes(node: Node, task: Task) -> dict[str, Node]:
    """The volumes that this segmentation was drawn on, whatever the panel shows now."""
    found = {name: source_volume(node, name) for name in task.sequences}
    if not found[task.sequences[0]]:
        raise BrainSegError(
            f'The volume that "{node.GetName()}" was drawn on is no longer in the scene.'
        )
    return {name: volume for name, volume in found.items() if volume}


def _volume_lattice(node: Node, volume: Node) -> Matrix:
    """Points across the volume, in the segmentation's own coordinates."""
    frames = volume.GetParentTransformNode(), node.GetParentTransformNode()
    to_segmentation = volumes.index_transform(volumes.ijk_to_ras(volume), *frames, np.eye(4))
    return volumes.spanning_points(volume.GetImageData(), to_segmentation)[1]


def check_still_on(node: Node, volume: Node) -> None:
    """Registering or centring a volume leaves its segmentation behind."""
    drafted = np.array(node.GetAttribute(_VOLUME_LATTICE).split(), float).reshape(-1, 3)
    shift = np.linalg.norm(_volume_lattice(node, volume) - drafted, axis=1).max()
    if shift > 0.1:
        raise BrainSegError(
            f"The volume and its segmentation have moved {shift:.1f} mm apart since Segment was "
            "clicked. Put both under the same transform without hardening it, or segment again."
        )


def drafts(task: Task) -> list[Node]:
    nodes = slicer.util.getNodesByClass("vtkMRMLSegmentationNode")
    return [node for node in nodes if node.GetAttribute(TASK_ATTRIBUTE) == task.key]


def set_summary(node: Node, summary: Message) -> None:
    """Hexadecimal, since a saved scene does not escape every character of an attribute."""
    node.SetAttribute(_SUMMARY, json.dumps(summary).encode().hex())


def summary_of(node: Node) -> Message:
    return dict(json.loads(bytes.fromhex(node.GetAttribute(_SUMMARY) or b"{}".hex())))


def segment_ids(node: Node) -> list[str]:
    return list(node.GetSegmentation().GetSegmentIDs())


def _own_labelmap(node: Node, segment_id: str) -> Any:
    node.CreateBinaryLabelmapRepresentation()
    labelmap = slicer.vtkOrientedImageData()
    node.GetBinaryLabelmapRepresentation(segment_id, labelmap)
    return labelmap


def _voxel_indices(labelmap: Any) -> Matrix:
    if labelmap.IsEmpty():
        return np.zeros((0, 3))
    return np.argwhere(volumes.array_of(labelmap))[:, ::-1] + np.array(
        labelmap.GetExtent()[::2], float
    )


def volume_cm3(node: Node, segment_id: str) -> float:
    labelmap = _own_labelmap(node, segment_id)
    voxels = 0 if labelmap.IsEmpty() else np.count_nonzero(volumes.array_of(labelmap))
    return float(voxels * np.prod(labelmap.GetSpacing()) / 1000)


def checksum(node: Node, segment_id: str) -> str:
    """Of the voxels relative to their own box, which saving and loading may renumber."""
    indices = _voxel_indices(_own_labelmap(node, segment_id))
    return hashlib.sha256((indices - indices.min(0, initial=np.inf)).tobytes()).hexdigest()


def algorithm(node: Node, segment_id: str) -> str:
    """DICOM's word for who drew the segment as it now stands."""
    drafted = vtk.reference("")
    if not node.GetSegmentation().GetSegment(segment_id).GetTag(_DRAFT_CHECKSUM, drafted):
        return "MANUAL"
    return "AUTOMATIC" if str(drafted) == checksum(node, segment_id) else "SEMIAUTOMATIC"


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
