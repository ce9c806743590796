"""A volume becomes a DICOM MR series."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset
from pydicom.uid import MRImageStorage

from brainseg import atlas
from brainseg.align.grids import index_to_patient
from brainseg.write.dicom_object import decimal, item, new_object, new_uid, save


def write_mr_series(folder: Path, image: sitk.Image, source: Dataset, description: str) -> None:
    """One file a slice, in the patient, study and frame of `source`. Values must fit 16 bits."""
    columns, rows, _ = image.GetSize()
    column_gap, row_gap, slice_gap = image.GetSpacing()
    cosines = np.reshape(image.GetDirection(), (3, 3)).T[:2]
    dataset = new_object(source, MRImageStorage, "MR", description)
    dataset.update(
        item(
            ImageType=["DERIVED", "SECONDARY", "OTHER"],
            BodyPartExamined="BRAIN",
            PatientPosition="HFS",
            ScanningSequence="RM",
            SequenceVariant="NONE",
            MRAcquisitionType="3D",
            **dict.fromkeys(("ScanOptions", "RepetitionTime", "EchoTime", "EchoTrainLength")),
            ImageOrientationPatient=[f"{value:.10f}" for value in cosines.ravel()],
            PixelSpacing=[f"{row_gap:.8f}", f"{column_gap:.8f}"],
            SliceThickness=decimal(slice_gap),
            Rows=rows,
            Columns=columns,
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            BitsAllocated=16,
            BitsStored=16,
            HighBit=15,
            PixelRepresentation=1,
        )
    )
    folder.mkdir(parents=True, exist_ok=True)
    for index, pixels in enumerate(sitk.GetArrayViewFromImage(image)):
        dataset.SOPInstanceUID = new_uid()
        dataset.InstanceNumber = index + 1
        dataset.ImagePositionPatient = [
            decimal(mm) for mm in atlas.apply(index_to_patient(image), (0, 0, index))
        ]
        dataset.PixelData = pixels.astype("<i2").tobytes()
        save(dataset, folder / f"{index + 1:04}.dcm")
