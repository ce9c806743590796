"""Agreement between two masks on one grid. docs/evaluation.md defines each figure."""

import math
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial import KDTree

from brainseg.core.grids import Grid, Mask, resample
from brainseg.core.masks import cropped, volume_cm3
from brainseg.core.polygons import Loop
from brainseg.core.smooth_outlines import smooth_loops

_STEP_MM = 0.25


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
    added_path_mm: float


def dice(first: sitk.Image, second: sitk.Image) -> float:
    """1 when both are empty."""
    total = volume_cm3(first) + volume_cm3(second)
    return 2 * volume_cm3((first != 0) & (second != 0)) / total if total else 1.0


def compare(mask: sitk.Image, reference: sitk.Image, tolerance_mm: float = 1.0) -> Metrics:
    """Two empty masks agree perfectly. From one empty mask, every distance is infinite."""
    volume, true_volume = volume_cm3(mask), volume_cm3(reference)
    if not (volume or true_volume):
        return Metrics(1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0, 0, 0, 0.0)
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
        added_path_mm(drawn, true, box.spacing[:2], tolerance_mm),
    )


def added_path_mm(drawn: Mask, true: Mask, pixel_mm: list[float], tolerance_mm: float) -> float:
    """The length of the reference's contours that lie, in their slice, off the mask's contours."""
    total = 0.0
    for own, wanted in zip(drawn, true, strict=True):
        if wanted.any() and not np.array_equal(own, wanted):
            middles, lengths = _steps_along(wanted, pixel_mm)
            if own.any():
                apart = KDTree(_steps_along(own, pixel_mm)[0]).query(middles)[0]
                lengths = lengths[apart > max(tolerance_mm, _STEP_MM)]
            total += float(lengths.sum())
    return total


def _steps_along(plane: Mask, pixel_mm: list[float]) -> tuple[Loop, Loop]:
    """The middle and the length of each short step along a slice's contours."""
    middles, lengths = [], []
    for loop in smooth_loops(plane, keyholes=False):
        closed = np.vstack([loop, loop[:1]]) * pixel_mm
        along = np.r_[0, np.linalg.norm(np.diff(closed, axis=0), axis=1).cumsum()]
        count = math.ceil(along[-1] / _STEP_MM)
        places = (np.arange(count) + 0.5) * along[-1] / count
        middles.append(np.column_stack([np.interp(places, along, axis) for axis in closed.T]))
        lengths.append(np.full(count, along[-1] / count))
    return np.concatenate(middles), np.concatenate(lengths)


def _touched(mask: Mask, by: Mask) -> tuple[int, int]:
    """How many of the mask's connected parts the other overlaps, and how many it does not."""
    parts, count = ndimage.label(mask, np.ones((3, 3, 3)))
    touched = np.count_nonzero(np.unique(parts[by]))
    return int(touched), int(count - touched)
