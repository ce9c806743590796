"""A segmentation as the core takes it, and the targets and organs that come back."""

from collections.abc import Mapping
from dataclasses import replace

import slicer

from brainseg.core.errors import BrainSegError
from brainseg.core.names import UniqueNames
from brainseg.core.settings import load_site
from brainseg.core.structures import (
    STRUCTURES,
    Structure,
    gross_among,
    prv_parts,
    structure_for,
    usual_interpreted_type,
)
from brainseg.tasks.task import Task
from BrainSegSlicer import drafts, records, segments, volumes
from BrainSegSlicer.protocol import Draft, Outline, Standing
from BrainSegSlicer.volumes import RAS_TO_LPS, Node
from BrainSegSlicer.voxels import Voxels


def structures_by_segment(node: Node, task: Task) -> dict[str, Structure]:
    """Each segment as it now stands. One that the user added is known by its name."""
    known_ones = [*task.structures_for(STRUCTURES), *task.structures_of(records.record_of(node))]
    drafted = {structure.key: structure for structure in known_ones}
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
                task.structures_for([keys.claim(load_site().key_named(name) or "segment")]),
                name,
            )
        red, green, blue = (round(255 * channel) for channel in segment.GetColor())
        structures[segment_id] = replace(
            known,
            title=name,
            roi_name=roi_name,
            interpreted_type=kind,
            colour=(red, green, blue),
            algorithm=records.algorithm(node, segment_id),
        )
    return structures


def standing_of(node: Node, task: Task, like: Voxels, frame: Node | None, device: str) -> Standing:
    """On the grid of `like`, whose coordinates lie under the transform node `frame`."""
    outlines = [
        Outline(structure, segments.mask_on(node, each, like, frame).cropped())
        for each, structure in structures_by_segment(node, task).items()
    ]
    after = {each.structure.key: each.mask.checksum(like.to_lps) for each in outlines}
    record = records.record_of(node).restated(state_of(node, task), after)
    own_to_like = RAS_TO_LPS @ volumes.between(node.GetParentTransformNode(), frame) @ RAS_TO_LPS
    record = record.moved(own_to_like)
    assert record.drawn_on
    place = replace(record.drawn_on, size=like.array.shape[::-1], to_patient=like.to_lps.tolist())
    return Standing(
        task.key,
        like,
        outlines,
        replace(record, drawn_on=place),
        device,
        drafts.reference_name(node),
    )


def state_of(node: Node, task: Task) -> dict[str, str]:
    """A checksum for each structure."""
    structures = structures_by_segment(node, task)
    return {s.key: records.checksum(node, each) for each, s in structures.items()}


def has_every_target(node: Node, task: Task) -> bool:
    made = {key for key, each in records.record_of(node).structures.items() if each.settings}
    return made <= {structure.key for structure in structures_by_segment(node, task).values()}


def check_targets_are_fresh(node: Node, task: Task, prvs_too: bool = True) -> None:
    gross = [s.key for s in gross_among(list(structures_by_segment(node, task).values()))]
    stale = records.record_of(node).stale_targets(state_of(node, task), gross)
    if not all(map(prv_parts, stale)):
        raise BrainSegError(
            "A structure has been changed since the targets were made from it. Click Make "
            "targets again; a target that you edited is kept."
        )
    if prvs_too and any(records.algorithm(node, key) == "AUTOMATIC" for key in stale):
        raise BrainSegError(
            "An organ has been changed since its PRV was made. Click Add organs at risk again."
        )


def placement_for(node: Node, volume: Node, sent: Voxels) -> segments.Placement:
    placement = segments.Placement.of(volume, sent)
    expected = volume.GetParentTransformNode() if placement.follows_volume else None
    if node.GetParentTransformNode() is not expected:
        raise BrainSegError(
            "The volume or its segmentation has been put under another kind of transform since "
            "Segment was clicked. Take both out of it, or segment again."
        )
    return placement


def check_unchanged(node: Node, task: Task, state: dict[str, str]) -> None:
    if not slicer.mrmlScene.IsNodePresent(node) or state_of(node, task) != state:
        raise BrainSegError("The segmentation was changed meanwhile. Click again.")


def put_masks(
    node: Node, task: Task, placement: segments.Placement, masks: Mapping[str, Voxels]
) -> None:
    """Each into its structure's segment, which is added if there is none."""
    segment_of = {s.key: each for each, s in structures_by_segment(node, task).items()}
    segments.save_editor_state(node)
    for structure in task.structures_for(masks):
        labelmap = placement.labelmap(masks[structure.key])
        if structure.key in segment_of:
            segments.refill(node, segment_of[structure.key], labelmap)
        else:
            segments.add_segment(node, structure, labelmap)


def take_in(node: Node, task: Task, placement: segments.Placement, answer: Draft) -> None:
    """The answer's masks replace their segments, and targets that it lacks are removed."""
    record, made = records.record_of(node), answer.record.moved(placement.to_own)
    segment_of = {s.key: each for each, s in structures_by_segment(node, task).items()}
    for key in segment_of.keys() - made.structures.keys():
        node.GetSegmentation().RemoveSegment(segment_of[key])
    put_masks(node, task, placement, answer.masks)
    now = {key: records.checksum(node, segment_of.get(key, key)) for key in made.structures}
    made = made.restated({key: each.checksum for key, each in made.structures.items()}, now)
    # An untouched structure keeps the model's confidence in its lesions.
    untouched = {
        key: each
        for key, each in record.structures.items()
        if each.checksum == now.get(key) and structure_for(key).role not in ("target", "organ")
    }
    structures = made.structures | untouched
    records.set_record(
        node,
        replace(
            record, structures=structures, findings=made.findings, proximities=made.proximities
        ),
    )


def check_one_patient(nodes: list[Node], confirmed: bool) -> None:
    """Slicer files volumes by the patient's ID alone, which two people can share."""
    filed = [node for node in nodes if volumes.ancestor(node, "Patient")]
    patients = {volumes.ancestor(node, "Patient") for node in filed}
    identities = [volumes.patient_and_study(node) for node in filed]
    if len(patients) < 2 and len({(i["PatientID"], i["PatientName"]) for i in identities}) < 2:
        return
    from brainseg.io.dicom.objects import item
    from brainseg.io.dicom.patients import check_same_patient

    ids = {identity["PatientID"].strip().casefold() for identity in identities}
    if len(ids) > 1 or not all(ids):
        raise BrainSegError("These volumes belong to different patients.")
    headers = {f"volume {n}": item(**identity) for n, identity in enumerate(identities, 1)}
    check_same_patient(headers, confirmed)
