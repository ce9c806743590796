"""Whether a T1 was taken with contrast agent, from the structures that always take it up."""

from weakref import WeakKeyDictionary

import numpy as np
import SimpleITK as sitk

from brainseg.anatomy import atlas
from brainseg.anatomy.atlas import Region
from brainseg.anatomy.regions import Anatomy
from brainseg.core import geometry
from brainseg.core.geometry import Vector
from brainseg.core.grids import Grid, image_of, values_on

_BRIGHT_VEIN = 1.25
_ENHANCED_SHARE = 0.012
# On the left: amygdala, insula and medial frontal cortex; and the frontal white matter.
_GREY = [(20, -24, 16), (37, -33, 33), (5, -66, 42)]
_WHITE = [(28, -42, 55), (20, -60, 37), (17, -71, 48)]

# A logistic model of `signs_of_agent`, fitted by scripts/fit_contrast_agent.py.
_WEIGHTS, _BIAS = (12.1, 17.74, 1.58, 4.83), 6.96
# A FLAIR is bright beside its ventricles without any agent, so what may be one needs more.
_GREY_UNLIKE_T1, _LEAST_LOG_ODDS_LIKE_FLAIR = 1.02, 5.0
_LEAST_LOG_ODDS = 1.0  # to contour a plain T1 is worse than to ask the user

_vein_shares: WeakKeyDictionary[Anatomy, float] = WeakKeyDictionary()


def bright_vein_share(image: sitk.Image, head: Anatomy) -> float:
    """The volume of sinuses that outshine the brain beside them, over that of the cerebellum.

    `head` is as `image` shows it. Several checks ask for this, so it is kept with the head.
    """
    if head not in _vein_shares:
        _vein_shares[head] = _measured_vein_share(image, head)
    return _vein_shares[head]


def _measured_vein_share(image: sitk.Image, head: Anatomy) -> float:
    grid = Grid.centred((104, 72, 48), 1.5, head.pose @ geometry.affine(np.eye(3), (0, 40, 0)))
    # Against nearby brain, since surface coils make the back of the head brighter.
    brain = (head.regions[list(atlas.BRAIN)].sum(0) > 0.9).astype(np.float32)
    total, weight = (
        values_on(sitk.SmoothingRecursiveGaussian(image_of(values, head.grid.to_patient), 8), grid)
        for values in (np.nan_to_num(head.values - head.air_level) * brain, brain)
    )
    bright = (values_on(image, grid) - head.air_level) * weight > _BRIGHT_VEIN * total
    veins, cerebellum = (
        values_on(head.probability(region), grid) > 0.5
        for region in (Region.VEIN, Region.CEREBELLUM)
    )
    return float((veins & bright).sum() / max(cerebellum.sum(), 10_000))


def has_bright_veins(image: sitk.Image, head: Anatomy) -> bool:
    return bright_vein_share(image, head) >= _ENHANCED_SHARE


def grey_over_white(head: Anatomy) -> float:
    """Below 1 on a T1, and above it on a FLAIR. It is NaN where too little cerebrum shows."""
    in_brain = head.regions[Region.CEREBRUM] > 0.5
    to_standard = np.linalg.inv(head.atlas_to_patient) @ head.grid.to_patient
    points = geometry.apply(to_standard, np.argwhere(in_brain)[:, ::-1])
    values = head.values[in_brain] - head.air_level
    points[:, 0] = np.abs(points[:, 0])
    grey, white = (
        values[np.any([np.square(points - place).sum(1) < 25 for place in places], 0)]
        for places in (_GREY, _WHITE)
    )
    return float(np.median(grey) / np.median(white)) if min(len(grey), len(white)) > 40 else np.nan


def _box(head: Anatomy, centre: Vector, size_mm: tuple[int, int, int]) -> Grid:
    at = geometry.apply(head.atlas_to_patient, centre)
    return Grid.centred(size_mm, 1.0, geometry.affine(head.pose[:3, :3], at))


def signs_of_agent(image: sitk.Image, head: Anatomy) -> list[float] | None:
    """How the deep veins and choroid plexus, the sinuses and the sella stand out from the brain.

    It is None for a slab that misses the ventricles.
    """
    deep = _box(head, (0, 8, 30), (76, 56, 40))
    values = values_on(image, deep) - head.air_level
    brain = values_on(head.probability(*atlas.BRAIN), deep)
    seen = ~np.isnan(values + brain)
    beside_fluid, tissue = values[seen & (brain < 0.75)], values[seen & (brain > 0.9)]
    if seen.mean() < 0.7 or min(len(beside_fluid), len(tissue)) < 1000:
        return None
    white, brightest = np.quantile(tissue, (0.75, 0.97))
    vessels = np.quantile(beside_fluid, (0.99, 0.995)).clip(0.5 * white)
    sella = np.nan_to_num(values_on(image, _box(head, (0, -28, 2), (36, 20, 20))) - head.air_level)
    signs = (
        min(vessels[0] / brightest, 1.3),
        min(vessels[1] / white, 1.5),
        bright_vein_share(image, head) + 0.001,
        np.clip(np.quantile(sella, 0.7) / white, 0.7, 1.3),  # a stripped brain has none
    )
    return [float(np.log(sign)) for sign in signs]


def shows_contrast_agent(image: sitk.Image, head: Anatomy) -> bool:
    if (signs := signs_of_agent(image, head)) is None:
        return has_bright_veins(image, head)
    may_be_flair = grey_over_white(head) > _GREY_UNLIKE_T1
    least = _LEAST_LOG_ODDS_LIKE_FLAIR if may_be_flair else _LEAST_LOG_ODDS
    return float(np.dot(signs, _WEIGHTS)) + _BIAS > least
