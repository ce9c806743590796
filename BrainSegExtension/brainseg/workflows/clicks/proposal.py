"""What the refiner would add or take away around a click."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg.core import geometry
from brainseg.core.checksums import box_around
from brainseg.core.clicks import Click
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, image_of, resample
from brainseg.tasks.refiner import Refiner


def proposed_change(
    refiner: Refiner, mask: sitk.Image, stroke: Sequence[Click], earlier: Sequence[Click]
) -> sitk.Image | None:
    """Above a half where the structure should change, and only in one part with the clicks.

    The clicks of `stroke` are all of one structure and one kind. It is None if nothing changes.
    """
    key, adds = stroke[0].structure, stroke[0].adds
    points = np.array([click.point for click in stroke])
    centre, change = points.mean(0), None
    for wide in (False, True):
        crop = refiner.crop_at(key, centre, wide)
        drawn = sitk.GetArrayFromImage(resample(mask, crop, pixel_type=sitk.sitkFloat32)) > 0.5
        inside = refiner.probability(key, drawn.astype(np.float32), [*earlier, *stroke], crop)
        wanted = inside if adds else 1 - inside
        part = _part_at(points, (wanted > 0.5) & (drawn != adds), crop)
        if not part.any():
            break
        # The soft edge around the part places the border between the crop's voxels.
        change = image_of(wanted * _grown(part), crop.to_patient)[
            box_around(_grown(_grown(part)))[::-1]
        ]
        if part[1:-1, 1:-1, 1:-1].sum() > 0.995 * part.sum():
            break
        middle = geometry.apply(crop.to_patient, np.argwhere(part).mean(0)[::-1])
        centre = (centre + 2 * middle) / 3
    return change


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
