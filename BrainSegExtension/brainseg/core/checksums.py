"""A mask's checksum. It needs only NumPy, so Slicer can ask for one at every edit."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brainseg.core import geometry
from brainseg.core.geometry import Matrix

EMPTY = "empty"
_OFF_LATTICE_VOXELS = 0.02


def box_around(mask: NDArray[Any]) -> tuple[slice, ...]:
    """The least (z, y, x) box that holds a mask. That of an empty one is its first voxel."""
    planes = np.flatnonzero(mask.any((1, 2)))
    if not len(planes):
        return (slice(0, 1),) * 3
    outline = np.asarray(mask[planes[0] : planes[-1] + 1].any(0))
    spans = (planes, np.flatnonzero(outline.any(1)), np.flatnonzero(outline.any(0)))
    return tuple(slice(int(span[0]), int(span[-1]) + 1) for span in spans)


def index_change(shape: Sequence[int], to_patient: Matrix, lattice: Matrix) -> Matrix | None:
    """The whole-number matrix from an array's indices to a lattice's, if its voxels lie on it."""
    exact = np.linalg.inv(lattice) @ to_patient
    change = exact.round()
    drift = np.abs(exact - change)[:3] @ (*shape[::-1], 1)
    only_reorders = np.array_equal(change[:3, :3] @ change[:3, :3].T, np.eye(3))
    return change if only_reorders and drift.max() < _OFF_LATTICE_VOXELS else None


def mask_checksum(mask: NDArray[Any], to_patient: Matrix, lattice: Matrix) -> str:
    """The same for the same voxels of `lattice`, however they are cropped or their axes ordered.

    A shift changes it, and so does resampling.
    """
    box = box_around(mask)
    inside = mask[box] != 0
    if not inside.any():
        return EMPTY
    corner = geometry.affine(np.eye(3), np.array([span.start for span in box[::-1]]))
    change = index_change(inside.shape, to_patient @ corner, lattice)
    if change is None:
        place = (np.linalg.inv(lattice) @ to_patient @ corner).round(2) + 0.0
    else:
        last = np.subtract(inside.shape[::-1], 1)
        place = geometry.apply(change, [0 * last, last]).min(0).astype(np.int64)
        source_axes = np.abs(change[:3, :3]).argmax(1)
        reversed_axes = np.flatnonzero(change[:3, :3].sum(1) < 0)
        inside = np.flip(inside.T.transpose(source_axes), tuple(reversed_axes)).T
    described = repr((place.tolist(), inside.shape)).encode()
    return hashlib.sha256(described + np.packbits(inside).tobytes()).hexdigest()[:20]
