"""Agreement between two masks on one grid. docs/evaluation.md defines each figure."""

import math
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from brainseg.core.grids import Grid, Mask, resample
from brainseg.core.masks import cropped, volume_cm3


@dataclass(frozen=True)
class Metrics:
    dice: float
    hd95_mm: float
    assd_mm: float
    surface_dice: float
    volume_cm3: float
    reference_cm3: float
    volume_error_cm3: float
    volume_error_percent: float
    absolute_volume_error_percent: float
    lesions_found: int
    lesions_missed: int
    false_lesions: int


def dice(first: sitk.Image, second: sitk.Image) -> float:
    """1 when both are empty."""
    total = volume_cm3(first) + volume_cm3(second)
    return 2 * volume_cm3((first != 0) & (second != 0)) / total if total else 1.0


def compare(mask: sitk.Image, reference: sitk.Image, tolerance_mm: float = 1.0) -> Metrics:
    """Two empty masks agree perfectly. From one empty mask, every distance is infinite."""
    volume, true_volume = volume_cm3(mask), volume_cm3(reference)
    if not (volume or true_volume):
        return Metrics(1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0, 0, 0)
    box = Grid.of(cropped((mask != 0) | (reference != 0)))
    drawn, true = (
        np.pad(sitk.GetArrayFromImage(resample(image, box, sitk.sitkNearestNeighbor)) != 0, 1)
        for image in (mask, reference)
    )
    hd95, assd, surface_dice = math.inf, math.inf, 0.0
    if volume and true_volume:
        edges = [part ^ ndimage.binary_erosion(part) for part in (drawn, true)]
        ways = [
            ndimage.distance_transform_edt(~to, sampling=box.spacing[::-1])[start]
            for start, to in (edges, edges[::-1])
        ]
        both = np.concatenate(ways)
        hd95, assd = max(float(np.percentile(way, 95)) for way in ways), float(both.mean())
        surface_dice = float((both <= tolerance_mm + 1e-6).mean())
    error = 100 * (volume / true_volume - 1) if true_volume else math.inf
    (found, missed), (_, false) = _touched(true, drawn), _touched(drawn, true)
    return Metrics(
        float(2 * (drawn & true).sum() / (drawn.sum() + true.sum())),
        *(hd95, assd, surface_dice, volume, true_volume, volume - true_volume, error, abs(error)),
        *(found, missed, false),
    )


def _touched(mask: Mask, by: Mask) -> tuple[int, int]:
    """How many of the mask's connected parts the other overlaps, and how many it does not."""
    parts, count = ndimage.label(mask, np.ones((3, 3, 3)))
    touched = np.count_nonzero(np.unique(parts[by]))
    return int(touched), int(count - touched)
