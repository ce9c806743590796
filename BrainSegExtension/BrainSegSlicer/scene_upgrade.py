"""A draft in a scene of release 0.2.0 gets the record that later ones have."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np
import slicer
import vtk

from brainseg.core.extras import Extras
from brainseg.core.record import DrawnOn, ResultRecord
from brainseg.core.record_upgrade import CHANGED, with_checksums
from brainseg.core.settings import load_site
from brainseg.core.structures import gross_among, sources_of, structure_for
from BrainSegSlicer import segments, volumes
from BrainSegSlicer.volumes import RAS_TO_LPS, Node
from BrainSegSlicer.voxels import Voxels

_DRAFT_CHECKSUM = "BrainSeg.DraftChecksum"


def _earlier_checksum(voxels: Voxels) -> str:
    indices = np.argwhere(voxels.array)[:, ::-1].astype(float)
    return hashlib.sha256((indices - indices.min(0, initial=np.inf)).tobytes()).hexdigest()


def upgraded_record(node: Node, record: ResultRecord, targets: Any) -> ResultRecord:
    """`targets` is that release's note of what its targets were made from."""
    voxels, unchanged, earlier = {}, [], {}
    for segment_id in segments.segment_ids(node):
        segment, drafted = node.GetSegmentation().GetSegment(segment_id), vtk.reference("")
        is_own = segment_id in record.structures
        key = segment_id if is_own else load_site().key_named(segment.GetName())
        voxels[key] = segments.own_voxels(node, segment_id)
        earlier[key] = _earlier_checksum(voxels[key])
        if segment.GetTag(_DRAFT_CHECKSUM, drafted) and str(drafted) == earlier[key]:
            unchanged.append(key)
    # That release kept its places in the world's coordinates.
    to_world = RAS_TO_LPS @ volumes.to_world(node) @ RAS_TO_LPS
    record = replace(record.moved(np.linalg.inv(to_world)), drawn_on=_place_of(node))
    now = {key: each.checksum(record.lattice) for key, each in voxels.items()}
    record = with_checksums(record, {key: now[key] for key in unchanged})
    if not targets:
        return record
    then = {
        key: now[key] if earlier.get(key, "")[:16] == checksum else CHANGED
        for key, checksum in targets["sources"].items()
    }
    settings = Extras(**targets["options"]).target_settings
    gross = [s.key for s in gross_among([structure_for(key) for key in then])]
    structures = dict(record.structures)
    for key in structures.keys() & targets["keys"]:
        sources = sources_of(key, gross, "gtv_boost" in structures)
        made_from = {name: then[name] for name in sources if name in then}
        structures[key] = replace(structures[key], made_from=made_from, settings=settings)
    return replace(record, structures=structures)


def _place_of(node: Node) -> DrawnOn:
    """The grid that the draft was made on, which the node keeps as its reference geometry."""
    image = slicer.vtkOrientedImageData()
    converter, to_ras = slicer.vtkSegmentationConverter, vtk.vtkMatrix4x4()
    name = converter.GetReferenceImageGeometryParameterName()
    converter.DeserializeImageGeometry(
        node.GetSegmentation().GetConversionParameter(name), image, False
    )
    image.GetImageToWorldMatrix(to_ras)
    to_lps = RAS_TO_LPS @ slicer.util.arrayFromVTKMatrix(to_ras)
    return DrawnOn(tuple(image.GetDimensions()), to_lps.tolist())
