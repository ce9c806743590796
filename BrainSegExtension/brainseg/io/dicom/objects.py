"""What every DICOM object that BrainSeg writes has in common."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from brainseg.core.record import ResultRecord
from brainseg.core.version import VERSION

if TYPE_CHECKING:
    from pydicom import Dataset
    from pydicom.uid import UID


MANUFACTURER = "BrainSeg"
_RECORD_GROUP, _RECORD_CREATOR = 0x0071, "BrainSeg result record"

# Type 2 attributes are written empty where the source lacks them.
_ALWAYS = (
    "PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyInstanceUID", "StudyDate",
    "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName", "FrameOfReferenceUID",
    "PositionReferenceIndicator",
)  # fmt: skip
_IF_PRESENT = (
    "SpecificCharacterSet", "IssuerOfPatientID", "StudyDescription", "PatientIdentityRemoved",
    "DeidentificationMethod", "DeidentificationMethodCodeSequence",
)  # fmt: skip


def new_uid() -> UID:
    """Under the 2.25 root, which needs no registration."""
    import pydicom

    return pydicom.uid.generate_uid(prefix=None)


def item(**attributes: object) -> Dataset:
    import pydicom

    dataset = pydicom.Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def new_object(source: Dataset, sop_class: UID, modality: str, description: str) -> Dataset:
    """The first instance of a new series in the patient, study and frame of `source`."""
    now = datetime.now()
    dataset = item(
        **dict.fromkeys(_ALWAYS),
        SOPClassUID=sop_class,
        SOPInstanceUID=new_uid(),
        InstanceCreationDate=f"{now:%Y%m%d}",
        InstanceCreationTime=f"{now:%H%M%S}",
        InstanceNumber=1,
        Modality=modality,
        SeriesInstanceUID=new_uid(),
        SeriesNumber=900,
        SeriesDescription=description,
        Manufacturer=MANUFACTURER,
        ManufacturerModelName=MANUFACTURER,
        SoftwareVersions=VERSION,
    )
    for keyword in (*_ALWAYS, *_IF_PRESENT):
        if keyword in source and not source[keyword].is_empty:
            dataset.add(source[keyword])
    return dataset


def save(dataset: Dataset, path: Path) -> None:
    """Implicit VR little endian: the one transfer syntax that every system must accept."""
    import pydicom

    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    dataset.save_as(path, enforce_file_format=True)


def decimals(values: ArrayLike) -> str:
    """Decimal strings of at most 16 characters each, as one value."""
    numbers = (np.round(np.atleast_1d(values), 5) + 0.0).tolist()
    return "\\".join(["%.10g"] * len(numbers)) % tuple(numbers)


def embed_record(dataset: Dataset, record: ResultRecord) -> None:
    block = dataset.private_block(_RECORD_GROUP, _RECORD_CREATOR, create=True)
    block.add_new(1, "UT", record.packed())


def embedded_record(dataset: Dataset, source: object) -> ResultRecord | None:
    try:
        text = dataset.private_block(_RECORD_GROUP, _RECORD_CREATOR)[1].value
    except KeyError:
        return None
    return ResultRecord.unpacked(
        text.decode("latin-1") if isinstance(text, bytes) else text, source
    )
