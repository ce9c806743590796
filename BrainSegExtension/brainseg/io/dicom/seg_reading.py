"""A DICOM Segmentation becomes masks on a given series of its frame of reference."""

import warnings
from collections.abc import Container, Iterator
from pathlib import Path

import highdicom
import numpy as np
import SimpleITK as sitk

from brainseg.core import limits
from brainseg.core.errors import BrainSegError
from brainseg.core.grids import image_of, resample
from brainseg.io.dicom.patients import check_same_patient
from brainseg.io.dicom.series import DicomSeries


def read_seg(
    path: Path, series: DicomSeries, only: Container[str] | None = None
) -> Iterator[tuple[str, sitk.Image | None]]:
    """Each segment's label and mask. Of a fractional one, what lies above a half counts."""
    damaged = BrainSegError(f"The DICOM Segmentation {path} is damaged, or has no regular grid.")
    try:
        with warnings.catch_warnings(action="ignore"):
            segmentation = highdicom.seg.segread(path)
            labels = {
                number: segmentation.get_segment_description(number).segment_label
                for number in segmentation.segment_numbers
            }
            size = (segmentation.Columns, segmentation.Rows, segmentation.NumberOfFrames // 20 + 1)
    except Exception as error:  # highdicom has no one error for a damaged file
        raise damaged from error
    limits.check_size(size, path, least_slices=1)
    check_same_patient({"the images": series.header, "the segmentation": segmentation})
    if segmentation.get("FrameOfReferenceUID") != (series.header.get("FrameOfReferenceUID") or 0):
        raise BrainSegError(
            f"{path} was drawn in another frame of reference than {series}, so its contours "
            "cannot be placed on it."
        )
    grid = series.grid
    for number, label in labels.items():
        if only is not None and label not in only:
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                volume = segmentation.get_volume(segment_numbers=[number])
        except Exception as error:
            raise damaged from error
        # highdicom's matrix takes (slice, row, column).
        mask = image_of((volume.array[..., 0] > 0.5).view(np.uint8), volume.affine[:, [2, 1, 0, 3]])
        yield label, resample(mask, grid, sitk.sitkNearestNeighbor)
