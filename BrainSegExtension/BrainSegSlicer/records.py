"""The result record of a segmentation node, which says what has been edited or gone stale."""

import json
from functools import lru_cache
from typing import Any

from brainseg.core.record import ResultRecord
from brainseg.core.stamps import STAMP_FIELD, stamp_of
from brainseg.core.structures import STRUCTURES
from brainseg.core.typed_json import to_json
from BrainSegSlicer import segments
from BrainSegSlicer.scene_upgrade import upgraded_record
from BrainSegSlicer.volumes import Node

_RECORD = "BrainSeg.Summary"


@lru_cache(16)
def _content(attribute: str) -> tuple[ResultRecord, Any]:
    content = json.loads(bytes.fromhex(attribute))
    return ResultRecord.parse(content, "The segmentation's record"), content


def record_of(node: Node) -> ResultRecord:
    """In the segmentation's own coordinates."""
    record, content = _content(node.GetAttribute(_RECORD))
    if not record.drawn_on:
        set_record(node, record := upgraded_record(node, record, content.get("targets")))
    return record


def set_record(node: Node, record: ResultRecord) -> None:
    # Hexadecimal, since a saved scene does not escape every character of an attribute.
    node.SetAttribute(_RECORD, json.dumps(to_json(record)).encode().hex())
    # Only the segments' tags reach a .seg.nrrd that is saved by itself.
    packed = record.packed()
    for segment_id in segments.segment_ids(node):
        segment = node.GetSegmentation().GetSegment(segment_id)
        segment.SetTag(STAMP_FIELD, stamp_of(segment_id, packed))


def checksum(node: Node, segment_id: str) -> str:
    return segments.own_voxels(node, segment_id).checksum(record_of(node).lattice)


def algorithm(node: Node, segment_id: str) -> str:
    """DICOM's word for who drew the segment as it now stands."""
    record = record_of(node)
    if segment_id not in record.structures and segment_id not in STRUCTURES:
        return "MANUAL"
    return record.algorithm_of(segment_id, checksum(node, segment_id))
