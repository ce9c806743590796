"""The regular grid that holds parallel slices, also where their spacing changes or they are tilted.

Such slices keep their true positions. They are resampled onto a grid that is parallel to them and
fine enough to have a plane at each, and contours are written on the slices themselves.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg.core import geometry, limits
from brainseg.core.errors import BrainSegError
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid

# Scanners round positions; a slice further than this from its place in an even stack is not in one.
_POSITION_TOLERANCE_MM = 0.1
_PLANE_TOLERANCE_MM, _FINEST_STEP_MM, _WIDEST_GAP_MM = 0.3, 0.5, 10.5
_LONE_GAP_RATIO = 1.4


@dataclass(frozen=True)
class Stack:
    grid: Grid
    indices: Matrix
    """Where each slice's first pixel lies on the grid, as (x, y, z)."""
    is_regular: bool

    @property
    def planes(self) -> list[int]:
        """For each slice, the grid's nearest plane."""
        return list(self.indices[:, 2].round().astype(int).tolist())

    @property
    def nearest_slices(self) -> NDArray[np.intp]:
        """For each plane of the grid."""
        between = (self.indices[1:, 2] + self.indices[:-1, 2]) / 2
        return np.searchsorted(between, np.arange(self.grid.size[2]))

    def resampled(self, slices: NDArray[Any]) -> NDArray[Any]:
        if self.is_regular:
            return slices
        columns, rows, count = self.grid.size
        shifted = np.empty((len(slices), rows, columns), np.float32)
        air, onto = float(slices.min()), sitk.Image([columns, rows], sitk.sitkFloat32)
        for plane, values, (x, y, _) in zip(shifted, slices, self.indices, strict=True):
            image = sitk.GetImageFromArray(values.astype(np.float32))
            image.SetOrigin((x, y))
            plane[:] = sitk.GetArrayFromImage(sitk.Resample(image, onto, defaultPixelValue=air))
        volume = np.empty((count, rows, columns), np.float32)
        places = np.interp(np.arange(count), self.indices[:, 2], np.arange(len(slices)))
        for plane, place in zip(volume, places.tolist(), strict=True):
            below, share = int(place), place % 1
            plane[:] = shifted[below] * (1 - share) + shifted[below + (share > 0)] * share
        return volume


def stack_of(positions: Matrix, axes: Matrix, size: tuple[int, int], name: str) -> Stack:
    """`positions` rise along the normal. `axes` are a column's step, a row's, and the normal."""
    limits.check_size((*size, len(positions)), name)
    indices = (positions - positions[0]) @ np.linalg.inv(axes).T
    heights, gaps = indices[:, 2].copy(), np.diff(indices[:, 2])
    if gaps.min() < 0.01:
        raise BrainSegError(
            f"{name} has more than one image at {positions[gaps.argmin()] @ axes[:, 2]:.1f} mm, "
            "and nothing tells its volumes apart. Export one volume."
        )
    count = len(heights)
    is_even = np.abs(heights - np.linspace(0, heights[-1], count)).max() <= _POSITION_TOLERANCE_MM
    if not is_even:
        _check_no_gap(positions @ axes[:, 2], name)
        count = _plane_count(heights)
    is_upright = np.linalg.norm(indices[:, :2] @ axes[:, :2].T, axis=1).max() <= 0.2
    indices *= (not is_upright, not is_upright, (count - 1) / heights[-1])
    first = np.floor(indices.min(0))
    columns, rows, _ = np.ceil(indices.max(0) - first).astype(int).tolist()
    to_patient = geometry.affine(axes * (1, 1, heights[-1] / (count - 1)), positions[0])
    grid = Grid(
        (size[0] + columns, size[1] + rows, count), to_patient @ geometry.affine(np.eye(3), first)
    )
    limits.check_size(grid.size, name)
    return Stack(grid, indices - first, bool(is_even and is_upright))


def _check_no_gap(heights: Matrix, name: str) -> None:
    """A scanner changes its spacing for a run of slices. A gap that stands alone is a lost file."""
    gaps = np.diff(heights)
    run = min(3, len(gaps))
    least = np.lib.stride_tricks.sliding_window_view(gaps, run).min(1)
    usual = np.array([least[max(0, at - run + 1) : at + 1].max() for at in range(len(gaps))])
    lost = (gaps > _LONE_GAP_RATIO * usual) | (gaps > _WIDEST_GAP_MM)
    if lost.any():
        at = int((gaps * lost).argmax())
        raise BrainSegError(
            f"{name} has a gap of {gaps[at]:.2f} mm between its slices at {heights[at]:.1f} and "
            f"{heights[at + 1]:.1f} mm, which could hide a lesion. A file is missing or damaged."
        )


def _plane_count(heights: Matrix) -> int:
    """The fewest evenly spaced planes of which one lies near each slice."""
    count = max(len(heights), round(heights[-1] / max(np.diff(heights).min(), _FINEST_STEP_MM)) + 1)
    while True:
        step = heights[-1] / (count - 1)
        if np.abs(heights - step * np.round(heights / step)).max() <= _PLANE_TOLERANCE_MM:
            return count
        count += 1
