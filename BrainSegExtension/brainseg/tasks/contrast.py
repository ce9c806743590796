"""Whether an image has the contrast that its name promises. docs/inputs.md gives the limits."""

import numpy as np
import SimpleITK as sitk
import torch
from numpy.typing import NDArray

from brainseg.anatomy import atlas
from brainseg.anatomy.atlas import Region
from brainseg.anatomy.regions import Anatomy
from brainseg.anatomy.weighting import weighting_of
from brainseg.core.errors import CannotJudgeError
from brainseg.core.sequences import title_of
from brainseg.networks.device import Runner
from brainseg.tasks.contrast_agent import grey_over_white, has_bright_veins
from brainseg.tasks.exam import AlignedExam

Values = NDArray[np.float32]
"""A sequence's values deep in the brain, whose median is 1; 0 out of view."""

_GREY_AS_ON_FLAIR = 1.1


def _fluid_range(head: Anatomy) -> tuple[float, float]:
    """The darker and brighter ventricle voxels, over brain. At 3 mm, many are mixed with brain."""
    dark, bright = (
        head.level(Region.VENTRICLE, quantile=q) / head.level(*atlas.BRAIN) for q in (0.15, 0.85)
    )
    return dark, bright


def _looks_like_t2(head: Anatomy) -> bool:
    dark, bright = _fluid_range(head)
    return dark > 0.7 and bright > 1.4


def fluid_fits(name: str, head: Anatomy) -> bool:
    """Whether the ventricles are as bright as that sequence has them."""
    return not (sum(_fluid_range(head)) < 1.9 if name == "t2" else _looks_like_t2(head))


def check_t1_weighted(head: Anatomy) -> None:
    brain = head.level(*atlas.BRAIN)
    if not brain > 0 or _looks_like_t2(head) or head.level(Region.CSF) > 0.9 * brain:
        raise CannotJudgeError(
            "The image given as T1 with contrast is not T1-weighted: its fluid is not darker than "
            "the brain. It may be a T2 or a CT."
        )


def check_t2_weighted(image: sitk.Image, head: Anatomy) -> None:
    brain = head.level(*atlas.BRAIN)
    dark, bright = (head.level(Region.CSF, Region.VENTRICLE, quantile=q) for q in (0.5, 0.9))
    # Where the cisterns are tight, most of what counts as fluid at 3 mm is dark bone.
    if not (bright > 1.15 * brain > 0 and (dark > 0.75 * brain or _rather_t2(image, head))):
        raise CannotJudgeError(
            "The image given as T2 is not T2-weighted: its fluid is not brighter than the brain."
        )


def _rather_t2(image: sitk.Image, head: Anatomy) -> bool:
    odds = weighting_of(image, head, Runner(torch.device("cpu")))
    return odds["t2"] > max(odds["t1"], odds["flair"])


def check_not_flair(exam: AlignedExam) -> None:
    """A FLAIR has dark fluid too, but its grey matter is brighter than its white."""
    head = exam.anatomy
    if grey_over_white(head) > _GREY_AS_ON_FLAIR and not has_bright_veins(exam.images["t1c"], head):
        raise CannotJudgeError(
            "The image given as T1 with contrast looks like a FLAIR: its grey matter is brighter "
            "than its white matter, and no contrast agent shows."
        )


def check_not_swapped(exam: AlignedExam, brain: dict[str, Values]) -> None:
    """Refuse when the contrast agent shows in the T1 or the FLAIR instead of the T1c."""
    others = [name for name in ("t1", "flair") if name in brain]
    if not others or has_bright_veins(exam.images["t1c"], exam.anatomy):
        return
    for name in others:
        head = exam.heads[name]
        if name == "t1":
            looks_swapped = _enhances_more(brain["t1"], brain["t1c"])
        else:
            looks_swapped = (
                grey_over_white(exam.anatomy) > _GREY_AS_ON_FLAIR > grey_over_white(head)
            )
        if looks_swapped or has_bright_veins(exam.images[name], head):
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
        elif not fluid_fits(name, heads[name]):
            resembles = "a T1 or a FLAIR" if name == "t2" else "a T2"
        elif name == "t1" and likeness < 0.05:
            resembles = "a FLAIR"
        elif name == "flair" and likeness > 0.7:
            resembles = "a T1"
        else:
            continue
        mistaken[name] = resembles
    return mistaken
