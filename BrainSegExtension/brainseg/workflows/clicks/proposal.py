"""What the refiner would add or take away around a click."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg.core import geometry
from brainseg.core.checksums import box_around
from brainseg.core.clicks import Click
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, Mask, image_of, resample
from brainseg.tasks.refiner import Refiner

# The network leans towards the draft. This was chosen on the validation gliomas.
_CHANGED_FROM = 0.38
_WHOLE_SHARE, _DEEPER_MM = 0.8, 5.0


def proposed_change(
    refiner: Refiner, mask: sitk.Image, stroke: Sequence[Click], earlier: Sequence[Click]
) -> sitk.Image | None:
    """Above a half where the structure should change, and only in one part with the clicks.

    The clicks of `stroke` are all of one structure and one kind. It is None if nothing changes.
    """
    key, adds = stroke[0].structure, stroke[0].adds
    points = np.array([click.point for click in stroke])
    crop, change = refiner.crop_at(key, points.mean(0), wide=False), None
    for _ in range(2):
        drawn = _on(crop, mask)
        so_far = drawn if change is None else np.where(_on(crop, change), adds, drawn)
        inside = refiner.probability(key, so_far.astype(np.float32), [*earlier, *stroke], crop)
        needed = _CHANGED_FROM if change is None else 0.5  # it now leans towards the change
        wanted = ((inside if adds else 1 - inside) + 0.5 - needed).clip(0, 1)
        part = _part_at(points, (wanted > 0.5) & (drawn != adds), crop)
        if not part.any():
            break
        if not adds and part.sum() < _WHOLE_SHARE * _part_at(points, drawn, crop).sum():
            wanted *= _within_depth(points, drawn, crop)
            if not (part := _part_at(points, (wanted > 0.5) & drawn, crop)).any():
                break
        # The soft edge around the part places the border between the crop's voxels.
        edge = _grown(part)
        change = image_of(wanted * edge, crop.to_patient)[box_around(_grown(edge))[::-1]]
        is_cut = part[2:-2, 2:-2, 2:-2].sum() < 0.995 * part.sum()
        # A new lesion, or one that the crop cuts, is seen better from its own middle.
        if not (is_cut or (adds and not (drawn & edge).any())):
            break
        middle = geometry.apply(crop.to_patient, np.argwhere(part).mean(0)[::-1])
        crop = refiner.crop_at(key, (points.mean(0) + 3 * middle) / 4, wide=is_cut)
    return change


def _on(crop: Grid, image: sitk.Image) -> Mask:
    return sitk.GetArrayFromImage(resample(image, crop, pixel_type=sitk.sitkFloat32)) > 0.5


def _within_depth(points: Matrix, drawn: Mask, crop: Grid) -> Mask:
    """A click marks the middle of an error, so one near the outline must not hollow a lesion."""
    image = image_of(drawn.astype(np.uint8), crop.to_patient)
    depth = -sitk.GetArrayFromImage(sitk.SignedMaurerDistanceMap(image, False, False, True))
    index = geometry.apply(np.linalg.inv(crop.to_patient), points).round().astype(int)
    clicked = depth[tuple(index.clip(0, np.subtract(crop.size, 1)).T[::-1])].max()
    return np.asarray(depth < 2 * max(clicked, 0) + _DEEPER_MM)


def _part_at(points: Matrix, changed: NDArray[np.bool_], crop: Grid) -> NDArray[np.bool_]:
    """The connected parts of `changed` that lie at the points."""
    labels = sitk.ConnectedComponent(sitk.GetImageFromArray(changed.astype(np.uint8)))
    numbers, found = sitk.GetArrayViewFromImage(labels), set()
    for index in geometry.apply(np.linalg.inv(crop.to_patient), points).round().astype(int):
        around = tuple(slice(max(at - 1, 0), max(at + 2, 0)) for at in index[::-1])
        found |= set(np.unique(numbers[around]).tolist())
    return np.isin(numbers, list(found - {0}))


def _grown(part: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """By one voxel, also diagonally."""
    padded = np.pad(part, 1)
    padded = padded[:-2] | padded[1:-1] | padded[2:]
    padded = padded[:, :-2] | padded[:, 1:-1] | padded[:, 2:]
    return padded[..., :-2] | padded[..., 1:-1] | padded[..., 2:]
