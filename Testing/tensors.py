"""Diffusion series with a known tensor at the voxel (4, 4, 3)."""

import nibabel
import numpy as np

from builders import turned

EIGENVALUES = np.array([1.7e-3, 0.5e-3, 0.2e-3])
TENSOR = turned((20, 35, -50)) @ np.diag(EIGENVALUES) @ turned((20, 35, -50)).T
P, Q = np.sqrt(3) * EIGENVALUES.mean(), np.linalg.norm(EIGENVALUES - EIGENVALUES.mean())
B = np.array([0.0] + [1000] * 8 + [2000] * 8)
VECTORS = np.random.default_rng(1).normal(size=(17, 3))
VECTORS /= np.linalg.norm(VECTORS, axis=1, keepdims=True)
VECTORS[0] = 0


def phantom():
    """(x, y, z, volume): one tensor, scaled from voxel to voxel, under an uneven S0."""
    generator = np.random.default_rng(0)
    scale, s0 = generator.uniform(0.7, 1.3, (8, 8, 6, 1)), generator.uniform(500, 900, (8, 8, 6, 1))
    scale[4, 4, 3] = 1
    return s0 * np.exp(-scale * B * np.einsum("ni,ij,nj->n", VECTORS, TENSOR, VECTORS))


def save(folder, values=None, b=B, vectors=VECTORS.T, **style):
    values = phantom() if values is None else values
    nibabel.save(
        nibabel.Nifti1Image(values.astype(np.float32), np.diag([2.0, 2, 2, 1])),
        folder / "dwi.nii.gz",
    )
    np.savetxt(folder / "dwi.bval", b[None], **style)
    np.savetxt(folder / "dwi.bvec", vectors, **style)
    return folder / "dwi.nii.gz"


def nrrd(path, values, kind, *fields):
    sizes = " ".join(map(str, np.roll(values.shape, 1)))
    header = [
        "NRRD0005",
        "type: float",
        "dimension: 4",
        "space: right-anterior-superior",
        f"sizes: {sizes}",
        "space directions: none (2,0,0) (0,2,0) (0,0,2)",
        f"kinds: {kind} domain domain domain",
        "endian: little",
        "encoding: raw",
        "space origin: (0,0,0)",
        "measurement frame: (0,1,0) (1,0,0) (0,0,1)",
        *fields,
    ]
    path.write_bytes(
        "\n".join([*header, "", ""]).encode()
        + np.moveaxis(values, -1, 0).astype("<f4").tobytes("F")
    )
    return path


def dwi_nrrd(path):
    gradients = VECTORS * np.sqrt(B / 2000)[:, None]
    lines = [f"DWMRI_gradient_{n:04}:={x} {y} {z}" for n, (x, y, z) in enumerate(gradients)]
    return nrrd(path, phantom(), "list", "modality:=DWMRI", "DWMRI_b-value:=2000", *lines)


def tensor_nrrd(path):
    return nrrd(path, np.tile(TENSOR.ravel(), (8, 8, 6, 1)), "3D-matrix")


def signals(p, q, b, vectors):
    """(volume, z, y, x) from maps in 10⁻⁶ mm²/s, with every fibre running from front to back."""
    mean, spread = p.clip(0) / 1e6 / np.sqrt(3), q.clip(0) / 1e6 / np.sqrt(6)
    along = (3 * vectors[:, 1] ** 2 - 1)[:, None, None, None]
    return 4e4 * np.sqrt(mean) * np.exp(-b[:, None, None, None] * (mean + spread * along))
