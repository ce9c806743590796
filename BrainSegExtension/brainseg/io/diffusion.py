"""The b-values and directions that go with a diffusion series, checked against its images."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from brainseg.core.errors import BrainSegError
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid
from brainseg.io.volumes import Volumes

_LARGEST_B0, _LARGEST_B = 50, 20_000
_RAS = np.array([-1.0, -1.0, 1.0])


@dataclass(frozen=True)
class Diffusion:
    """`b` is in s/mm² and is 0 for unweighted volumes; `directions` are unit vectors in LPS."""

    values: NDArray[np.float32]
    grid: Grid
    b: Matrix
    directions: Matrix
    unusable: NDArray[np.bool_] | None = None
    """The values that a fit must not go by."""


def is_tensor_volume(volumes: Volumes) -> bool:
    return "3D-matrix" in volumes.header.get("kinds", "")


def diffusion_of(volumes: Volumes) -> Diffusion:
    b, vectors = _fsl_table(volumes) if volumes.b_table else _nrrd_table(volumes.header)
    values = volumes.values
    if len(values) == len(b) + 1 and _is_derived(values[-1], values[:-1], b, trace_too=True):
        values = values[:-1]
    if len(values) != len(b):
        raise BrainSegError(
            f"The b-table does not match the images: it has {len(b)} entries for {len(values)} "
            "volumes."
        )
    lengths = np.linalg.norm(vectors, axis=1)
    weighted = b > _LARGEST_B0
    if b.max() > _LARGEST_B or (lengths[weighted] > 1.1).any():
        raise BrainSegError(
            f"The b-table must hold unit vectors, and b-values in s/mm² up to {_LARGEST_B}."
        )
    keep = ~weighted | (lengths > 0.01)  # a trace image has no direction
    keep[-1] &= not (
        b[-1] <= _LARGEST_B0 and _is_derived(values[-1], values[:-1], b[:-1], trace_too=False)
    )
    if len(set(b[weighted])) == 1:  # then a short vector stands for a weaker gradient
        b = b * np.where(lengths < 0.98, lengths**2, 1)
    b = b * weighted
    directions = vectors / np.maximum(lengths, 1e-9)[:, None]
    diffusion = Diffusion(
        values if keep.all() else values[keep], volumes.grid, b[keep], directions[keep]
    )
    _check_fittable(diffusion)
    return diffusion


def outer_products(directions: Matrix) -> Matrix:
    """What each direction sees of Dxx, Dxy, Dxz, Dyy, Dyz and Dzz."""
    x, y, z = directions.T
    return np.column_stack([x * x, 2 * x * y, 2 * x * z, y * y, 2 * y * z, z * z])


def _numbers(text: str, name: str) -> Matrix:
    """Rows of numbers apart by spaces, commas or semicolons. Rows of words are titles."""
    if re.search(r"\d,\d", text) and "." not in text and re.search(r"\d[ \t;]+-?\d", text):
        text = text.replace(",", ".")  # with another separator in use, these are decimal commas
    rows = [re.findall(r'[^\s,;"]+', line) for line in text.splitlines()]
    try:
        table = np.array(
            [row for row in rows if row and re.match(r"[-+.\d]|nan$", row[0], re.I)], float, ndmin=2
        )
    except ValueError as error:
        raise BrainSegError(f"The {name} file is not a table of numbers: {error}.") from error
    return np.nan_to_num(table)


def _fsl_table(volumes: Volumes) -> tuple[Matrix, Matrix]:
    assert volumes.b_table
    b, vectors = _numbers(volumes.b_table[0], "bval").ravel(), _numbers(volumes.b_table[1], "bvec")
    vectors = vectors.T if vectors.shape == (3, len(b)) else vectors
    if vectors.shape != (len(b), 3):
        raise BrainSegError(
            f"The b-table does not match itself: {len(b)} b-values, but b-vectors of shape "
            f"{' x '.join(map(str, vectors.shape))}."
        )
    axes = volumes.grid.to_patient[:3, :3] / volumes.grid.spacing
    # FSL's vectors follow the voxel axes, as if these were always left-handed.
    return b, (vectors * (-np.sign(np.linalg.det(axes)), 1, 1)) @ axes.T


def _nrrd_table(header: dict[str, str]) -> tuple[Matrix, Matrix]:
    gradients = [
        value for key, value in sorted(header.items()) if key.startswith("DWMRI_gradient_")
    ]
    if not gradients or "DWMRI_b-value" not in header:
        raise BrainSegError(
            "The diffusion series has no b-table. Give its bval and bvec files, or the scanner's "
            "DICOM."
        )
    vectors = _numbers("\n".join(gradients), "NRRD")
    frame = re.findall(r"-?[\d.]+(?:e[-+]?\d+)?", header.get("measurement frame", ""))
    vectors = vectors @ np.array(frame, float).reshape(3, 3) if len(frame) == 9 else vectors
    vectors = vectors * _RAS if header.get("space", "").lower().startswith("r") else vectors
    lengths = np.linalg.norm(vectors, axis=1)
    return float(header["DWMRI_b-value"]) * lengths**2, vectors / np.maximum(lengths, 1e-9)[:, None]


def _is_derived(
    last: NDArray[np.float32], others: NDArray[np.float32], b: Matrix, trace_too: bool
) -> bool:
    """Whether a final volume is the scanner's own ADC map, or its trace image."""
    if (b <= _LARGEST_B0).all() or (b > _LARGEST_B0).all():
        return False
    unweighted = others[b <= _LARGEST_B0].mean(0)
    head = unweighted > unweighted.mean()
    if not head.any() or not np.ptp(last[head]):
        return False
    trace = np.exp(np.log(others[b > 0.9 * b.max()][:, head].clip(1e-3)).mean(0))
    candidates = [last[head], unweighted[head], np.log(unweighted[head] / trace)]
    _, like_b0, like_adc = np.corrcoef(candidates)[0]
    return bool(
        like_adc > max(0.95, like_b0)
        or (trace_too and np.median(np.abs(last[head] / trace - 1)) < 0.03)
    )


def _check_fittable(diffusion: Diffusion) -> None:
    weighted = diffusion.b > 0
    if weighted.all():
        raise BrainSegError(f"The diffusion series has no b0 volume (b up to {_LARGEST_B0} s/mm²).")
    spread = np.linalg.svd(outer_products(diffusion.directions[weighted]), compute_uv=False)
    if len(spread) < 6 or spread[-1] < 0.02 * spread[0]:
        raise BrainSegError(
            "The diffusion series has too few directions for a tensor. Six, well spread, are "
            "needed."
        )
    brightness = diffusion.values.mean((1, 2, 3))
    if brightness[~weighted].min() <= brightness[diffusion.b > 0.9 * diffusion.b.max()].max():
        raise BrainSegError(
            "The b-table does not match the images: a volume that it calls b0 is no brighter "
            "than the weighted ones."
        )
