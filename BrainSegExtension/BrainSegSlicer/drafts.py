"""A draft is a segmentation node that knows its task, and the volumes that it was drawn on."""

import secrets

import numpy as np
import slicer

from brainseg.core.errors import BrainSegError
from brainseg.core.geometry import Matrix
from brainseg.core.sequences import title_of
from brainseg.tasks.task import Task
from BrainSegSlicer import segments, volumes
from BrainSegSlicer.protocol import Draft
from BrainSegSlicer.records import set_record
from BrainSegSlicer.segments import Placement
from BrainSegSlicer.volumes import Node

_EXAM_ID = "BrainSeg.ExamId"
_VOLUME_LATTICE = "BrainSeg.VolumeLattice"
_REFERENCE = "BrainSeg.Reference"
_MANY_VOXELS = 500_000
TASK_ATTRIBUTE = "BrainSeg.Task"


def create_draft(
    task: Task, sources: dict[str, Node], placement: Placement, answer: Draft, exam_id: str
) -> Node:
    """Always a new node, so that an earlier one keeps its edits."""
    reference = sources[task.reference_among(sources)]
    scene = slicer.mrmlScene
    name = scene.GenerateUniqueName(f"{reference.GetName()} draft")
    node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode", name)
    node.CreateDefaultDisplayNodes()
    node.SetAttribute(_EXAM_ID, exam_id)
    node.SetAttribute(_REFERENCE, task.reference_among(sources))
    maps = {
        name: volumes.add_volume(
            voxels, title_of(name) if "percent" in name else f"Aligned {title_of(name)}", reference
        )
        for name, voxels in answer.maps.items()
    }
    for sequence, volume in (sources | maps).items():
        node.SetNodeReferenceID(_source_role(sequence), volume.GetID())
    if placement.follows_volume:
        node.SetAndObserveTransformNodeID(reference.GetTransformNodeID())
    node.SetAttribute(_VOLUME_LATTICE, " ".join(map(str, _volume_lattice(node, reference).ravel())))
    node.SetReferenceImageGeometryParameterFromVolumeNode(reference)

    for structure in task.structures_of(answer.record):
        segments.add_segment(node, structure, placement.labelmap(answer.masks[structure.key]))
    set_record(node, answer.record)
    node.SetAttribute(TASK_ATTRIBUTE, task.key)
    if sum(np.count_nonzero(mask.array) for mask in answer.masks.values()) > _MANY_VOXELS:
        # Surface nets follow a click several times as fast, but shrink a lesion of few voxels.
        for parameter in ("Conversion method", "SurfaceNets smoothing"):
            node.GetSegmentation().SetConversionParameter(parameter, "1")
    node.CreateClosedSurfaceRepresentation()
    volumes.file_beside(node, reference)
    return node


def exam_id_of(node: Node) -> str:
    """A node's own ID is used again once its scene is closed. This one never is."""
    if not node.GetAttribute(_EXAM_ID):
        node.SetAttribute(_EXAM_ID, secrets.token_hex(8))
    return str(node.GetAttribute(_EXAM_ID))


def source_volume(node: Node, sequence: str) -> Node | None:
    return node.GetNodeReference(_source_role(sequence))


def reference_name(node: Node) -> str:
    """The sequence that it was drawn on. Scenes of earlier releases have only the T1c."""
    return str(node.GetAttribute(_REFERENCE) or "t1c")


def reference_volume(node: Node, task: Task) -> Node:
    return source_volumes(node, task)[reference_name(node)]


def _source_role(sequence: str) -> str:
    return f"BrainSegSource_{sequence}"


def source_volumes(node: Node, task: Task) -> dict[str, Node]:
    """The volumes that this segmentation was drawn on, whatever the panel shows now."""
    found = {name: source_volume(node, name) for name in task.sequences}
    if not found[reference_name(node)]:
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


def drafts_of(task: Task) -> list[Node]:
    nodes = slicer.util.getNodesByClass("vtkMRMLSegmentationNode")
    return [node for node in nodes if node.GetAttribute(TASK_ATTRIBUTE) == task.key]
