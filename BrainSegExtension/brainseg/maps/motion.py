"""Head motion and eddy-current distortion in a diffusion series.

Each volume is matched to the mean of its shell, which has the same contrast. That mean is then
freed of the shell's average eddy distortion and matched to the first b0.
"""

import numpy as np
import SimpleITK as sitk
import torch
from numpy.typing import NDArray

from brainseg.anatomy.rigid import Fixed, Registration
from brainseg.core import geometry
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, image_of
from brainseg.io.diffusion import Diffusion
from brainseg.maps.tensor import foreground
from brainseg.networks.tensors import blur, sample

UNMOVED: Matrix = np.eye(4)
# The blur in voxels, the points that are matched, and the step in voxels that counts as none.
_STAGES = ((2.0, 4_000, 0.05), (1.0, 8_000, 0.03), (0.6, 25_000, 0.02))
_ITERATIONS = 12
# Below these shifts, in voxels, interpolating would do more harm than the motion.
_STILL_VOLUME, _STILL_SHELL = 0.3, 0.4
# Neither motion nor eddy currents stretch the stack of slices.
_FREE = np.arange(12) != 10


def estimate(diffusion: Diffusion) -> list[Matrix]:
    """For each volume, the matrix from the first b0's voxel indices to its own."""
    first = diffusion.values[np.argmin(diffusion.b)]
    head = np.argwhere(foreground(first))[::50, ::-1]
    motions = [UNMOVED] * len(diffusion.b)
    if not np.ptp(first):
        return motions

    def shift(motion: Matrix) -> float:
        return float(np.linalg.norm(geometry.apply(motion - np.eye(4), head), axis=1).mean())

    for shell in shells_of(diffusion.b):
        volumes, weighted = diffusion.values[shell], diffusion.b[shell[0]] > 0
        if not weighted and len(shell) == 1:
            continue
        found, aligned = [UNMOVED] * len(shell), volumes if weighted else first[None]
        for stage in _STAGES:
            matcher = _Matcher(aligned, *stage)
            found = [
                matcher.match(volume, start) for volume, start in zip(volumes, found, strict=True)
            ]
            if weighted:
                aligned = np.stack([_warped(v, m) for v, m in zip(volumes, found, strict=True)])
        to_mean = UNMOVED
        if weighted:
            to_mean = _to_shell_mean(
                first,
                aligned.mean(0),
                found,
                diffusion.directions[shell],
                diffusion.grid,
                head.mean(0),
            )
            is_still = np.median([shift(motion) for motion in found]) < _STILL_VOLUME
            to_mean = UNMOVED if is_still and shift(to_mean) < _STILL_SHELL else to_mean
        for index, motion in zip(shell, found, strict=True):
            motions[index] = (
                motion @ to_mean if shift(motion @ to_mean) > _STILL_VOLUME else UNMOVED
            )
    return motions


def shells_of(b: Matrix) -> list[NDArray[np.intp]]:
    order = np.argsort(b, kind="stable")
    return np.split(order, 1 + np.flatnonzero(b[order][1:] > 1.1 * b[order][:-1]))


def rotation_of(matrix: Matrix) -> Matrix:
    left, _, right = np.linalg.svd(matrix[:3, :3])
    return left @ right


def _warped(volume: NDArray[np.float32], motion: Matrix) -> NDArray[np.float32]:
    transform = sitk.AffineTransform(motion[:3, :3].ravel().tolist(), motion[:3, 3].tolist())
    image = sitk.Resample(
        sitk.GetImageFromArray(volume), transform, useNearestNeighborExtrapolator=True
    )
    return sitk.GetArrayFromImage(image)


