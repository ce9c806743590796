"""Cubic interpolation at the speed of linear: refine by matrix products, and then sample."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from brainseg.networks.tensors import sample


def cubic_spline(distance: np.ndarray) -> np.ndarray:
    """The cubic B-spline, at distances in knots."""
    away = np.abs(distance)
    return np.asarray((np.clip(2 - away, 0, None) ** 3 - 4 * np.clip(1 - away, 0, None) ** 3) / 6)


@cache
def _refinement(size: int) -> Tensor:
    """From `size` values to their interpolating spline at every half step."""
    weights = cubic_spline(np.arange(2 * size - 1)[:, None] / 2 - np.arange(size))
    weights /= weights.sum(1, keepdims=True)
    matrix = np.linalg.solve(weights[::2].T, weights.T)
    # Linear sampling of the result smooths it a little, which this takes back beforehand.
    matrix[:, 1:-1] -= np.diff(matrix, 2) / 12
    return torch.from_numpy(matrix * (np.abs(matrix) > 1e-6)).float()


def sample_cubic(volume: Tensor, indices: Tensor) -> Tensor:
    """A (z, y, x) volume at (3, ...) continuous (x, y, z) indices. Its edge goes on outward."""
    depth, height, width = volume.shape
    fine = (_refinement(depth).T @ volume.reshape(depth, -1)).view(-1, height, width)
    fine = (_refinement(height).T @ fine) @ _refinement(width)
    points = 2 * indices.reshape(3, -1, 1, 1)
    return sample(fine, points, outside="border").view(indices.shape[1:])
