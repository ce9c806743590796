"""A volume becomes a DICOM MR series."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from brainseg.core import geometry
from brainseg.core.grids import index_to_patient
from brainseg.io.dicom.objects import decimals, item, new_object, new_uid, save
from brainseg.io.dicom.series import DicomSeries

if TYPE_CHECKING:
    from pydicom import Dataset


def write_mr_series(
    folder: Path,
    image: sitk.Image,
    source: Dataset,
    description: str,
    reformat_of: DicomSeries | None = None,
) -> None:
    """One file a slice, in the patient, study and frame of `source`."""
    import pydicom

    columns, rows, _ = image.GetSize()
    column_gap, row_gap, slice_gap = image.GetSpacing()
    cosines = np.reshape(image.GetDirection(), (3, 3)).T[:2]
    dataset = new_object(source, pydicom.uid.MRImageStorage, "MR", description)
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
            SliceThickness=decimals(slice_gap),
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
    if image.GetPixelID() not in (sitk.sitkInt16, sitk.sitkUInt8):
        image = _in_16_bits(sitk.Cast(image, sitk.sitkFloat32))
    if reformat_of:
        dataset.update(_derivation(reformat_of))
    folder.mkdir(parents=True, exist_ok=True)
    for index, pixels in enumerate(sitk.GetArrayViewFromImage(image)):
        dataset.SOPInstanceUID = new_uid()
        dataset.InstanceNumber = index + 1
        dataset.ImagePositionPatient = decimals(
            geometry.apply(index_to_patient(image), (0, 0, index))
        )
        dataset.PixelData = pixels.astype("<i2").tobytes()
        save(dataset, folder / f"{index + 1:04}.dcm")


def _in_16_bits(image: sitk.Image) -> sitk.Image:
    """MR values have no unit, so they may be scaled."""
    largest = float(np.abs(sitk.GetArrayViewFromImage(image)).max())
    return sitk.Round(image if 200 <= largest <= 32767 or not largest else image * (4095 / largest))


def _derivation(series: DicomSeries) -> Dataset:
    instances = {(s.sop_class_uid, s.sop_instance_uid): None for s in series.slices}
    return item(
        ImageType=["DERIVED", "SECONDARY", "MPR"],
        PatientPosition=series.header.get("PatientPosition"),
        DerivationDescription="Axial reformat by linear interpolation",
        SourceImageSequence=[
            item(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=instance)
            for sop_class, instance in instances
        ],
    )
