"""Susceptibility distortion: how far an echo-planar image is shifted along one of its axes.

Against the undistorted images, p is matched to what they predict it to be. The prediction is a
polynomial in their values, fitted anew at each step. Whatever may be tumour takes no part in the
match, so the field there only bridges that of the brain around it.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from brainseg.anatomy.alignment import ALREADY_ALIGNED_MM
from brainseg.core import geometry
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, Volume, values_on
from brainseg.maps.field import LATTICE_MM, Field
from brainseg.maps.tensor import foreground
from brainseg.networks.tensors import blur, grid_points, sample

# The blur in mm, the stiffness, and the most steps.
_STAGES = ((5.0, 6.0, 3), (2.0, 3.0, 3), (0.0, 2.5, 4))
_SETTLED_MM = 0.3
# A field with less than this mean and this peak is within the method's own error.
_LEAST_MEAN_MM, _LEAST_PEAK_MM = 1.0, 4.0
_DEEP, _SHADING_MM = 0.97, 9.0
_BRIGHT = 1.35


class Distortion(NamedTuple):
    indices: Tensor | None
    """For each voxel, where it lies in the distorted image. None for too small a shift to tell."""
    reach_mm: float
    motion: Matrix
    """The rigid part alone, from a voxel's indices to those at which it lies."""
    motion_mm: float


def phase_axis(grid: Grid, direction: Matrix | None) -> int:
    """Where the header does not say, it is the usual one: from front to back."""
    along = np.array([0, 1, 0]) if direction is None else direction
    return int(np.abs(along @ (grid.to_patient[:3, :3] / grid.spacing)).argmax())


def against_anatomy(
    p: sitk.Image, images: Sequence[sitk.Image], inside: sitk.Image, axis: int
) -> Distortion | None:
    """It is None if `p` shows too little of the brain.

    All images are rigidly aligned. `inside` is the probability of lying inside the skull.
    """
    voxels = np.argwhere(sitk.GetArrayViewFromImage(inside) > 0.2)[:, ::-1]
    field = Field(Grid.of(p), axis, geometry.apply(Grid.of(inside).to_patient, voxels[::7]))
    skull = torch.from_numpy(np.nan_to_num(values_on(inside, field.lattice)))
    features, trusted = _features(images, skull, field.lattice)
    values = torch.from_numpy(sitk.GetArrayFromImage(p).astype(np.float32))
    # Only the brain sets the scale, since a map may hold noise or ripples in the air.
    in_brain = sample(values, field.indices())[skull > 0.9]
    usual = in_brain[in_brain > 0].median()
    values, covered = (values / usual).clamp(0, 3), torch.ones_like(values)
    trusted = trusted * (sample(covered, field.indices()) > 0.99)
    if trusted.sum() < 5000:
        return None
    spacing, deep = np.array(p.GetSpacing()), blur(skull, [1.0] * 3) > _DEEP
    shading = [_SHADING_MM / LATTICE_MM] * 3
    for number, (sigma_mm, stiffness, steps) in enumerate(_STAGES):
        # The brain's edge draws a far-off map near, but the images disagree on just where it lies.
        counted = trusted & deep if number else trusted
        where = counted.flatten().nonzero()[::3, 0]
        smooth = blur(values, list(np.hypot(sigma_mm, 1.0) / spacing))
        known = blur(features, [sigma_mm / LATTICE_MM] * 3) if sigma_mm else features
        design = known.flatten(1)[:, where].double()
        normal = design @ design.T + 1e-4 * torch.eye(len(design))
        for _ in range(steps):
            warped = sample(smooth, field.indices(), outside="border")
            mixture = torch.linalg.solve(normal, design @ warped.flatten()[where].double())
            expected = torch.tensordot(mixture.float(), known, 1)
            gradient, residual = _gradient((warped + expected) / 2), warped - expected
            total, count = blur(torch.stack([residual * counted, counted.float()]), shading)
            residual = residual - total / (count + 0.05)
            weights = counted * _robust(residual, where)
            if field.step(residual, gradient[axis], gradient, weights, stiffness) < _SETTLED_MM:
                break
    return _settled(field, skull > 0.9)


