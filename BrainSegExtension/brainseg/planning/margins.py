"""Exact distances from a mask, whatever the shape of its voxels."""

import numpy as np
import SimpleITK as sitk

from brainseg.core import geometry
from brainseg.core.grids import Grid, Volume, image_of, resample
from brainseg.core.masks import cropped, pasted

# Radiosurgery's small targets and margins get the finer step.
_STEP_MM, _FINE_STEP_MM, _SMALL_MM = 1.0, 0.5, 45.0
_FAR_MM = 1000.0


def distance_from(mask: sitk.Image, reach_mm: float) -> sitk.Image:
    """Millimetres to the nearest of a mask's voxels, each taken as a solid box, as its contour is.

    The result lies on a fine grid of its own, and is true up to `reach_mm`.
    """
    box = cropped(mask)
    grid = Grid.of(box)
    is_small = max(np.multiply(grid.size, grid.spacing)) + reach_mm < _SMALL_MM
    step = _FINE_STEP_MM if is_small else _STEP_MM
    reach = reach_mm + 3 * _STEP_MM
    squared = np.where(sitk.GetArrayViewFromImage(box), np.float32(0), np.float32(_FAR_MM**2))
    starts = []
    for spacing in grid.spacing:  # x, y, z: each pass brings the last axis to the front
        squared, start = _spread(np.moveaxis(squared, -1, 0), spacing, reach, step)
        starts.append(start)
    axes = geometry.affine(grid.to_patient[:3, :3] / grid.spacing, grid.to_patient[:3, 3])
    return image_of(np.sqrt(squared), axes @ geometry.affine(np.eye(3) * step, np.array(starts)))


def _spread(squared: Volume, spacing: float, reach: float, step: float) -> tuple[Volume, float]:
    """Along the first axis, the least of each plane's value plus the squared way to it."""
    places = np.arange(-spacing / 2 - reach, (len(squared) - 0.5) * spacing + reach, step)
    least = np.full((len(places), *squared.shape[1:]), _FAR_MM**2, np.float32)
    for index, plane in enumerate(np.ascontiguousarray(squared)):
        way = (np.abs(places - index * spacing) - spacing / 2).clip(0).astype(np.float32)
        first, last = np.flatnonzero(way <= reach)[[0, -1]]
        near = slice(first, last + 1)
        np.minimum(least[near], plane + way[near, None, None] ** 2, out=least[near])
    return least, float(places[0])


def within(
    distance: sitk.Image, margin_mm: float, grid: Grid, allowed: sitk.Image | None = None
) -> sitk.Image:
    """The voxels of `grid` that lie within the margin, and where `allowed` is above a half."""
    part = grid.around(Grid.of(distance).corners)
    near = resample(distance, part, outside=_FAR_MM) <= margin_mm
    return pasted(near if allowed is None else near & (resample(allowed, part) > 0.5), grid)


def grown(mask: sitk.Image, margin_mm: float) -> sitk.Image:
    """A purely geometric margin, on the mask's own grid."""
    if not margin_mm:
        return mask
    return within(distance_from(mask, margin_mm), margin_mm, Grid.of(mask)) | mask
