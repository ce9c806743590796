"""What a scanner does to anatomy: shading, blur, thick slices, noise and a limited view."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from brainseg.core.geometry import Vector
from brainseg.learning.simulation.canvas import Canvas
from brainseg.networks.tensors import blur


def thick_slices(image: Tensor, axis: int, voxels: float, phase: float) -> Tensor:
    """Average into slices `voxels` thick along a tensor axis, and interpolate back."""
    index = torch.arange(image.shape[axis], device=image.device)
    centres = torch.arange(-phase * voxels, len(index) + voxels, voxels, device=image.device)
    distance = (index[:, None] - centres).abs()
    average = ((voxels + 1) / 2 - distance).clamp(0, 1)
    seen = average.sum(0) > 0
    spread = (1 - distance / voxels).clamp_min(0).T[seen]
    matrix = (average[:, seen] / average[:, seen].sum(0)) @ (spread / spread.sum(0))
    return (image.movedim(axis, -1) @ matrix).movedim(-1, axis)


@dataclass(frozen=True)
class Slices:
    """A stack of slices across one axis of a canvas."""

    axis: int
    voxels: float
    phase: float

    @staticmethod
    def random(canvas: Canvas, slice_mm: float, axial_share: float = 0.8) -> "Slices":
        random = canvas.random
        axis = 0 if random.happens(axial_share) else random.pick((1, 2))
        voxels = slice_mm / canvas.spacing[2 - axis]
        return Slices(axis - 3, voxels, random.uniform(0, 1) if voxels > 1.1 else 0)

    def averaged(self, image: Tensor) -> Tensor:
        if self.voxels <= 1.1:
            return image
        return thick_slices(image, self.axis, self.voxels, self.phase)


def acquire_planes(image: Tensor, canvas: Canvas, shading: float, most_noise: float) -> Tensor:
    """Ideal anatomy with a scanner's shading, blur and noise, before it is cut into slices."""
    random = canvas.random
    image = image * torch.exp(random.uniform(0, shading) * canvas.field(random.uniform(50, 110)))
    sigma = random.uniform(0.15, 0.6) / np.array(canvas.spacing)
    image = blur(image, [max(0.35, s) for s in sigma])
    if random.happens(0.25):  # edge enhancement, or Gibbs ringing
        image = image + random.uniform(0.2, 0.8) * (image - blur(image, (1, 1, 1)))
    noise = random.log_uniform(0.015, most_noise) / max(1.0, min(canvas.spacing) / 1.5)
    real, imaginary = noise * random.noise((2, *image.shape))
    if random.happens(0.5):
        real = 1.6 * blur(real, (0.6, 0.6, 0.6))
    return torch.hypot(image + real, imaginary)


def acquire(
    image: Tensor, canvas: Canvas, slice_mm: float, shading: float = 0.1, most_noise: float = 0.14
) -> Tensor:
    """Image ideal anatomy with slices of `slice_mm`, mostly axial. Brain stays near 1."""
    image = acquire_planes(image, canvas, shading, most_noise)
    image = Slices.random(canvas, slice_mm).averaged(image)
    return image ** canvas.random.log_uniform(0.8, 1.25)


def box_view(canvas: Canvas, centre: Vector, extent_mm: Vector) -> Tensor:
    """True inside a box that follows the canvas's axes, around the voxel nearest to `centre`."""
    offset = canvas.points - canvas.points.new_tensor(centre)[:, None, None, None]
    shape = offset.shape[1:]
    nearest = np.unravel_index(int(offset.square().sum(0).argmin()), shape)
    half = (np.array(extent_mm) / canvas.spacing / 2)[::-1]
    view = torch.zeros(shape, dtype=torch.bool, device=offset.device)
    box = (slice(max(0, int(at - h)), int(at + h) + 1) for at, h in zip(nearest, half, strict=True))
    view[tuple(box)] = True
    return view
