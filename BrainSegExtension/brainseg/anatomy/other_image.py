"""Register the MR to the planning CT, or to another MR."""

import numpy as np
import SimpleITK as sitk

from brainseg.anatomy.alignment import GOOD_SHARPNESS, LEAST_OVERLAP, best_fit
from brainseg.anatomy.head_finder import find_head
from brainseg.anatomy.regions import Anatomy
from brainseg.anatomy.rigid import Fixed, Registration
from brainseg.core.errors import CannotJudgeError
from brainseg.core.geometry import Matrix
from brainseg.core.grids import image_of, in_lps_order, index_to_patient, shrunk_for
from brainseg.io.scan import looks_like_ct
from brainseg.networks.device import Runner

# Hounsfield units, and how bright a T1 shows them: air, fat, fluid, brain, muscle, bone.
_HOUNSFIELD = (-400, -130, -40, 0, 12, 28, 45, 80, 200)
_AS_ON_T1 = (0.0, 1.8, 1.8, 0.3, 0.35, 0.9, 1.15, 0.8, 0.15)


def _as_mr(image: sitk.Image) -> sitk.Image:
    """A CT with roughly a T1's contrast, so that the anatomy network finds the head in it."""
    if not looks_like_ct(image):
        return image
    coarse = sitk.Cast(shrunk_for(image, 2.0), sitk.sitkFloat32)
    values = np.interp(sitk.GetArrayViewFromImage(coarse), _HOUNSFIELD, _AS_ON_T1)
    return image_of(values.astype(np.float32), index_to_patient(coarse))


def register_to(
    other: sitk.Image, title: str, mr: sitk.Image, anatomy: Anatomy, run: Runner
) -> Matrix:
    """From the MR's points to the other image's. Anything short of a clear match is refused."""
    mr, other = in_lps_order(mr), _as_mr(in_lps_order(other))
    by_anatomy = find_head(other, run, title).pose @ np.linalg.inv(anatomy.pose)
    fit, sharpness = best_fit(
        Registration(Fixed(mr, anatomy.intracranial, thorough=True), other), by_anatomy
    )
    if sharpness < GOOD_SHARPNESS:
        # A CT shows little brain, so the skull's edge can drown what tells one head from another.
        deep = Registration(Fixed(mr, anatomy.deep()), other)
        sharpness = deep.sharpness(deep.measure(fit.to_moving))
    if sharpness < GOOD_SHARPNESS or fit.overlap < LEAST_OVERLAP:
        raise CannotJudgeError(
            f"The {title} cannot be registered with confidence. It may show another patient, or "
            "too little of the head."
        )
    return fit.to_moving
