"""`EXAM OUT` writes the exam as 512 x 512 x 512 voxels, and among 10,000 other DICOM files."""

import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from brainseg import atlas
from brainseg.align.grids import Grid, resample
from brainseg.read.scan import read_series
from brainseg.write.dicom_series import write_mr_series

if __name__ == "__main__":
    exam, out = map(Path, sys.argv[1:])
    series = read_series(exam)
    image = series.read_image()
    cube = Grid.centred((512,) * 3, 0.42, atlas.affine(np.eye(3), Grid.of(image).corners.mean(0)))
    write_mr_series(out / "cube", resample(image, cube), series.header, "T1 post")
    write_mr_series(out / "crowd" / "t1c", image, series.header, "T1 post")
    for number in range(100):
        write_mr_series(
            out / "crowd" / str(number),
            sitk.Image(64, 64, 100, sitk.sitkInt16),
            series.header,
            "T2",
        )
