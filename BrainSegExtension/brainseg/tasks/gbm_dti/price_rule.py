"""The p and q regions by the thresholds of Price et al. 2006, against the mirrored opposite side.

Gross tumour has q more than 12% below that side; infiltrated brain has p more than 10% above it.
The thresholds were found for regions, not voxels. So the visible tumour must pass them as a whole,
and its extent is then found with both sides smoothed alike.
"""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import torch

from brainseg.core import geometry
from brainseg.core.checksums import box_around
from brainseg.core.extras import Thresholds
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, Mask, Volume, image_of, resample
from brainseg.core.masks import without_holes
from brainseg.core.morphology import opened, within
from brainseg.core.threads import for_each
from brainseg.networks.tensors import blur

_EDGE_SIGMA_MM, _REGION_SIGMA_MM, _WIDE_SIGMA_MM = 2.0, 5.0, 14.0
_P_REACH_MM, _Q_REACH_MM = 15.0, 10.0
_BAND_MM = 27.0
_THINNEST_MM = 3.0
# Outside the tumour, p this far above normal brain's is a sulcus that the anatomy network missed.
_FLUID_P = 1.6


@dataclass(frozen=True)
class Brain:
    """Arrays on `grid`. `mirror` takes a patient's point to its twin on the other side."""

    grid: Grid
    mirror: Matrix
    tissue: Mask
    ventricles: Mask
    core: Mask
    flair: Mask


@dataclass(frozen=True)
class RuleRegion:
    """`percent` is the smoothed map over the opposite side. It is 0 where nothing was judged."""

    mask: Mask
    from_core: Mask
    """The part of it that did not pass by itself."""
    percent: Volume


def price_regions(
    p: Volume, q: Volume, brain: Brain, thresholds: Thresholds
) -> dict[str, RuleRegion]:
    """Both are empty where there is no tumour. NaN in a map means out of view."""
    regions = {
        key: RuleRegion(np.zeros(p.shape, bool), np.zeros(p.shape, bool), np.zeros_like(p))
        for key in "pq"
    }
    if not brain.flair.any():
        return regions
    # Only the band that holds the tumour and its twin matters. The grid's x runs across the head.
    voxels, margin = np.argwhere(brain.flair), round(_BAND_MM / brain.grid.spacing[0])
    (z, y, _), (last_z, last_y, _) = (voxels.min(0) - margin).clip(0), voxels.max(0) + margin
    band = np.s_[z:last_z, y:last_y]
    grid = Grid(p[band].shape[::-1], brain.grid.to_patient @ geometry.affine(np.eye(3), (0, y, z)))
    masks = (mask[band] for mask in (brain.tissue, brain.ventricles, brain.core, brain.flair))
    for key, part in _regions(
        p[band], q[band], Brain(grid, brain.mirror, *masks), thresholds
    ).items():
        whole = regions[key]
        whole.mask[band], whole.from_core[band], whole.percent[band] = (
            part.mask,
            part.from_core,
            part.percent,
        )
    return regions


