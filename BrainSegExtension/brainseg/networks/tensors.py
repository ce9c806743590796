"""Positions, sampling, smoothing and distances on torch volumes."""

import torch
from torch import Tensor

from brainseg.core.geometry import Matrix, Vector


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

    def weights(size: int, sigma: float) -> Tensor:
        index = torch.arange(size, device=image.device)
        bell = torch.exp(-0.5 * ((index[:, None] - index) / max(sigma, 0.05)) ** 2)
        bell[bell < 1e-4] = 0  # denormal numbers would stall the CPU
        return bell / bell.sum(1, keepdim=True)

    x, y, z = map(weights, image.shape[:-4:-1], sigma_voxels)
    # In this form no axis has to be moved, which would copy the image.
    return (z @ (y @ (image @ x.T)).flatten(-2)).reshape(image.shape)


def distance_to(mask: Tensor, reach: int) -> Tensor:
    """The distance in voxels to the nearest true voxel. It levels off at `reach`."""
    squared = torch.where(mask, 0.0, float(reach**2))
    for axis in (-1, -2, -3):
        before, size = squared.clone(), squared.shape[axis]
        for shift in range(1, min(reach, size)):
            for to, source in ((shift, 0), (0, shift)):
                part = squared.narrow(axis, to, size - shift)
                torch.minimum(part, before.narrow(axis, source, size - shift) + shift**2, out=part)
    return squared.sqrt_()


def grid_points(shape: tuple[int, ...], to_mm: Matrix, device: torch.device) -> Tensor:
    """The (3, z, y, x) positions of a grid's voxels; `to_mm` takes an (x, y, z) index."""
    matrix = torch.tensor(to_mm[:3], dtype=torch.float32, device=device)[..., None, None, None]
    z, y, x = (torch.arange(size, device=device) for size in shape)
    return (
        matrix[:, 3]
        + matrix[:, 0] * x
        + matrix[:, 1] * y[:, None]
        + matrix[:, 2] * z[:, None, None]
    )


def standardised_input(channels: Tensor, inside: Tensor) -> Tensor:
    return channels.nan_to_num() * inside
