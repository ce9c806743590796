"""Sampling and smoothing of torch volumes."""

import torch
from torch import Tensor

from brainseg.atlas import Vector


def sample(
    volume: Tensor, indices: Tensor, mode: str = "bilinear", outside: str = "zeros"
) -> Tensor:
    """Read a (z, y, x) volume, or channels of them, at (3, ...) continuous (x, y, z) indices."""
    size = indices.new_tensor(volume.shape[:-4:-1])[:, None, None, None]
    grid = ((2 * indices + 1) / size - 1).permute(1, 2, 3, 0)
    channels = volume.reshape(1, -1, *volume.shape[-3:])
    values = torch.nn.functional.grid_sample(channels, grid[None], mode, outside, False)
    return values.view(*volume.shape[:-3], *indices.shape[1:])


def blur(image: Tensor, sigma_voxels: Vector | list[float]) -> Tensor:
    """Gaussian blur of the last three axes, with (x, y, z) sigmas.

    One matrix product an axis is far quicker than a one-channel convolution.
    """
    for sigma in sigma_voxels:
        index = torch.arange(image.shape[-1], device=image.device)
        weights = torch.exp(-0.5 * ((index[:, None] - index) / max(sigma, 0.05)) ** 2)
        weights[weights < 1e-4] = 0  # denormal numbers would stall the CPU
        image = (image @ (weights / weights.sum(0))).movedim(-1, -3)
    return image