def _settled(field: Field, brain: Tensor) -> Distortion:
    """As for any sequence, a rigid correction that is too small to be sure of is not applied."""
    shifts = field.shifts_mm()[:, brain]
    along, others = shifts[field.axis].abs().numpy(), [n for n in range(3) if n != field.axis]
    peak, indices = float(np.quantile(along, 0.995)), None
    across_mm = float(shifts[others].square().sum(0).sqrt().mean())
    if along.mean() >= _LEAST_MEAN_MM or peak >= _LEAST_PEAK_MM:
        indices = field.on_grid()
        if across_mm < ALREADY_ALIGNED_MM:
            indices[others] = grid_points(indices.shape[1:], np.eye(4), indices.device)[others]
    return Distortion(indices, peak, field.motion(), across_mm)


def _features(images: Sequence[sitk.Image], skull: Tensor, lattice: Grid) -> tuple[Tensor, Tensor]:
    """The polynomial's terms, and where the match is to count."""
    channels, trusted = [], blur(skull, [0.7] * 3) > 0.3
    for image in images:
        values = torch.from_numpy(values_on(_smoothed(image), lattice))
        trusted &= ~values.isnan()
        values = values.nan_to_num(float(values[trusted].min()))
        low, usual = values[trusted].quantile(0.002), values[trusted & (skull > 0.9)].median()
        relative = (values - low) / (usual - low)
        bright = blur((relative * (skull > 0.9) > _BRIGHT).float(), [1.0] * 3) > 0.5
        trusted &= blur(bright.float(), [1.5] * 3) < 0.05
        channels.append(relative.clamp(0, 1.8) - 1)
    terms = [
        torch.stack([torch.ones_like(skull), *factors]).prod(0)
        for degree in range(4)
        for factors in combinations_with_replacement(channels, degree)
    ]
    return torch.stack([*(term * skull for term in terms), *terms[: 1 + len(channels)]]), trusted


def _smoothed(image: sitk.Image) -> sitk.Image:
    factors = [max(1, round(2.0 / mm)) for mm in image.GetSpacing()]
    return sitk.BinShrink(sitk.Cast(image, sitk.sitkFloat32), factors)


def from_reversed(b0: Volume, reversed_b0: Volume, grid: Grid, axis: int) -> Tensor:
    """The indices as above, from two b0 images that are shifted opposite ways."""
    head = foreground(b0) | foreground(reversed_b0)
    field = Field(grid, axis, geometry.apply(grid.to_patient, np.argwhere(head)[::7, ::-1]))
    pair = torch.from_numpy(np.stack([each / each[head].mean() for each in (b0, reversed_b0)]))
    trusted = sample(torch.from_numpy(head).float(), field.indices()) > 0.1
    where = trusted.flatten().nonzero()[::3, 0]
    for sigma_mm, stiffness, steps in _STAGES:
        own, other = blur(pair, list(np.hypot(sigma_mm, 1.0) / np.array(grid.spacing)))
        for _ in range(2 * steps):
            stretch = _gradient(field.shift_mm)[axis].clamp(-0.9, 0.9)
            first = sample(own, field.indices(1, False), outside="border") * (1 + stretch)
            second = sample(other, field.indices(-1), outside="border") * (1 - stretch)
            residual, gradient = first - second, _gradient((first + second) / 2)
            weights = trusted * _robust(residual, where)
            if (
                field.step(residual, 2 * gradient[axis], -gradient, weights, stiffness)
                < _SETTLED_MM
            ):
                break
    return field.on_grid(moves=False)


def _gradient(values: Tensor) -> Tensor:
    """For a millimetre along x, y and z of the lattice."""
    return torch.stack(torch.gradient(values, spacing=LATTICE_MM)[::-1])


def _robust(residual: Tensor, where: Tensor) -> Tensor:
    """Cauchy's weights, over the residual's own variance."""
    scale = 1.5 * residual.flatten()[where].abs().median() + 1e-3
    return (scale.square() + residual.square() / 6).reciprocal()
