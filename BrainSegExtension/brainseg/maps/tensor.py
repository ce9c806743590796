"""The diffusion tensor, and the maps that describe it."""

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, image_of
from brainseg.io.diffusion import Diffusion, outer_products

_VOXELS_AT_ONCE = 20_000


def foreground(volume: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Everything above the noise of the air."""
    return np.asarray(volume > max(0, 0.2 * volume[volume >= volume.mean(dtype=float)].mean()))


def fit_maps(diffusion: Diffusion) -> dict[str, sitk.Image]:
    """Weighted least squares on the log signal, with weights predicted by an unweighted fit."""
    # In ms/µm², so that the normal equations are well scaled.
    design = np.column_stack(
        [
            -diffusion.b[:, None] / 1000 * outer_products(diffusion.directions),
            np.ones_like(diffusion.b),
        ]
    )
    projection = design @ np.linalg.pinv(design)
    products = (design[:, :, None] * design[:, None]).reshape(len(design), -1)
    head = foreground(diffusion.values[diffusion.b == 0].mean(0))
    signals = diffusion.values[:, head].T
    lost = None if diffusion.unusable is None else diffusion.unusable[:, head].T
    floor = 1e-4 * float(signals.mean())
    fitted = np.zeros((len(signals), 7))
    for start in range(0, len(signals), _VOXELS_AT_ONCE):
        logs = np.log(np.maximum(signals[start : start + _VOXELS_AT_ONCE], floor), dtype=float)
        predicted = logs @ projection
        weights = np.exp(2 * (predicted - predicted.max(1, keepdims=True))) + 1e-10
        if lost is not None:  # not quite 0, so that a voxel with too few left still has a fit
            weights[lost[start : start + len(logs)]] *= 1e-6
        normal = (weights @ products).reshape(-1, 7, 7)
        fitted[start : start + len(logs)] = np.linalg.solve(
            normal, ((weights * logs) @ design)[..., None]
        )[..., 0]
    maps = _invariants(fitted[:, :6].T / 1000) | {"s0": np.exp(fitted[:, 6])}
    return {name: scattered(values, head, diffusion.grid) for name, values in maps.items()}


def tensor_maps(components: NDArray[np.float32], grid: Grid) -> dict[str, sitk.Image]:
    """From the nine components of a ready tensor."""
    upper = components[[0, 1, 2, 4, 5, 8]]
    return {
        name: image_of(values.astype(np.float32), grid.to_patient)
        for name, values in _invariants(upper).items()
    }


def scattered(values: Matrix, where: NDArray[np.bool_], grid: Grid) -> sitk.Image:
    volume = np.zeros(where.shape, np.float32)
    volume[where] = values
    return image_of(volume, grid.to_patient)


def _invariants(upper: Matrix) -> dict[str, Matrix]:
    """q is the norm of the tensor less its isotropic part, so no eigenvalues are needed."""
    xx, xy, xz, yy, yz, zz = upper
    mean = (xx + yy + zz) / 3
    q = np.sqrt(
        (xx - mean) ** 2 + (yy - mean) ** 2 + (zz - mean) ** 2 + 2 * (xy**2 + xz**2 + yz**2)
    )
    q, mean = q * (mean > 0), np.maximum(mean, 0)
    p = np.sqrt(3) * mean
    fa = np.minimum(np.sqrt(1.5) * q / np.maximum(np.hypot(p, q), 1e-30), 1)
    return {"p": p, "q": q, "fa": fa, "md": mean, "adc": mean}
