"""`DICOM MASK OUT` writes a structure set with rt-utils."""

import sys

import SimpleITK as sitk
from rt_utils import RTStructBuilder

if __name__ == "__main__":
    structure_set = RTStructBuilder.create_new(sys.argv[1])
    mask = sitk.GetArrayFromImage(sitk.ReadImage(sys.argv[2])).transpose(1, 2, 0) > 0
    structure_set.add_roi(mask, name="GTV")
    structure_set.save(sys.argv[3])
