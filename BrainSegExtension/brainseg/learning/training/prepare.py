"""Turn a data folder into a pack. docs/models.md describes the folder."""

import json
import lzma
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg.anatomy import atlas
from brainseg.core import geometry
from brainseg.core.errors import BrainSegError
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, image_of, index_to_patient
from brainseg.core.polygons import fill_loops
from brainseg.io.image_file import read_image_file
from brainseg.learning.simulation.heads import STORED_BRAIN_LEVEL
from brainseg.learning.simulation.pack import Record, write_pack
from brainseg.learning.simulation.schwannoma import STORED_STEPS_PER_MM
from brainseg.learning.simulation.tissues import Tissue
from brainseg.learning.training import label_schemes
from brainseg.learning.training.label_schemes import LabelScheme
from brainseg.learning.training.prepare_ears import ear_records
from brainseg.learning.training.prepare_glioma import glioma_record, whole_head_record
from brainseg.learning.training.prepare_organs import organ_labels
from brainseg.learning.training.prepare_small_organs import small_organ_fields

_SHAPE_VOXEL_MM = 0.6
_SHAPE_MARGIN_MM = 7.0
_EYE_CENTRE = (31.0, -82.0, 10.0)


def prepare(data: Path, pack: Path, kinds: Sequence[str]) -> None:
    """Pack these kinds of record, each in a fixed split that depends only on its rank."""
    sources: dict[str, tuple[str, Callable[[Path], list[Record]]]] = {
        "label-map": (
            "heads/label-maps/*.nii.gz",
            lambda path: [_head(read_image_file(path), label_schemes.SYNTHSEG)],
        ),
        "scan": ("heads/ixi-train/*/t1.nii.gz", lambda path: [_scanned_head(path)]),
        "shape": ("schwannoma/train-contours.json.xz", _shapes),
        "ear": ("schwannoma/train-*-t2.nii.gz", ear_records),
        "glioma": ("glioma/train/*/labels.nii.gz", lambda path: [glioma_record(path.parent)]),
        "whole-head": (
            "glioma/whole-head-train/*/t1c.nii.gz",
            lambda path: [whole_head_record(path.parent)],
        ),
    }
    if missing := [sources[kind][0] for kind in kinds if not any(data.glob(sources[kind][0]))]:
        raise BrainSegError(f"{data} lacks {', '.join(missing)}.")
    records = {}
    for kind in kinds:
        pattern, read = sources[kind]
        for rank, record in enumerate(r for path in sorted(data.glob(pattern)) for r in read(path)):
            split = {4: "validation", 9: "test"}.get(rank % 10, "train")
            records[f"{kind}/{split}/{rank:03}"] = record
    write_pack(pack, records)


def _head(labels: sitk.Image, scheme: LabelScheme) -> Record:
    numbers = sitk.GetArrayFromImage(labels).astype(int)
    to_patient, pose = index_to_patient(labels), label_schemes.pose_of(labels, scheme)
    return {
        "tissues": scheme.tissue_table()[numbers],
        "organs": organ_labels(labels, scheme, pose),
        "atlas_to_index": np.linalg.inv(to_patient) @ pose,
        "voxel_mm": np.array(min(labels.GetSpacing())),
    } | small_organ_fields(labels, scheme, pose)


def _scanned_head(path: Path) -> Record:
    labels = read_image_file(path.with_name("labels.nii.gz"))
    record = _head(labels, label_schemes.MUSE)
    tissues = record["tissues"]
    distance = sitk.SignedMaurerDistanceMap(labels > 0, squaredDistance=False, useImageSpacing=True)
    positions = Grid(labels.GetSize(), np.linalg.inv(record["atlas_to_index"])).points()
    positions[..., 0] = np.abs(positions[..., 0])
    orbit = np.linalg.norm(positions - _EYE_CENTRE, axis=-1) < 25
    outside = np.where(orbit, Tissue.UNLABELLED_ORBIT, Tissue.UNLABELLED_FAR)
    outside[(sitk.GetArrayFromImage(distance) < 7) & ~orbit] = Tissue.UNLABELLED_NEAR
    record["tissues"] = np.where(tissues == Tissue.AIR, outside, tissues).astype(np.uint8)
    scan = sitk.GetArrayFromImage(read_image_file(path))
    scan = scan * STORED_BRAIN_LEVEL / np.median(scan[tissues >= Tissue.CEREBELLAR_CORTEX])
    return record | {"scan": scan.round().clip(0, 255).astype(np.uint8)}


def _shapes(path: Path) -> list[Record]:
    cases = json.loads(lzma.decompress(path.read_bytes()))
    return [_shape(case) for _, case in sorted(cases.items())]


def _shape(case: dict[str, Any]) -> Record:
    """Mirror a tumour to the left and move it so that its cochlea meets the standard one."""
    loops = [np.reshape(loop, (-1, 3)) for loop in case["tumour"]]
    points = np.concatenate(loops)
    side = np.sign(points[np.abs(points[:, 0]).argmax(), 0])
    cochlea = None
    if case.get("cochlea"):
        cochlea = np.concatenate([np.reshape(loop, (-1, 3)) for loop in case["cochlea"]]).mean(0)
        side = np.sign(cochlea[0])
    mirror = np.array([side, 1, 1])
    depth, to_mm = _depth_below_surface([loop * mirror for loop in loops])
    inside = geometry.apply(to_mm, np.argwhere(depth > 0)[:, ::-1])
    tip = inside[inside[:, 0] > inside[:, 0].max() - 1].mean(0)
    shift = atlas.CANAL_FUNDUS - tip if cochlea is None else atlas.COCHLEA - cochlea * mirror
    return {
        "depth": (depth * STORED_STEPS_PER_MM).round().clip(-50, 127).astype(np.int8),
        "atlas_to_index": np.linalg.inv(geometry.affine(np.eye(3), shift) @ to_mm),
        "volume_cm3": np.array(len(inside) * _SHAPE_VOXEL_MM**3 / 1000),
        "centroid": inside.mean(0) + shift,
        "lateral_tip": tip + shift,
    }


def _depth_below_surface(loops: list[Matrix]) -> tuple[NDArray[np.float32], Matrix]:
    """Stack axial loops into a smooth solid; positive inside."""
    planes = defaultdict(list)
    for loop in loops:
        planes[round(float(loop[0, 2]), 1)].append(loop[:, :2])
    heights = np.array(sorted(planes))
    thickness = float(np.median(np.diff(heights))) if len(heights) > 1 else 1.5
    points, fine = np.concatenate(loops), _SHAPE_VOXEL_MM / 2
    low = points.min(0) - _SHAPE_MARGIN_MM
    columns, rows, slices = ((points.max(0) + _SHAPE_MARGIN_MM - low) / fine).astype(int)
    solid = np.zeros((slices, rows, columns), np.float32)
    for height, in_plane in planes.items():
        covered = np.abs(low[2] + fine * np.arange(slices) - height) <= thickness / 2 + 0.05
        solid[covered] = fill_loops([(loop - low[:2]) / fine for loop in in_plane], (rows, columns))
    image = image_of(solid, geometry.affine(np.eye(3) * fine, low))
    smooth = sitk.SmoothingRecursiveGaussian(image, [0.3, 0.3, 0.45 * thickness]) > 0.47
    distance = sitk.SignedMaurerDistanceMap(smooth, True, False, True) + fine / 2
    coarse = sitk.BinShrink(distance, [2, 2, 2])
    return sitk.GetArrayFromImage(coarse), index_to_patient(coarse)
