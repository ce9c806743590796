"""Whether an image has the contrast that a model expects."""

import numpy as np
import SimpleITK as sitk

from brainseg import atlas
from brainseg.align.anatomy import Anatomy
from brainseg.align.grids import Grid, resample, values_on
from brainseg.atlas import Region
from brainseg.errors import CannotJudgeError

ENHANCED_VEINS = 1.3
_DARK_FLUID = 0.9


def fluid_brightness(anatomy: Anatomy) -> float:
    """Fluid over brain: well under 1 on T1 and FLAIR, over 1 on T2, about 1 on CT."""
    brain = anatomy.level(Region.CEREBRUM, Region.CEREBELLUM, Region.BRAINSTEM)
    return anatomy.level(Region.CSF, Region.VENTRICLE) / brain if brain > 0 else np.nan


def check_t1_weighted(anatomy: Anatomy) -> None:
    if fluid_brightness(anatomy) > _DARK_FLUID:
        raise CannotJudgeError(
            "The image given as T1 with contrast is not T1-weighted: its fluid is not darker than "
            "the brain. It may be a T2 or a CT."
        )
    if not anatomy.level(Region.BRAINSTEM, Region.CEREBELLUM) > 0:
        raise CannotJudgeError(
            "The field of view misses the brainstem and cerebellum, so it cannot be judged."
        )


def vein_brightness(image: sitk.Image, anatomy: Anatomy) -> float:
    """The transverse and sigmoid sinuses over the hindbrain; NaN when they are out of view."""
    grid = Grid.centred((96, 64, 48), 1.5, anatomy.pose @ atlas.affine(np.eye(3), (0, 40, 5)))
    values = values_on(image, grid)
    veins = sitk.GetArrayFromImage(resample(anatomy.probability(Region.VEIN), grid)) > 0.5
    values = values[veins & ~np.isnan(values)]
    if len(values) < 100:
        return np.nan
    brain = anatomy.level(Region.BRAINSTEM, Region.CEREBELLUM)
    return (float(np.quantile(values, 0.75)) - anatomy.air_level) / brain
