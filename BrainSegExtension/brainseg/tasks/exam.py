"""What a task is given, what its network sees, and what it gives back."""

from dataclasses import dataclass, field

import numpy as np
import SimpleITK as sitk

from brainseg.anatomy.regions import Anatomy
from brainseg.core.extras import Thresholds
from brainseg.core.findings import Finding
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, Volume
from brainseg.networks.card import ModelCard


@dataclass(frozen=True)
class AlignedExam:
    """`images` are aligned, and all but maps in LPS order. `grid` is the reference image's own."""

    images: dict[str, sitk.Image]
    heads: dict[str, Anatomy]
    """Of each image that was registered; `anatomy` is the reference image's."""
    grid: Grid
    anatomy: Anatomy
    operated: bool = False
    contrast_confirmed: bool = False
    reference: str = "t1c"
    thresholds: Thresholds = Thresholds()


@dataclass(frozen=True)
class View:
    """`channels` is (input, z, y, x) on `grid`, with NaN where an input is missing or ends."""

    grid: Grid
    channels: Volume
    inside: Volume
    """The share of each voxel that is judged."""
    to_standard: Matrix
    """From a voxel's index to the standard frame."""

    @staticmethod
    def of(
        grid: Grid, channels: list[Volume], inside: Volume, standard_to_patient: Matrix
    ) -> "View":
        to_standard = np.linalg.inv(standard_to_patient) @ grid.to_patient
        return View(grid, np.stack(channels), inside, to_standard)


@dataclass(frozen=True)
class Prediction:
    """A probability image for each structure, on any part of the reference grid."""

    probabilities: dict[str, sitk.Image]
    findings: list[Finding] = field(default_factory=list)
    by_rule: list[str] = field(default_factory=list)
    evidence: dict[str, sitk.Image] = field(default_factory=dict)
    """The maps that a rule went by."""
    measures: dict[str, float] = field(default_factory=dict)
    helpers: list[ModelCard] = field(default_factory=list)
    """Further networks that had a part in it."""