def _regions(p: Volume, q: Volume, brain: Brain, thresholds: Thresholds) -> dict[str, RuleRegion]:
    measured = (p > 0) & (q >= 0)
    by_flair = _within(_THINNEST_MM, brain.flair, brain.grid)
    normal = brain.tissue & measured & ~by_flair
    fluid = brain.ventricles | (~brain.flair & (p > _FLUID_P * np.median(p[normal])))
    usable = measured & (brain.core | ((brain.tissue | brain.flair) & ~fluid))
    allowed = usable & _hemispheres_of_tumour(brain)

    def region(values: Volume, change: float, seed: Mask, reach: Mask) -> RuleRegion:
        def differs(own: Volume, opposite: Volume) -> Mask:
            return np.asarray((own / opposite - 1) / change > 1)

        opposite = _opposite_side(values, normal & ~fluid, brain)
        # Wide smoothing spreads a strong change past its edge, so there a closer look must agree.
        own, close = (
            _local_mean(values, usable, sigma, opposite, brain.grid)
            for sigma in (_REGION_SIGMA_MM, _EDGE_SIGMA_MM)
        )
        percent, judged, mask = 100 * own / opposite * usable, seed & usable, np.zeros_like(seed)
        abnormal = differs(own, opposite) & (seed | differs(close, opposite))
        if judged.any() and differs(values[judged].mean(), opposite[judged].mean()):
            # A core that passes counts whole: where it faces cortex, whose q is low anyway, no
            # part of it could pass by itself.
            mask = _grown_from(seed, (abnormal | brain.core) & allowed & reach, allowed, brain.grid)
        return RuleRegion(mask, mask & brain.core & ~abnormal, percent)

    bulk = brain.core if brain.core.any() else brain.flair
    near_bulk = _within(_Q_REACH_MM, bulk, brain.grid) & by_flair
    near_flair = _within(_P_REACH_MM, brain.flair, brain.grid)
    rules = {
        "p": (p, thresholds.p_percent / 100, brain.flair, near_flair),
        "q": (q, -thresholds.q_percent / 100, bulk, near_bulk),
    }
    return for_each(rules, lambda key: region(*rules[key]))


def _within(reach_mm: float, mask: Mask, grid: Grid) -> Mask:
    """The grid's voxels are cubes."""
    return within(mask, reach_mm / grid.spacing[0])


def _local_mean(
    values: Volume, where: Mask, sigma_mm: float, fallback: Volume | float, grid: Grid
) -> Volume:
    pair = torch.from_numpy(np.stack([np.where(where, values, 0), where], dtype=np.float32))
    total, weight = blur(pair, [sigma_mm / mm for mm in grid.spacing]).numpy()
    return np.asarray((total + 0.02 * fallback) / (weight + 0.02), np.float32)


def _opposite_side(values: Volume, normal: Mask, brain: Brain) -> Volume:
    """Where the opposite side is tumour too, the nearest normal brain around it stands in."""
    grid, usual = brain.grid, float(values[normal].mean())
    wide = _local_mean(values, normal, _WIDE_SIGMA_MM, usual, grid)
    reference = image_of(_local_mean(values, normal, _REGION_SIGMA_MM, wide, grid), grid.to_patient)
    twins = Grid(grid.size, brain.mirror @ grid.to_patient)
    return sitk.GetArrayFromImage(resample(reference, twins, outside=usual))


def _hemispheres_of_tumour(brain: Brain) -> Mask:
    """Each hemisphere that holds a real part of the visible tumour."""
    to_patient = brain.grid.to_patient
    across = to_patient[:3, 0] @ ((np.eye(4) - brain.mirror) @ to_patient)[:3]
    z, y, x = np.ix_(*map(np.arange, brain.flair.shape))
    left = across[0] * x + across[1] * y + across[2] * z + across[3] > 0
    share = left[brain.flair].mean()
    return np.asarray(np.where(left, share > 0.1, share < 0.9))


def _grown_from(seed: Mask, abnormal: Mask, allowed: Mask, grid: Grid) -> Mask:
    """The abnormal parts that touch the seed, without thin leaks or enclosed holes."""
    radius = max(1, round(_THINNEST_MM / 2 / max(grid.spacing)))
    box, grown = box_around(abnormal), np.zeros_like(seed)
    solid = sitk.GetImageFromArray(opened(np.pad(abnormal[box], 1), radius).view(np.uint8))
    labels = sitk.GetArrayFromImage(sitk.ConnectedComponent(solid))[1:-1, 1:-1, 1:-1]
    joined = np.isin(labels, labels[seed[box] & (labels > 0)]).astype(np.uint8)
    grown[box] = sitk.GetArrayFromImage(without_holes(sitk.GetImageFromArray(joined)))
    return grown & allowed
