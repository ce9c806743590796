"""`EXAM OUT` writes the exam as cubes of up to 512³ voxels, and among up to 10,000 other files."""

import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from brainseg.core import geometry
from brainseg.core.grids import Grid, resample
from brainseg.io.dicom.mr_writing import write_mr_series
from brainseg.io.scan import read_series

if __name__ == "__main__":
    exam, out = map(Path, sys.argv[1:])
    series = read_series(exam)
    image = series.read_image()
    pose = geometry.affine(np.eye(3), Grid.of(image).corners.mean(0))
    for side in (256, 512):
        cube = resample(image, Grid.centred((side,) * 3, 215 / side, pose))
        write_mr_series(out / f"cube-{side}", cube, series.header, "T1 post")
    for files in (2500, 10_000):
        crowd, other = out / f"crowd-{files}", sitk.Image(64, 64, 100, sitk.sitkInt16)
        write_mr_series(crowd / "t1c", image, series.header, "T1 post")
        for number in range(files // 100):
            write_mr_series(crowd / str(number), other, series.header, "T2")
