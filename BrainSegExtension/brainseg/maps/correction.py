"""A diffusion series with its faults undone. Each volume is resampled once, for all of them."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from brainseg.core.geometry import Matrix
from brainseg.core.grids import Mask, Volume
from brainseg.io.diffusion import Diffusion
from brainseg.maps import motion
from brainseg.maps.interpolation import sample_cubic
from brainseg.maps.tensor import foreground
from brainseg.networks.tensors import blur, grid_points, sample

# A slice that has less than this share of the signal that its neighbours promise has lost it.
_LOST_BELOW = 0.75


@dataclass(frozen=True)
class Correction:
    """In `series`, each slice that is `lost` (volume, z) has been filled from its neighbours."""

    series: Diffusion
    motions: list[Matrix]
    lost: Mask

    @staticmethod
    def of(series: Diffusion) -> "Correction":
        lost = lost_slices(series)
        series = replace(series, values=_filled(series.values, lost)) if lost.any() else series
        return Correction(series, motion.estimate(series), lost)

    def applied(self, undistortion: Tensor | None = None, roughly: bool = False) -> Diffusion:
        """`undistortion` has, for each voxel, its (x, y, z) indices in the first b0."""
        series, to_patient = self.series, self.series.grid.to_patient
        first = series.values[np.argmin(series.b)]
        places, head = grid_points(first.shape, np.eye(4), torch.device("cpu")), foreground(first)
        near, stretch = blur(torch.from_numpy(head).float(), (1, 1, 1)), torch.ones(first.shape)
        if undistortion is not None:
            shifts = undistortion - places
            stretch += sum(torch.gradient(shifts[n], dim=2 - n)[0] for n in range(3))
            places, near = undistortion, sample(near, undistortion)
        voxels = (near > 0.1).flatten().nonzero()[:, 0]
        places, stretch = places.flatten(1)[:, voxels], stretch.flatten()[voxels].clamp_min(0.1)
        values, directions = np.zeros_like(series.values), series.directions.copy()
        unusable = np.zeros(values.shape, bool) if self.lost.any() else None
        for index, moved in enumerate(self.motions):
            matrix, volume = torch.from_numpy(moved).float(), torch.from_numpy(series.values[index])
            points = torch.addmm(matrix[:3, 3:], matrix[:3, :3], places)[..., None, None]
            if moved is motion.UNMOVED and undistortion is None:
                values[index] = series.values[index]
            else:
                found = (
                    sample(volume, points, outside="border")
                    if roughly
                    else sample_cubic(volume, points)
                )
                # Compressing an image piles its signal up.
                values[index].ravel()[voxels] = (
                    found.flatten() * stretch * float(np.linalg.det(moved))
                )
                turn = motion.rotation_of(to_patient @ moved @ np.linalg.inv(to_patient))
                directions[index] = (
                    directions[index] if moved is motion.UNMOVED else directions[index] @ turn
                )
            if unusable is not None and self.lost[index].any():
                share = np.interp(points[2].flatten(), np.arange(len(first)), self.lost[index])
                unusable[index].ravel()[voxels] = share > 0.3
        return replace(series, values=values, directions=directions, unusable=unusable)


def lost_slices(series: Diffusion) -> Mask:
    """A jolt or a pulse during one slice's gradients darkens that slice of that volume alone."""
    head = foreground(series.values[np.argmin(series.b)])
    areas, lost = head.sum((1, 2)), np.zeros(series.values.shape[:2], bool)
    sums = np.einsum("vzyx,zyx->vz", series.values, head.astype(np.float32)).clip(1e-20)
    for shell in (shell for shell in motion.shells_of(series.b) if len(shell) > 2):
        ratios = sums[shell] / np.median(sums[shell], 0)
        # With interleaved slices, every other one may be dark, so the brighter neighbours count.
        windows = np.lib.stride_tricks.sliding_window_view(
            np.pad(ratios, ((0, 0), (2, 2)), "edge"), 5, 1
        )
        lost[shell] = ratios < _LOST_BELOW * np.quantile(windows, 0.75, -1).clip(0, 1)
    return np.asarray(lost & (areas > 0.25 * areas.max()))


def _filled(values: Volume, lost: Mask) -> NDArray[np.float32]:
    filled = values.copy()
    for index, z in np.argwhere(lost):
        whole = np.flatnonzero(~lost[index])
        filled[index, z] = values[index, whole[np.argsort(np.abs(whole - z))[:2]]].mean(0)
    return filled
