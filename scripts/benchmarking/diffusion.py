"""`make CASE OUT N` writes a raw series of N volumes; `fit FILE` times our fit and DIPY's.

`errors CASE OURS THEIRS` holds two folders of maps against the case's own.
"""

import sys
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from dipy.core.gradients import gradient_table
from dipy.reconst.dti import TensorModel

from brainseg.core import geometry
from brainseg.core.grids import Grid, image_of, values_on
from brainseg.io.diffusion import diffusion_of
from brainseg.io.volumes import read_volumes
from brainseg.learning.simulation.randomness import rotation_about
from brainseg.maps.tensor import fit_maps, foreground


def make(case: Path, out: Path, count: int) -> None:
    """As Rahmat et al. acquired it, from a patient's p and q, with the head moving throughout."""
    generator = np.random.default_rng(0)
    maps = [sitk.ReadImage(case / f"{name}.nii.gz") for name in "pq"]
    centre = Grid.of(maps[0]).corners.mean(0)
    b = np.append(
        0, np.repeat([350, 650, 1000, 1300, 1600], 13) if count == 66 else [1000] * (count - 1)
    )
    directions = generator.normal(size=(len(b), 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    volumes = []
    for weight, direction in zip(b, directions, strict=True):
        moved = generator.normal(0, bool(weight), (2, 3))
        pose = geometry.affine(rotation_about(0.015 * moved[0]), centre + moved[1])
        p, q = (
            np.nan_to_num(values_on(image, Grid.centred((96, 96, 63), 2.0, pose))).clip(0) / 1e6
            for image in maps
        )
        diffusivity = p / np.sqrt(3) + q / np.sqrt(6) * (3 * direction[1] ** 2 - 1)
        signal = 3e4 * np.sqrt(p) * np.exp(-weight * diffusivity)
        volumes.append(np.abs(signal + generator.normal(0, 15, p.shape)).astype(np.int16))
    first = Grid.centred((96, 96, 63), 2.0, geometry.affine(np.eye(3), centre))
    sitk.WriteImage(
        sitk.JoinSeries([image_of(volume, first.to_patient) for volume in volumes]), out
    )
    np.savetxt(out.with_suffix(".bval"), b[None])
    np.savetxt(out.with_suffix(".bvec"), directions.T)


def fit(path: Path) -> None:
    series = diffusion_of(read_volumes(path, "dwi"))
    head = foreground(series.values[series.b == 0].mean(0))
    start = time.perf_counter()
    fit_maps(series)
    middle = time.perf_counter()
    model = TensorModel(gradient_table(series.b, bvecs=series.directions), fit_method="WLS")
    model.fit(np.moveaxis(series.values, 0, -1), mask=head)
    ours, theirs = middle - start, time.perf_counter() - middle
    print(
        f"tensor fit, {head.sum():,} voxels x {len(series.b)}: {ours:.2f} s, DIPY {theirs:.2f} s; "
        f"{theirs / ours:.1f}x"
    )


def errors(case: Path, ours: Path, theirs: Path) -> None:
    for name in "pq":
        found = [sitk.ReadImage(folder / f"{name}.nii.gz") for folder in (ours, theirs)]
        true = values_on(sitk.ReadImage(case / f"{name}.nii.gz"), Grid.of(found[0]))
        now, before = (
            np.abs(1e6 * sitk.GetArrayFromImage(each) - true)[true > 0].mean() for each in found
        )
        print(f"    mean error of {name}, in 10⁻⁶ mm²/s: {now:.1f}; 0.2.0 {before:.1f}")


if __name__ == "__main__":
    if sys.argv[1] == "make":
        make(Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]))
    elif sys.argv[1] == "errors":
        errors(*map(Path, sys.argv[2:]))
    else:
        fit(Path(sys.argv[2]))
