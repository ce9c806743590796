"""Whether an image has the contrast that its name promises. docs/inputs.md gives the limits."""

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg import atlas
from brainseg.align.anatomy import Anatomy
from brainseg.align.grids import Grid, image_of, values_on
from brainseg.atlas import Region
from brainseg.errors import CannotJudgeError
from brainseg.predict.job import Job
from brainseg.tasks import title_of

Values = NDArray[np.float32]
"""A sequence's values deep in the brain, whose median is 1; 0 out of view."""

_BRAIN = (Region.CEREBRUM, Region.CEREBELLUM, Region.BRAINSTEM)
_BRIGHT_VEIN = 1.25
_ENHANCED_SHARE = 0.012
# On the left: amygdala, insula and medial frontal cortex; and the frontal white matter.
_GREY = [(20, -24, 16), (37, -33, 33), (5, -66, 42)]
_WHITE = [(28, -42, 55), (20, -60, 37), (17, -71, 48)]
_GREY_AS_ON_FLAIR = 1.1


def _fluid_range(head: Anatomy) -> tuple[float, float]:
    """The darker and brighter ventricle voxels, over brain. At 3 mm, many are mixed with brain."""
    dark, bright = (
        head.level(Region.VENTRICLE, quantile=q) / head.level(*_BRAIN) for q in (0.15, 0.85)
    )
    return dark, bright


def _looks_like_t2(head: Anatomy) -> bool:
    dark, bright = _fluid_range(head)
    return dark > 0.7 and bright > 1.4


def bright_vein_share(image: sitk.Image, head: Anatomy) -> float:
    """The volume of sinuses that outshine the brain beside them, over that of the cerebellum."""
    grid = Grid.centred((104, 72, 48), 1.5, head.pose @ atlas.affine(np.eye(3), (0, 40, 0)))
    # Against nearby brain, since surface coils make the back of the head brighter.
    brain = (head.regions[list(_BRAIN)].sum(0) > 0.9).astype(np.float32)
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


def shows_contrast_agent(image: sitk.Image, head: Anatomy) -> bool:
    return bright_vein_share(image, head) >= _ENHANCED_SHARE


def check_t1_weighted(head: Anatomy) -> None:
    brain = head.level(*_BRAIN)
    if not brain > 0 or _looks_like_t2(head) or head.level(Region.CSF) > 0.9 * brain:
        raise CannotJudgeError(
            "The image given as T1 with contrast is not T1-weighted: its fluid is not darker than "
            "the brain. It may be a T2 or a CT."
        )


def check_not_flair(job: Job) -> None:
    """A FLAIR has dark fluid too, but its grey matter is brighter than its white."""
    head = job.anatomy
    points = atlas.apply(np.linalg.inv(head.atlas_to_patient), head.grid.points())
    in_brain = head.regions[Region.CEREBRUM] > 0.5
    points, values = points[in_brain], head.values[in_brain] - head.air_level
    points[:, 0] = np.abs(points[:, 0])
    grey, white = (
        values[np.any([np.square(points - place).sum(1) < 25 for place in places], 0)]
        for places in (_GREY, _WHITE)
    )
    if (
        min(len(grey), len(white)) > 40
        and np.median(grey) > _GREY_AS_ON_FLAIR * np.median(white)
        and not shows_contrast_agent(job.images["t1c"], head)
    ):
        raise CannotJudgeError(
            "The image given as T1 with contrast looks like a FLAIR: its grey matter is brighter "
            "than its white matter, and no contrast agent shows."
        )


def check_not_swapped(job: Job, brain: dict[str, Values]) -> None:
    """Refuse when the contrast agent shows in the T1 or the FLAIR instead of the T1c."""
    others = [name for name in ("t1", "flair") if name in brain]
    if not others or shows_contrast_agent(job.images["t1c"], job.anatomy):
        return
    for name in others:
        if shows_contrast_agent(job.images[name], job.heads[name]) or (
            name == "t1" and _enhances_more(brain["t1"], brain["t1c"])
        ):
            raise CannotJudgeError(
                f"The {title_of(name)} enhances more than the T1 with contrast. The two seem to "
                "be swapped."
            )


def _enhances_more(first: Values, second: Values) -> bool:
    """For stripped brains, which have no sinuses. Blood is bright on both, and is ignored."""
    seen = (first > 0) & (second > 0)
    more, less = (
        ((a > 1.4) & (b < 1.1) & seen).sum() for a, b in ((first, second), (second, first))
    )
    return bool(more > 5 * less + 200)


def mistaken_sequences(heads: dict[str, Anatomy], brain: dict[str, Values]) -> dict[str, str]:
    """The further sequences that look like another one, each with what it looks like."""
    mistaken: dict[str, str] = {}
    for name in (name for name in ("t1", "t2", "flair") if name in brain):
        # Grey and white matter keep their order from T1c to T1, and reverse it on FLAIR.
        tissue = (brain["t1c"] > 0.8) & (brain["t1c"] < 1.25) & (brain[name] > 0)
        likeness = np.corrcoef(brain["t1c"][tissue], brain[name][tissue])[0, 1]
        if likeness > 0.995:
            resembles = "a copy of the T1 with contrast"
        elif name == "t2" and sum(_fluid_range(heads[name])) < 1.9:
            resembles = "a T1 or a FLAIR"
        elif name != "t2" and _looks_like_t2(heads[name]):
            resembles = "a T2"
        elif name == "t1" and likeness < 0.05:
            resembles = "a FLAIR"
        elif name == "flair" and likeness > 0.7:
            resembles = "a T1"
        else:
            continue
        mistaken[name] = resembles
    return mistaken
