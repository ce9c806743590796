"""Known distortions, as the air in the sinuses and petrous bones gives an echo-planar image."""

import numpy as np
import SimpleITK as sitk
import torch

from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, image_of
from brainseg.maps.interpolation import sample_cubic


def random_shifts(image: sitk.Image, largest_mm: float, seed: int) -> Matrix:
    """Millimetres for each voxel: bumps low in the head, and a slow wave through all of it."""
    chance, points = np.random.default_rng(seed), Grid.of(image).points()
    head = sitk.GetArrayViewFromImage(image) > 0
    centre, shifts = points[head].mean(0), np.zeros(head.shape)
    for place in ((0, -55, -20), (45, -15, -35), (-45, -15, -35), chance.normal(0, 30, 3)):
        offset = (points - centre - place - chance.normal(0, 6, 3)) / chance.uniform(18, 32)
        shifts += (
            chance.choice((-1, 1)) * chance.uniform(0.5, 1) * np.exp(-np.square(offset).sum(-1) / 2)
        )
    shifts += 0.3 * np.sin(points @ chance.normal(0, 0.02, 3) + chance.uniform(0, 6))
    return np.asarray(shifts * largest_mm / np.abs(shifts[head]).max())


def distorted(
    image: sitk.Image, shifts_mm: Matrix, axis: int, piles_up: bool = False
) -> sitk.Image:
    """Each voxel shows what lies `shifts_mm` further along the voxel axis `axis`."""
    indices = np.indices(shifts_mm.shape)[::-1].astype(np.float32)
    indices[axis] += shifts_mm / image.GetSpacing()[axis]
    values = torch.from_numpy(sitk.GetArrayFromImage(image).astype(np.float32))
    moved = sample_cubic(values, torch.from_numpy(indices)).numpy().clip(0)
    if piles_up:
        moved *= np.gradient(indices[axis], axis=2 - axis)
    return image_of(moved, Grid.of(image).to_patient)
