"""What a task's predictor is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field

import SimpleITK as sitk

from brainseg.align.anatomy import Anatomy
from brainseg.align.grids import Grid
from brainseg.networks.model import Model
from brainseg.predict.device import Runner
from brainseg.result import Finding


@dataclass(frozen=True)
class Job:
    """`images` are in LPS order and aligned; `grid` is the reference image's, as it was given."""

    images: dict[str, sitk.Image]
    heads: dict[str, Anatomy]
    """Of each image that was registered; `anatomy` is the reference image's."""
    grid: Grid
    anatomy: Anatomy
    model: Model
    run: Runner


@dataclass(frozen=True)
class Prediction:
    """A probability image for each structure, on any part of the reference grid."""

    probabilities: dict[str, sitk.Image]
    findings: list[Finding] = field(default_factory=list)
    by_rule: list[str] = field(default_factory=list)


Predictor = Callable[[Job], Prediction]
