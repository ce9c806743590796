"""`OUT X Y Z NAME=IMAGE...` writes each image as DICOM with that spacing, as one patient's exam."""

import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from brainseg.core import geometry
from brainseg.core.grids import Grid, in_lps_order, resample
from brainseg.io.dicom.mr_writing import write_mr_series
from brainseg.io.dicom.objects import item, new_uid
from brainseg.io.scan import read_scans

if __name__ == "__main__":
    out, spacing = Path(sys.argv[1]), np.array(sys.argv[2:5], float)
    patient = item(PatientID="BENCHMARK", StudyInstanceUID=new_uid(), FrameOfReferenceUID=new_uid())
    for name, scan in read_scans(dict(text.split("=", 1) for text in sys.argv[5:]), {}).items():
        image = in_lps_order(scan.image)
        own = Grid.of(image)
        step = spacing / own.spacing
        grid = Grid(
            tuple((own.size // step).astype(int).tolist()),
            own.to_patient @ geometry.affine(np.diag(step), (0, 0, 0)),
        )
        fine = sitk.RescaleIntensity(resample(image, grid, pixel_type=sitk.sitkFloat32), 0, 4000)
        write_mr_series(out / name, fine, patient, name)