def _to_shell_mean(
    first: NDArray[np.float32],
    mean: NDArray[np.float32],
    motions: list[Matrix],
    directions: Matrix,
    grid: Grid,
    centre: Matrix,
) -> Matrix:
    """From the first b0's indices to the shell mean's.

    Fluid is dark on the mean, so its brain looks smaller and its scale cannot be matched to the b0.
    But eddy stretch is linear in the gradient, which tells what it would be with none.
    """
    to_mm = np.diag([*grid.spacing, 1])
    in_mm = [to_mm @ motion @ np.linalg.inv(to_mm) for motion in motions]
    stretches = np.array(
        [(rotation_of(motion).T @ motion[:3, :3] - np.eye(3)).ravel() for motion in in_mm]
    )
    design = np.column_stack([np.ones(len(directions)), directions])
    # The ridge keeps a few one-sided directions from being extrapolated wildly.
    at_rest = np.linalg.solve(
        design.T @ design + np.diag([0, 0.3, 0.3, 0.3]), design.T @ stretches
    )[0]
    linear = (
        np.linalg.inv(to_mm[:3, :3])
        @ np.linalg.inv(np.eye(3) + at_rest.reshape(3, 3))
        @ to_mm[:3, :3]
    )
    unstretch = geometry.affine(linear, centre - linear @ centre)
    fixed, moving, region = (
        image_of(values, to_mm)
        for values in (
            first,
            _warped(mean, unstretch),
            foreground(first).astype(np.float32),
        )
    )
    rigid = Registration(Fixed(fixed, region), moving).refine(np.eye(4)).to_moving
    return unstretch @ np.linalg.inv(to_mm) @ rigid @ to_mm


class _Matcher:
    """Affine matching of like contrasts by robust Gauss-Newton steps, in voxel indices."""

    def __init__(
        self, volumes: NDArray[np.float32], sigma: float, points: int, settled: float
    ) -> None:
        """The target is the mean of `volumes`."""
        self._sigma, self._settled = (sigma,) * 3, settled
        total, squares = torch.zeros(2, *volumes.shape[1:])
        for volume in torch.from_numpy(volumes):  # one at a time stays in the processor's cache
            blurred = blur(volume, self._sigma)
            total += blurred
            squares.addcmul_(blurred, blurred)
        mean = total / len(volumes)
        smooth, spread = mean.numpy(), (squares / len(volumes) - mean * mean).clamp_min(0)
        voxels = np.argwhere(foreground(smooth))
        voxels = voxels[np.sort(np.random.default_rng(0).permutation(len(voxels))[:points])]
        self._points, self._values = (
            voxels[:, ::-1].astype(float),
            smooth[tuple(voxels.T)].astype(float),
        )
        self._centre = geometry.affine(np.eye(3), self._points.mean(0))
        gradient = np.stack([axis[tuple(voxels.T)] for axis in np.gradient(smooth)[::-1]], 1)
        lever = np.column_stack([self._points - self._points.mean(0), np.ones(len(voxels))])
        self._jacobian = (gradient[:, :, None] * lever[:, None]).reshape(-1, 12)[:, _FREE]
        self._jacobian = np.asfortranarray(self._jacobian)
        self._grid = Grid(smooth.shape[::-1], np.eye(4))
        # White matter differs with direction, and must not be mistaken for motion.
        variance = blur(spread, (1, 1, 1)).numpy()[tuple(voxels.T)]
        self._trust = 1 / (1 + variance / (0.2 * np.median(variance) + 1e-30))

    def match(self, volume: NDArray[np.float32], motion: Matrix) -> Matrix:
        smooth = blur(torch.from_numpy(volume), self._sigma)
        for _ in range(_ITERATIONS):
            points = geometry.apply(motion, self._points)
            values = (
                sample(
                    smooth, torch.from_numpy(points.T).float()[:, :, None, None], outside="border"
                )
                .numpy()
                .ravel()
            )
            seen = self._grid.contains(points)
            residual = values * (self._values @ seen) / max(values @ seen, 1e-30) - self._values
            misfit = np.abs(residual) * np.sqrt(self._trust)
            weights = (
                seen * self._trust / (1 + (misfit / (4 * np.median(misfit[::7]) + 1e-30)) ** 2)
            )
            weighted = self._jacobian.T * weights
            step = np.zeros(12)
            step[_FREE] = np.linalg.lstsq(weighted @ self._jacobian, weighted @ residual)[0]
            change = np.eye(4) + np.vstack([step.reshape(3, 4), np.zeros(4)])
            motion = motion @ self._centre @ np.linalg.inv(self._centre @ change)
            if np.abs(step.reshape(3, 4) * (30, 30, 30, 1)).max() < self._settled:
                break
        return motion
