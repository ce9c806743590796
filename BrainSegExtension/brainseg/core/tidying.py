"""Pinholes and specks are taken out of what a model or a margin drew, never of a user's mask."""

from collections.abc import Mapping, Sequence

import numpy as np
import SimpleITK as sitk

from brainseg.core.grids import Grid, Mask, image_of
from brainseg.core.masks import cropped, pasted, volume_cm3
from brainseg.core.threads import for_each

_PINHOLE_MM2 = 12.0
_FEWEST_VOXELS = 4


def _parts(mask: Mask, diagonals_join: bool) -> tuple[np.ndarray, np.ndarray]:
    """The numbered connected parts, and each number's size. That of the background is 0."""
    image = sitk.GetImageFromArray(np.ascontiguousarray(mask).view(np.uint8))
    labels = sitk.GetArrayFromImage(sitk.ConnectedComponent(image, diagonals_join))
    # Nearly all voxels have the first two numbers, and counting them one by one is slow.
    sizes = np.bincount(labels[labels > 1].astype(np.intp), minlength=2)
    sizes[1] = np.count_nonzero(labels == 1)
    return labels, sizes


def _where(labels: np.ndarray, wanted: Mask) -> Mask:
    """`wanted` has an entry for each number."""
    found, others = (labels == 1) & wanted[1], labels > 1
    found[others] = wanted[labels[others]]
    return np.asarray(found)


def _pinholes(inside: Mask, axis: int, largest_pixels: float) -> Mask:
    """In each plane across `axis`. Laid end to end, all planes are labelled in one call."""
    planes = np.pad(np.moveaxis(~inside, axis, 0), ((0, 0), (1, 1), (1, 1)), constant_values=True)
    labels, sizes = _parts(planes.reshape(-1, planes.shape[2]), False)
    small = sizes <= largest_pixels
    small[labels[0, 0]] = False
    holes = _where(labels, small).reshape(planes.shape)
    return np.moveaxis(holes[:, 1:-1, 1:-1], 0, axis)


def without_pinholes(
    mask: sitk.Image, largest_mm2: float = _PINHOLE_MM2, axes: Sequence[int] = (0,)
) -> sitk.Image:
    """Fills the small holes of each plane across these axes of the (z, y, x) array."""
    box, spacing = cropped(mask), np.array(mask.GetSpacing()[::-1])
    inside = sitk.GetArrayFromImage(box) != 0
    unchecked = list(axes)
    while unchecked:
        axis = unchecked.pop(0)
        holes = _pinholes(inside, axis, max(1, largest_mm2 * spacing[axis] / spacing.prod()))
        if holes.any():  # filling a hole in one plane can close one in another
            inside |= holes
            unchecked += [other for other in axes if other not in (axis, *unchecked)]
    return pasted(image_of(inside.view(np.uint8), Grid.of(box).to_patient), Grid.of(mask))


def without_islands(mask: sitk.Image, largest_mm2: float) -> sitk.Image:
    """Where a surface grazes a slice, it leaves crumbs that are joined only to the next slice."""
    box = cropped(mask)
    padded = np.pad(sitk.GetArrayViewFromImage(box) != 0, 1)
    islands = _pinholes(~padded, 0, largest_mm2 / np.prod(mask.GetSpacing()[:2]))
    kept = np.ascontiguousarray((padded & ~islands)[1:-1, 1:-1, 1:-1]).view(np.uint8)
    return pasted(image_of(kept, Grid.of(box).to_patient), Grid.of(mask))


def without_specks(mask: sitk.Image, smallest_cm3: float) -> sitk.Image:
    box = cropped(mask)
    labels, sizes = _parts(sitk.GetArrayViewFromImage(box) != 0, True)
    kept = _where(
        labels, sizes >= max(_FEWEST_VOXELS, 1000 * smallest_cm3 / np.prod(mask.GetSpacing()))
    )
    return pasted(image_of(kept.view(np.uint8), Grid.of(box).to_patient), Grid.of(mask))


def tidied(
    masks: Mapping[str, sitk.Image], smallest_cm3: float, hollow: str | None, solid: Sequence[str]
) -> dict[str, sitk.Image]:
    """Masks that lay within each other still do, and `hollow` overlaps none of the `solid` ones."""

    def tidy(mask: sitk.Image) -> sitk.Image:
        if not volume_cm3(mask):
            return mask
        return without_pinholes(without_specks(mask, smallest_cm3), axes=(0, 1, 2))

    if hollow is None or hollow not in masks:
        return for_each(masks, lambda key: tidy(masks[key]))
    cavity = tidy(masks[hollow])
    overlaps = volume_cm3(cavity) > 0
    done = for_each(
        masks.keys() - {hollow},
        lambda key: tidy(masks[key] > cavity if overlaps and key in solid else masks[key]),
    )
    for key in done.keys() & set(solid) if overlaps else ():
        cavity = cavity > done[key]
    done[hollow] = without_specks(cavity, smallest_cm3)
    return {key: done[key] for key in masks}
