"""A labelled glioma, stripped or in its whole head, as a record of a pack."""

from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
import torch
from numpy.typing import NDArray

from brainseg.anatomy.atlas import Region
from brainseg.anatomy.head_finder import find_head
from brainseg.anatomy.regions import Anatomy
from brainseg.core import geometry
from brainseg.core.grids import Grid, Volume, image_of, in_lps_order, resample, values_on
from brainseg.core.masks import enclosed_by
from brainseg.io.image_file import read_image_file
from brainseg.learning.simulation.brains import (
    SEQUENCES,
    STORED_DEPTH_REACH_MM,
    STORED_DEPTH_STEPS_PER_MM,
    STORED_GLIOMA_LEVEL,
    Part,
)
from brainseg.learning.simulation.pack import Record
from brainseg.networks.device import Runner

_BRATS_LABELS = {1: Part.SOLID, 2: Part.OEDEMA, 4: Part.ENHANCING}
_WIDEST_GAP_IN_WALL_MM = 15.0


def glioma_record(case: Path) -> Record:
    """The bundled anatomy model gives the pose, and the parts that a cavity must spare."""
    labels, *images = _read(case, "labels", *SEQUENCES)
    grid, anatomy = Grid.of(labels), _anatomy(images[0], case)
    scans = np.nan_to_num([values_on(image, grid) for image in images])
    scans /= np.array([np.median(scan[scan > 0]) for scan in scans])[:, None, None, None]
    parts = (scans[0] > 0) * _healthy_parts(anatomy, grid)
    numbers = sitk.GetArrayFromImage(labels)
    for number, part in _BRATS_LABELS.items():
        parts[numbers == number] = part
    walled = sitk.GetArrayFromImage(enclosed_by(labels == 4, _WIDEST_GAP_IN_WALL_MM))
    parts[(parts == Part.SOLID) & (walled > 0)] = Part.NECROSIS

    healthy = scans[:, (parts < Part.OEDEMA) & (scans > 0).all(0)]
    t2 = healthy[SEQUENCES.index("t2")]
    fluid = np.median(healthy[:, t2 > np.quantile(t2, 0.98)], axis=1)
    return _record(scans, parts, fluid, anatomy, grid)


def whole_head_record(case: Path) -> Record:
    """A T1c and a FLAIR with their skull, in which only the FLAIR abnormality is drawn."""
    mask, *images = _read(case, "masks/flair", "t1c", "flair")
    grid, anatomy = Grid.of(mask), _anatomy(images[0], case)
    intracranial = np.nan_to_num(values_on(anatomy.intracranial, grid))
    scans = np.nan_to_num([values_on(image, grid) for image in images])
    scans /= np.median(scans[:, intracranial > 0.9], axis=1)[:, None, None, None]
    parts = (intracranial > 0.5) * _healthy_parts(anatomy, grid)
    parts[sitk.GetArrayFromImage(mask) > 0] = Part.OEDEMA
    t1c, flair = np.quantile(scans[:, parts == Part.VENTRICLE], 0.2, axis=1)
    return _record(scans, parts, np.array([t1c, t1c, 2.4, flair]), anatomy, grid) | {
        "depth": _depth_below_skull(anatomy, grid),
        "slice_mm": np.array(max(grid.spacing)),
    }


def _read(case: Path, *names: str) -> list[sitk.Image]:
    return [in_lps_order(read_image_file(case / f"{name}.nii.gz")) for name in names]


def _anatomy(image: sitk.Image, case: Path) -> Anatomy:
    return find_head(image, Runner(torch.device("cpu")), case.name)


def _healthy_parts(anatomy: Anatomy, grid: Grid) -> NDArray[Any]:
    ventricle, hindbrain = (
        values_on(anatomy.probability(*regions), grid) > 0.5
        for regions in ([Region.VENTRICLE], [Region.CEREBELLUM, Region.BRAINSTEM])
    )
    return np.select([ventricle, hindbrain], [Part.VENTRICLE, Part.HINDBRAIN], Part.BRAIN)


def _depth_below_skull(anatomy: Anatomy, grid: Grid) -> NDArray[np.uint8]:
    size = np.ceil(np.multiply(grid.size, grid.spacing) / 1.5).astype(int) + 2
    axes = geometry.affine(grid.to_patient[:3, :3] / grid.spacing, grid.corners.mean(0))
    fine = Grid.centred(size.tolist(), 1.5, axes)
    inside = resample(anatomy.intracranial, fine) > 0.5
    distance = sitk.GetArrayFromImage(sitk.SignedMaurerDistanceMap(inside, True, False, True))
    smooth = sitk.SmoothingRecursiveGaussian(image_of(distance + 0.7, fine.to_patient), 1.2)
    depth = np.nan_to_num(values_on(smooth, grid), nan=-STORED_DEPTH_REACH_MM)
    steps = depth.clip(-STORED_DEPTH_REACH_MM, STORED_DEPTH_REACH_MM) + STORED_DEPTH_REACH_MM
    return (steps * STORED_DEPTH_STEPS_PER_MM).round().astype(np.uint8)


def _record(
    scans: Volume, parts: NDArray[Any], fluid: Volume, anatomy: Anatomy, grid: Grid
) -> Record:
    atlas_to_index = np.linalg.inv(grid.to_patient) @ anatomy.atlas_to_patient
    core = np.argwhere(parts >= min(Part.SOLID, parts.max())).mean(0)[::-1]
    return {
        "scans": (scans * STORED_GLIOMA_LEVEL).round().clip(0, 255).astype(np.uint8),
        "parts": parts.astype(np.uint8),
        "atlas_to_index": atlas_to_index,
        "core_centre": geometry.apply(np.linalg.inv(atlas_to_index), core),
        "fluid": fluid,
    }
