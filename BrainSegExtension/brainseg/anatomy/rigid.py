"""Rigid registration by mutual information, repeatable and with a measure of its own quality."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from brainseg.anatomy.matching import Climb, Sampled, shared_information
from brainseg.core import geometry
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, Mask
from brainseg.core.morphology import dilated

# The blur in mm, the points, the step in mm that counts as none, and the most steps.
_STAGES = ((3.0, 5_000, 0.3, 25), (0.0, 24_000, 0.06, 12))
_THOROUGH_STAGES = (*_STAGES, (0.0, 150_000, 0.01, 30))
_MEASURED_POINTS = 20_000
_PROBE_MM = 6.0


@dataclass(frozen=True)
class Fit:
    """`to_moving` takes points of the fixed image to the moving one."""

    to_moving: Matrix
    information: float
    overlap: float


class Fixed:
    """The image that others are brought onto. `region` is a probability that marks its brain."""

    def __init__(self, image: sitk.Image, region: sitk.Image, thorough: bool = False) -> None:
        """A CT, which shows little to match, needs the `thorough` fit."""
        self.stages = _THOROUGH_STAGES if thorough else _STAGES
        self.image, self._grid = Sampled(image), Grid.of(region)
        self._inside = sitk.GetArrayFromImage(region) > 0.3
        self.brain = self._scattered(self._inside, _MEASURED_POINTS)
        self.values = self.image.at(self.brain, np.eye(4))[0]

    @cached_property
    def head(self) -> Tensor:
        """The skull's edges steady the fit. Its quality is judged on the brain alone."""
        return self._scattered(dilated(self._inside, 4), self.stages[-1][1])

    def _scattered(self, where: Mask, count: int) -> Tensor:
        """Between the voxels, so that a pose does not look best where two grids coincide."""
        voxels, chance = np.argwhere(where)[:, ::-1], np.random.default_rng(0)
        voxels = voxels if len(voxels) else np.zeros((1, 3), np.intp)
        indices = voxels[np.sort(chance.integers(len(voxels), size=count))] + chance.uniform(
            -0.5, 0.5, (count, 3)
        )
        points = (
            torch.from_numpy(geometry.apply(self._grid.to_patient, indices).T).float().contiguous()
        )
        return points[:, self.image.at(points, np.eye(4))[1]]


class Registration:
    def __init__(self, fixed: Fixed, moving: sitk.Image) -> None:
        self._fixed, self._moving = fixed, Sampled(moving)

    def distance_mm(self, first: Matrix, second: Matrix) -> float:
        """How far apart two poses put the brain, on average."""
        points = self._fixed.brain[:, ::20].T.numpy()
        return float(np.linalg.norm(geometry.apply(first - second, points), axis=1).mean())

    def measure(self, to_moving: Matrix) -> Fit:
        """The share of the images' information that they have in common at a pose."""
        values, seen = self._moving.at(self._fixed.brain, to_moving)
        if seen.sum() < 1000:
            return Fit(to_moving, 0.0, 0.0)
        information = shared_information(self._fixed.values[seen], values[seen])
        return Fit(to_moving, information, float(seen.float().mean()))

    def sharpness(self, fit: Fit) -> float:
        """The least share of the match that a small shift destroys. Near 0 at a false optimum."""
        shifts = _PROBE_MM * np.vstack([np.eye(3), -np.eye(3)])
        best = max(
            self.measure(fit.to_moving @ geometry.affine(np.eye(3), shift)).information
            for shift in shifts
        )
        return 1 - best / fit.information if fit.information else 0.0

    def refine(self, start: Matrix, roughly: bool = False) -> Fit:
        head, motion = self._fixed.head, start
        for sigma_mm, count, settled_mm, most_steps in self._fixed.stages[: 1 if roughly else None]:
            points = head[:, :: max(1, head.shape[1] // count)].contiguous()
            climb = Climb(self._fixed.image, self._moving, points, sigma_mm)
            motion = climb.from_start(motion, settled_mm, most_steps)
        return self.measure(motion)
