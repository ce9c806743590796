"""A segmentation as the core takes it, and the targets and organs that come back."""

from dataclasses import asdict, replace

from brainseg.catalogue import Structure, gross_among, structure_for, usual_interpreted_type
from brainseg.errors import BrainSegError
from brainseg.extras import Extras
from brainseg.site_settings import load_site
from brainseg.tasks import Task
from brainseg.write.names import UniqueNames
from BrainSegSlicer import segments, volumes
from BrainSegSlicer.messages import Message, Voxels
from BrainSegSlicer.volumes import Node

_TARGET_OPTIONS = ("targets", "ctv_margin_mm", "ptv_margin_mm", "dti_guided")


def structures_by_segment(node: Node, task: Task) -> dict[str, Structure]:
    """Each segment as it now stands. One that the user added is known by its name."""
    drafted = {structure.key: structure for structure in segments.structures_of(node, task)}
    ids, keys, structures = segments.segment_ids(node), UniqueNames(60), {}
    for segment_id in (each for each in ids if each in drafted):
        keys.claim(segment_id)
    for segment_id in ids:
        segment = node.GetSegmentation().GetSegment(segment_id)
        name, kind = segment.GetName(), usual_interpreted_type(segment.GetName())
        if known := drafted.get(segment_id):
            roi_name = known.roi_name if name == known.title else name
            kind = known.interpreted_type if kind == "ORGAN" or name == known.title else kind
        else:
            (known,), roi_name = (
                task.drawn([keys.claim(load_site().key_named(name) or "segment")]),
                name,
            )
        red, green, blue = (round(255 * channel) for channel in segment.GetColor())
        structures[segment_id] = replace(
            known,
            title=name,
            roi_name=roi_name,
            interpreted_type=kind,
            colour=(red, green, blue),
            algorithm=segments.algorithm(node, segment_id),
        )
    return structures


def outlines(node: Node, task: Task, like: Voxels, frame: Node | None) -> list[Message]:
    """On the grid of `like`, whose coordinates lie under the transform node `frame`."""
    return [
        {
            "structure": asdict(structure),
            "mask": segments.mask_on(node, each, like, frame).cropped(),
        }
        for each, structure in structures_by_segment(node, task).items()
    ]


def drafted_summary(node: Node) -> Message:
    """Without the head's pose, which was in the coordinates of the first click."""
    return {key: value for key, value in segments.summary_of(node).items() if key != "head_pose"}


def state_of(node: Node, task: Task) -> dict[str, str]:
    """A checksum for each structure."""
    structures = structures_by_segment(node, task)
    return {s.key: segments.checksum(node, each)[:16] for each, s in structures.items()}


def _target_keys(node: Node, task: Task) -> set[str]:
    return {s.key for s in structures_by_segment(node, task).values() if s.role == "target"}


def has_every_target(node: Node, task: Task) -> bool:
    made = segments.summary_of(node).get("targets", {})
    return _target_keys(node, task) >= set(made.get("keys", ()))


def _target_sources(node: Node, task: Task) -> dict[str, str]:
    structures = list(structures_by_segment(node, task).values())
    keys = {s.key for s in gross_among(structures)}
    keys |= {key for key in _target_keys(node, task) if not key.startswith("ptv")}
    return {
        key: state for key, state in state_of(node, task).items() if key in {*keys, "flair", "p"}
    }


def target_options(node: Node, task: Task) -> Message:
    """Those that its targets were made with. Refuses targets that are older than their sources."""
    made = segments.summary_of(node).get("targets")
    if not (made and _target_keys(node, task)):
        return {}
    now = _target_sources(node, task)
    if now != {
        k: v for k, v in made["sources"].items() if k in now or structure_for(k).role != "target"
    }:
        raise BrainSegError(
            "A structure has been changed since the targets were made from it. Click Make "
            "targets again; a target that you edited is kept."
        )
    return dict(made["options"])


def placement_for(node: Node, volume: Node, sent: Voxels) -> segments.Placement:
    placement = segments.Placement.of(volume, sent)
    expected = volume.GetParentTransformNode() if placement.follows_volume else None
    if node.GetParentTransformNode() is not expected:
        raise BrainSegError(
            "The volume or its segmentation has been put under another kind of transform since "
            "Segment was clicked. Take both out of it, or segment again."
        )
    return placement


def take_in(
    node: Node, task: Task, placement: segments.Placement, answer: Message, extras: Extras
) -> None:
    """The answer's masks replace their segments, and targets that it lacks are removed."""
    summary, made = segments.summary_of(node), answer["summary"]
    before = {s.key: (each, s) for each, s in structures_by_segment(node, task).items()}
    for key, (segment_id, _) in before.items():
        if key not in made["structures"]:
            node.GetSegmentation().RemoveSegment(segment_id)
    for structure in task.drawn(answer["masks"]):
        labelmap = placement.labelmap(answer["masks"][structure.key])
        if structure.key in before:
            segments.refill(node, before[structure.key][0], labelmap)
        else:
            segments.add_segment(node, structure, labelmap)
            summary["structures"][structure.key] = made["structures"][structure.key]
    summary["findings"] = made["findings"]
    segments.set_summary(node, summary)
    if extras.targets:
        options = {name: getattr(extras, name) for name in _TARGET_OPTIONS}
        summary["targets"] = {
            "options": options,
            "keys": sorted(_target_keys(node, task)),
            "sources": _target_sources(node, task),
        }
        segments.set_summary(node, summary)


def check_one_patient(*nodes: Node) -> None:
    if len({volumes.ancestor(node, "Patient") for node in nodes} - {0}) > 1:
        raise BrainSegError("These volumes belong to different patients.")
