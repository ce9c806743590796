"""A closer look at the cavity: the refiner redraws it, given the draft and a click in its depth."""

import numpy as np
import SimpleITK as sitk

from brainseg.core import geometry
from brainseg.core.clicks import Click
from brainseg.core.findings import Point
from brainseg.core.grids import Grid, Mask, Volume, image_of, resample
from brainseg.tasks.refiner import Refiner

# The draft keeps a vote, so that the outline is called uncertain where the two networks disagree.
_DRAFT_SHARE = 0.25
# At even odds, cavities come out too small. This evens their volumes on the validation exams.
_ODDS = 1.5
# The longest cavities that the refiner's usual and wide crops show with their surroundings.
_USUAL_UP_TO_MM, _WIDE_UP_TO_MM = 44, 76


def redrawn(draft: Volume, grid: Grid, deepest: Point, refiner: Refiner) -> Volume:
    """`draft` is the probability of one cavity on `grid`, whose axes are the head's own."""
    voxels = np.argwhere(draft > 0.5)[:, ::-1]
    if (length_mm := (np.ptp(voxels, axis=0) * grid.spacing).max()) > _WIDE_UP_TO_MM:
        return draft
    middle = geometry.apply(grid.to_patient, (voxels.min(0) + voxels.max(0)) / 2)
    crop = refiner.crop_at("cavity", middle, wide=length_mm > _USUAL_UP_TO_MM)
    drawn = sitk.GetArrayFromImage(resample(image_of(draft, grid.to_patient), crop)) > 0.5
    fine = refiner.probability("cavity", drawn.astype(np.float32), [Click("cavity", deepest)], crop)
    on_grid = sitk.GetArrayFromImage(resample(image_of(fine, crop.to_patient), grid))
    blended = _DRAFT_SHARE * draft + (1 - _DRAFT_SHARE) * _joined_to(draft > 0.5, on_grid)
    blended *= _ODDS / (1 + (_ODDS - 1) * blended)
    # The refiner moves an outline. It does not get to withdraw the cavity.
    return blended if 2 * (blended > 0.5).sum() > len(voxels) else draft


def _joined_to(cavity: Mask, probability: Volume) -> Volume:
    """Without any other hollow that the crop shows."""
    labels = sitk.ConnectedComponent(sitk.GetImageFromArray((probability > 0.2).astype(np.uint8)))
    numbers = sitk.GetArrayViewFromImage(labels)
    return np.where(np.isin(numbers, [0, *np.unique(numbers[cavity])]), probability, 0)
