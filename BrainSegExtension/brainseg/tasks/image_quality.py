"""Faults of an image that can mislead a network: motion, ghosts, and values that have wrapped."""

import numpy as np
import SimpleITK as sitk

from brainseg.anatomy import atlas
from brainseg.anatomy.regions import Anatomy
from brainseg.core import geometry
from brainseg.core.findings import Finding
from brainseg.core.grids import Grid, resample
from brainseg.core.sequences import title_of

_SKULL_BASE_MM = np.array([(-50, -35, -20), (50, 30, 20)])
_HEAD_CENTRE, _HEAD_RADII_MM = (0, -8, 32), (98, 120, 102)
_WRAPPED_SHARE = 0.001
_MOST_UNEVEN = 0.035


def quality_findings(image: sitk.Image, head: Anatomy, name: str) -> list[Finding]:
    fault = None
    if wrapped_share(image, head) > _WRAPPED_SHARE:
        fault = "has bright parts that were stored as dark, as when numbers overflow"
    elif air_signal(head) > _MOST_UNEVEN:
        fault = "shows signal in the air around the head, as from motion or ghosting"
    if not fault:
        return []
    message = (
        f"The {title_of(name)} {fault}. A tumour can be missed, or drawn too large or falsely."
    )
    return [Finding("image_quality", message)]


def wrapped_share(image: sitk.Image, head: Anatomy) -> float:
    """Of neighbouring voxels at the skull base, those that leap across most of the range."""
    low, high = _SKULL_BASE_MM
    corners = geometry.apply(
        head.atlas_to_patient, low + np.indices((2, 2, 2)).reshape(3, -1).T * (high - low)
    )
    part = resample(
        image, Grid.of(image).around(corners), sitk.sitkNearestNeighbor, 0, sitk.sitkFloat32
    )
    values = sitk.GetArrayViewFromImage(part)
    finest = 2 - int(np.argmin(image.GetSpacing()))
    return float((np.abs(np.diff(values, axis=finest)) > 0.8 * np.ptp(values)).mean())


def air_signal(head: Anatomy) -> float:
    """How uneven the air beside the vault is, over the brain's brightness. Noise alone is even."""
    places = geometry.apply(np.linalg.inv(head.atlas_to_patient), head.grid.points())
    beyond = np.linalg.norm((places - _HEAD_CENTRE) / _HEAD_RADII_MM, axis=-1) > 1
    air = head.values[beyond & (places[..., 2] > 20) & (places[..., 1] > -70)]
    seen = air[~np.isnan(air)]
    air = seen[seen > np.nanmin(head.values)]  # what was padded or masked out has one value
    if len(air) < max(500, len(seen) / 2):
        return 0.0
    return float(np.ptp(np.quantile(air, (0.2, 0.8)))) / head.level(*atlas.BRAIN)
