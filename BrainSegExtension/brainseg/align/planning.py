"""Register the MR to the planning CT, or to another MR."""

import numpy as np
import SimpleITK as sitk

from brainseg.align.anatomy import Anatomy
from brainseg.align.grids import image_of, in_lps_order, index_to_patient, shrunk_for
from brainseg.align.head import find_head
from brainseg.align.sequences import align
from brainseg.atlas import Matrix
from brainseg.errors import CannotJudgeError
from brainseg.networks.model import Model
from brainseg.predict.device import Runner
from brainseg.read.scan import looks_like_ct
from brainseg.result import Finding

# Hounsfield units, and how bright a T1 shows them: air, fat, fluid, brain, muscle, bone.
_HOUNSFIELD = (-400, -130, -40, 0, 12, 28, 45, 80, 200)
_AS_ON_T1 = (0.0, 1.8, 1.8, 0.3, 0.35, 1.0, 1.0, 0.8, 0.15)


def _as_mr(image: sitk.Image) -> sitk.Image:
    """A CT with a T1's contrast, so that the head is found in it and its brain has structure."""
    if not looks_like_ct(image):
        return image
    coarse = sitk.Cast(shrunk_for(image, 2.0), sitk.sitkFloat32)
    values = np.interp(sitk.GetArrayViewFromImage(coarse), _HOUNSFIELD, _AS_ON_T1)
    return image_of(values.astype(np.float32), index_to_patient(coarse))


def register_to(
    other: sitk.Image, title: str, mr: sitk.Image, anatomy: Anatomy, model: Model, run: Runner
) -> tuple[Matrix, list[Finding]]:
    """From the MR's points to the other image's. Anything short of a clear match is refused."""
    other = _as_mr(in_lps_order(other))
    by_anatomy = find_head(other, model, run, title).pose @ np.linalg.inv(anatomy.pose)
    doubtful = CannotJudgeError(
        f"The {title} cannot be registered with confidence. It may show another patient, or too "
        "little of the head."
    )
    try:
        motion, findings = align(mr, other, anatomy.intracranial, by_anatomy, title, exact=True)
    except CannotJudgeError as error:
        raise doubtful from error
    if any(finding.code == "weak_registration" for finding in findings):
        raise doubtful
    return motion, findings
