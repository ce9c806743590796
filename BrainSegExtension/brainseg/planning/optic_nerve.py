"""An optic nerve runs unbroken from globe to chiasm, also where the image hides a stretch."""

import numpy as np

from brainseg.core.grids import Volume

_THINNEST_RADIUS_VOXELS = 1.8
_LEAST_SHARE_SEEN = 0.65
_LONGEST_GAP_VOXELS = 10
_STRAY_VOXELS = 4.5


def followed_nerve(nerve: Volume, eye: Volume, chiasm: Volume) -> Volume:
    """All are probabilities on cubic voxels, with y running backwards. It is 0 if it is lost."""
    lost = np.zeros_like(nerve)
    globe, crossing = np.argwhere(eye > 0.5), np.argwhere(chiasm > 0.5)
    planes = np.flatnonzero(nerve.max((0, 2)) > 0.4)
    if not (len(globe) and len(crossing) and len(planes) > 10):
        return lost
    centres = np.array([_centre_in(nerve, plane) for plane in planes.tolist()])
    course = np.polynomial.polynomial.polyfit(planes, centres, 3)
    fitted = np.polynomial.polynomial.polyval(planes, course).T
    centres = centres[np.linalg.norm(centres - fitted, axis=1) < _STRAY_VOXELS]
    if len(centres) < 10:
        return lost
    start, end = (
        organ[np.linalg.norm(organ - tip, axis=1).argsort()[:20]].mean(0)
        for organ, tip in ((globe, centres[0]), (crossing, centres[-1]))
    )
    line = np.vstack([start, centres[(centres[:, 1] > start[1]) & (centres[:, 1] < end[1])], end])
    gaps = np.linalg.norm(np.diff(line, axis=0), axis=1)
    if len(line) < _LEAST_SHARE_SEEN * (end[1] - start[1]) or gaps.max() > _LONGEST_GAP_VOXELS:
        return lost
    along = np.r_[0, gaps.cumsum()]
    line = np.column_stack(
        [np.interp(np.arange(0, along[-1], 0.7), along, axis) for axis in line.T]
    )
    low, high = (line.min(0) - 5).clip(0).astype(int), (line.max(0) + 6).astype(int)
    box = tuple(map(slice, low, high))
    voxels = np.moveaxis(np.indices(nerve[box].shape), 0, -1) + low
    squared = np.full(nerve[box].shape, np.inf)
    for point in line:
        squared = np.minimum(squared, np.square(voxels - point).sum(-1))
    distance = np.sqrt(squared)
    tube = (_THINNEST_RADIUS_VOXELS - distance + 0.5).clip(0, 1)
    lost[box] = np.maximum(nerve[box] * (distance < _STRAY_VOXELS), tube)
    return lost


def _centre_in(nerve: Volume, plane: int) -> tuple[float, float, float]:
    """(z, y, x) of the nerve around its likeliest voxel in one coronal plane."""
    values = nerve[:, plane]
    z, x = np.indices(values.shape)
    top, side = np.unravel_index(values.argmax(), values.shape)
    weights = values * (np.hypot(z - top, x - side) < _STRAY_VOXELS)
    return float(np.average(z, weights=weights)), plane, float(np.average(x, weights=weights))
