"""Rigid registration by mutual information, repeatable and with a measure of its own quality."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg.core import geometry
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, image_of, index_to_patient, placed, shrunk_for, values_on

_SPACING_MM = 2.0
_BINS = 32
# Sampled points, and the first and finest step in mm.
_STAGES = ((6_000, 2.0, 0.1), (50_000, 0.5, 0.04))
_PROBE_MM = 6.0


@dataclass(frozen=True)
class Fit:
    """`to_moving` takes points of the fixed image to the moving one."""

    to_moving: Matrix
    information: float
    overlap: float


def moved(image: sitk.Image, to_moving: Matrix) -> sitk.Image:
    """The same voxels, placed over the fixed image. Nothing is resampled."""
    return placed(sitk.Image(image), np.linalg.inv(to_moving) @ index_to_patient(image))


class Registration:
    """Compares two images inside `region`, a probability image that marks the fixed one's brain."""

    def __init__(self, fixed: sitk.Image, moving: sitk.Image, region: sitk.Image) -> None:
        self._fixed, self._moving = _prepared(fixed), _prepared(moving)
        grid = Grid.of(self._fixed)
        self._inside = np.nan_to_num(values_on(region, grid)) > 0.3
        # The skull's edges steady the fit; quality is judged on the brain alone.
        with_skull = (
            np.nan_to_num(values_on(sitk.BinaryDilate(region > 0.3, [4, 4, 4]), grid)) > 0.5
        )
        self._mask = image_of(with_skull.astype(np.uint8), grid.to_patient)
        self._points = geometry.apply(
            grid.to_patient, np.argwhere(self._inside)[::97, ::-1].astype(float)
        )

    def distance_mm(self, first: Matrix, second: Matrix) -> float:
        """How far apart two poses put the brain, on average."""
        return float(np.linalg.norm(geometry.apply(first - second, self._points), axis=1).mean())

    def measure(self, to_moving: Matrix) -> Fit:
        """The share of the images' information that they have in common at a pose."""
        grid = Grid.of(self._fixed)
        moving = values_on(self._moving, Grid(grid.size, to_moving @ grid.to_patient))[self._inside]
        seen = ~np.isnan(moving)
        if seen.sum() < 1000:
            return Fit(to_moving, 0.0, 0.0)
        pair = (sitk.GetArrayViewFromImage(self._fixed)[self._inside][seen], moving[seen])
        first, second = (_binned(v) for v in pair)
        joint = np.bincount(first * _BINS + second, minlength=_BINS**2).reshape(_BINS, _BINS) / len(
            first
        )
        apart = _entropy(joint.sum(0)) + _entropy(joint.sum(1))
        return Fit(to_moving, 2 * (apart - _entropy(joint)) / max(apart, 1e-9), float(seen.mean()))

    def sharpness(self, fit: Fit) -> float:
        """The least share of the match that a small shift destroys. Near 0 at a false optimum."""
        shifts = _PROBE_MM * np.vstack([np.eye(3), -np.eye(3)])
        best = max(
            self.measure(fit.to_moving @ geometry.affine(np.eye(3), shift)).information
            for shift in shifts
        )
        return 1 - best / fit.information if fit.information else 0.0

    def refine(self, start: Matrix, roughly: bool = False) -> Fit:
        centre = self._points.mean(0)
        transform = sitk.Euler3DTransform()
        transform.SetCenter(centre.tolist())
        for samples, step_mm, finest_mm in _STAGES[: 1 if roughly else None]:
            method = sitk.ImageRegistrationMethod()
            # Sums over several threads would depend on their order.
            method.SetNumberOfWorkUnits(1)
            method.SetMetricAsMattesMutualInformation(_BINS)
            method.SetMetricFixedMask(self._mask)
            method.SetMetricSamplingStrategy(method.RANDOM)
            method.SetMetricSamplingPercentage(min(1.0, samples / self._inside.sum()), seed=1)
            method.MetricUseFixedImageGradientFilterOff()
            method.MetricUseMovingImageGradientFilterOff()
            method.SetInterpolator(sitk.sitkLinear)
            method.SetOptimizerAsRegularStepGradientDescent(step_mm, finest_mm, 60, 0.6, 1e-9)
            # The optimiser's steps mix radians and millimetres; 50 mm is a brain's typical lever.
            method.SetOptimizerScales([50.0**2] * 3 + [1.0] * 3)
            method.SetInitialTransform(transform, inPlace=True)
            try:
                method.Execute(self._fixed, moved(self._moving, start))
            except RuntimeError:  # the images do not overlap from this start
                return Fit(start, 0.0, 0.0)
        linear = np.reshape(transform.GetMatrix(), (3, 3))
        return self.measure(
            start @ geometry.affine(linear, transform.TransformPoint((0.0, 0.0, 0.0)))
        )


def _prepared(image: sitk.Image) -> sitk.Image:
    """At about 2 mm, with outliers clipped so that they do not squeeze the histogram."""
    small = sitk.Cast(shrunk_for(image, 1.5 * _SPACING_MM), sitk.sitkFloat32)
    low, high = np.quantile(sitk.GetArrayViewFromImage(small).ravel()[::7], (0.005, 0.995)).tolist()
    return sitk.Clamp(small, sitk.sitkFloat32, low, high)


def _binned(values: Matrix) -> NDArray[np.intp]:
    low, high = np.quantile(values[::11], (0.005, 0.995)).tolist()
    steps = (values - low) * ((_BINS - 2) / max(high - low, 1e-20)) + 1
    return steps.clip(0, _BINS - 1).astype(np.intp)


def _entropy(shares: Matrix) -> float:
    shares = shares[shares > 0]
    return float(-(shares * np.log(shares)).sum())
