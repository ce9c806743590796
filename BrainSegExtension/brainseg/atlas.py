"""The standard head frame: LPS millimetres with the origin at the brainstem's centroid.

Positions are the mirror-averaged means of the 50 training heads (SynthSeg label maps and IXI).
Paired places are given for the left side, where x is positive.
"""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

Matrix = NDArray[np.floating]
Vector = tuple[float, float, float]

SIDES = {"left": 1.0, "right": -1.0}
COCHLEA: Vector = (35.0, -11.0, -7.0)
CANAL_FUNDUS: Vector = (33.0, -7.5, -6.0)
CANAL_OPENING: Vector = (23.0, -5.5, -5.5)

# The anatomy network gives positions in this unit, which keeps its outputs near 1.
POSITION_UNIT_MM = 40.0


class Region(IntEnum):
    """What the anatomy network tells apart."""

    OUTSIDE = 0
    EYE = 1
    VEIN = 2
    CSF = 3
    VENTRICLE = 4
    CEREBRUM = 5
    CEREBELLUM = 6
    BRAINSTEM = 7


INTRACRANIAL = slice(Region.CSF, None)


class Organ(IntEnum):
    """What the organs network tells apart. From FLUID on, all lie inside the dura."""

    OUTSIDE = 0
    EYE = 1
    OPTIC_NERVE = 2
    FLUID = 3
    CHIASM = 4
    VENTRICLE = 5
    LEFT = 6
    RIGHT = 7
    CEREBELLUM = 8
    BRAINSTEM = 9


def affine(linear: Matrix, offset: Matrix | Vector) -> Matrix:
    """The 4x4 matrix of x -> linear @ x + offset."""
    matrix = np.eye(4)
    matrix[:3, :3] = linear
    matrix[:3, 3] = offset
    return matrix


def centred_voxels(size: Sequence[int], spacing: Vector) -> Matrix:
    """From voxel index to millimetres, for a grid whose middle is the origin."""
    return affine(np.diag(spacing), -np.multiply(spacing, np.subtract(size, 1)) / 2)


def apply(matrix: Matrix, points: ArrayLike) -> Matrix:
    """Move one point, or rows of points, by a 4x4 matrix."""
    return np.asarray(points, float) @ matrix[:3, :3].T + matrix[:3, 3]


def fit_similarity(source: Matrix, target: Matrix, weights: Matrix | None = None) -> Matrix:
    """The rotation, scale and shift that best take `source` points to `target`. Never a mirror."""
    weights = np.ones(len(source)) if weights is None else weights
    share = (weights / weights.sum())[:, None]
    source_centre, target_centre = (share * source).sum(0), (share * target).sum(0)
    source, target = source - source_centre, target - target_centre
    left, _, right = np.linalg.svd((share * target).T @ source)
    rotation = left @ np.diag([1.0, 1.0, np.linalg.det(left @ right)]) @ right
    linear = rotation * np.sqrt((share * target**2).sum() / (share * source**2).sum())
    return affine(linear, target_centre - linear @ source_centre)
