"""Changes to an exam and its true mask that should leave the agreement between them alone."""

from collections.abc import Callable
from functools import partial

import numpy as np
import SimpleITK as sitk

from brainseg.core import geometry
from brainseg.core.geometry import Matrix, Vector
from brainseg.core.grids import Grid, index_to_patient, placed, resample
from brainseg.core.masks import pieces_of
from brainseg.learning.simulation.randomness import rotation_about

Pair = tuple[sitk.Image, sitk.Image]


def _moved_in_scanner(linear: Matrix, image: sitk.Image, truth: sitk.Image) -> Pair:
    """The patient moves about the middle of the image, and the voxel grid stays."""
    grid = Grid.of(image)
    centre = grid.corners.mean(0)
    motion = geometry.affine(linear, centre - linear @ centre)
    image, truth = (
        placed(sitk.Cast(x, sitk.sitkFloat32), motion @ index_to_patient(x))
        for x in (image, truth != 0)
    )
    return resample(image, grid), resample(truth, grid) > 0.5


def _cropped(extent_mm: Vector, inward_mm: float, image: sitk.Image, truth: sitk.Image) -> Pair:
    centre = np.array(pieces_of(truth != 0)[1][0].centre)
    centre[0] += inward_mm * np.sign(Grid.of(image).corners.mean(0)[0] - centre[0])
    part = Grid.of(image).around(centre + np.outer((-0.5, 0.5), extent_mm), margin=0)
    return resample(image, part, sitk.sitkNearestNeighbor), truth


def _rescaled(image: sitk.Image, truth: sitk.Image) -> Pair:
    return sitk.RescaleIntensity(sitk.Cast(image, sitk.sitkFloat32), -1, 1), truth


VARIATIONS: dict[str, Callable[[sitk.Image, sitk.Image], Pair]] = {
    "as scanned": lambda image, truth: (image, truth),
    "mirrored": partial(_moved_in_scanner, np.diag([-1.0, 1, 1])),
    **{
        f"{name} {degrees:+}°": partial(
            _moved_in_scanner, rotation_about(np.radians(degrees) * axis)
        )
        for name, axis in zip(("pitch", "roll", "yaw"), np.eye(3), strict=True)
        for degrees in (15, -15)
    },
    "6 cm slab": partial(_cropped, (500, 500, 58), 0),
    "posterior fossa crop": partial(_cropped, (120, 90, 50), 20),
    "rescaled to [-1, 1]": _rescaled,
}
