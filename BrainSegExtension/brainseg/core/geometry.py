"""Points and 4x4 matrices. Coordinates are LPS millimetres, and arrays are (z, y, x)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

Matrix = NDArray[np.floating]
Vector = tuple[float, float, float]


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
