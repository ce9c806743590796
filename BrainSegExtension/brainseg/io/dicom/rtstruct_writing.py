"""Masks become an RT Structure Set that refers to the original images."""

from __future__ import annotations

import re
import unicodedata
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg.core import limits
from brainseg.core.checksums import box_around
from brainseg.core.errors import BrainSegError
from brainseg.core.masks import volume_cm3
from brainseg.core.names import UniqueNames
from brainseg.core.record import ResultRecord
from brainseg.core.smooth_outlines import smooth_loops
from brainseg.core.structures import Colour, Structure, as_exported
from brainseg.io.dicom.objects import decimals, embed_record, item, new_object, save
from brainseg.io.dicom.series import DicomSeries
from brainseg.io.dicom.slices import Slice

if TYPE_CHECKING:
    from pydicom import Dataset


Holes = Literal["keyhole", "nested"]

# A longer value does not fit the 16-bit length of explicit VR, to which archives convert.
_MAX_CONTOUR_BYTES = 65_000
_STUDY_SOP_CLASS = "1.2.840.10008.3.1.2.3.1"


@dataclass(frozen=True)
class Roi:
    """`mask` lies on the grid of the series."""

    name: str
    mask: sitk.Image
    colour: Colour
    interpreted_type: str
    algorithm: str = "AUTOMATIC"


def rois_of(structures: Collection[Structure], masks: Mapping[str, sitk.Image]) -> list[Roi]:
    """Of those that are not empty."""
    return [
        Roi(s.roi_name, masks[s.key], s.colour, s.interpreted_type, s.algorithm)
        for s in as_exported(structures)
        if volume_cm3(masks[s.key])
    ]


def why_not_referable(series: DicomSeries) -> str | None:
    for keyword in ("FrameOfReferenceUID", "StudyInstanceUID", "SeriesInstanceUID"):
        if not series.header.get(keyword):
            return f"The DICOM images have no {keyword}, so a structure set cannot refer to them."
    if len({(each.sop_instance_uid, each.frame_number) for each in series.slices}) < series.size[2]:
        return "The DICOM slices share one UID, so contours cannot refer to them."
    return None


def check_referable(series: DicomSeries) -> None:
    if reason := why_not_referable(series):
        raise BrainSegError(f"{reason} Export {series} again with its UIDs.")


def write_rtstruct(
    path: Path,
    series: DicomSeries,
    rois: Sequence[Roi],
    label: str = "BrainSeg",
    holes: Holes = "keyhole",
    record: ResultRecord | None = None,
) -> None:
    import pydicom

    check_referable(series)
    with warnings.catch_warnings(action="ignore"):  # about the source's values, and quoting them
        dataset = new_object(
            series.header,
            pydicom.uid.RTStructureSetStorage,
            "RTSTRUCT",
            "BrainSeg draft contours, for review",
        )
        if (
            "SpecificCharacterSet" not in dataset
            and not "".join([label, *(r.name for r in rois)]).isascii()
        ):
            dataset.SpecificCharacterSet = "ISO_IR 192"
        encodings = pydicom.charset.convert_encodings(dataset.get("SpecificCharacterSet"))
        encode = partial(pydicom.charset.encode_string, encodings=encodings)
        names = UniqueNames(64, encode)
        dataset.update(
            item(
                OperatorsName=None,
                StructureSetLabel=UniqueNames(16, encode).claim(_writable(label, encodings)),
                StructureSetDate=dataset.InstanceCreationDate,
                StructureSetTime=dataset.InstanceCreationTime,
                ApprovalStatus="UNAPPROVED",
                ReferencedFrameOfReferenceSequence=[_frame_reference(series)],
                StructureSetROISequence=[],
                ROIContourSequence=[],
                RTROIObservationsSequence=[],
            )
        )
        for number, roi in enumerate(rois, 1):
            _add_roi(dataset, number, names.claim(_writable(roi.name, encodings)), roi)
            dataset.ROIContourSequence[-1].ContourSequence = _contours(roi, series, holes)
        if record and record.findings:  # so that they reach whoever opens it in the planning system
            review = " ".join(dict.fromkeys(finding.message for finding in record.findings))
            dataset.StructureSetDescription = UniqueNames(1024, encode).claim(
                _writable(review, encodings)
            )
        if record:
            embed_record(dataset, record)
        save(dataset, path)


def _add_roi(dataset: Dataset, number: int, name: str, roi: Roi) -> None:
    dataset.StructureSetROISequence.append(
        item(
            ROINumber=number,
            ReferencedFrameOfReferenceUID=dataset.FrameOfReferenceUID,
            ROIName=name,
            ROIGenerationAlgorithm=roi.algorithm,
        )
    )
    dataset.ROIContourSequence.append(
        item(ReferencedROINumber=number, ROIDisplayColor=list(roi.colour))
    )
    dataset.RTROIObservationsSequence.append(
        item(
            ObservationNumber=number,
            ReferencedROINumber=number,
            RTROIInterpretedType=roi.interpreted_type,
            ROIInterpreter=None,
        )
    )


def _writable(text: str, encodings: list[str]) -> str:
    """The images' character set must stay, so letters outside it lose their accents or become _."""
    from pydicom import charset

    # pydicom would stretch the default repertoire, which is ASCII, to Latin-1.
    extended = [name for name in encodings if name != charset.default_encoding]

    def fit(letter: str) -> str:
        survives = charset.decode_bytes(charset.encode_string(letter, encodings), encodings, set())
        if survives == letter and any(letter.encode(name, "ignore") for name in extended):
            return letter
        return unicodedata.normalize("NFKD", letter).encode("ascii", "ignore").decode() or "_"

    return re.sub(r"[\\\x00-\x1f\x7f]", "_", "".join(map(fit, text))).strip() or "ROI"


def _image_reference(image: Slice) -> Dataset:
    reference = item(
        ReferencedSOPClassUID=image.sop_class_uid, ReferencedSOPInstanceUID=image.sop_instance_uid
    )
    if image.frame_number:
        reference.ReferencedFrameNumber = image.frame_number
    return reference


def _frame_reference(series: DicomSeries) -> Dataset:
    images = item(
        SeriesInstanceUID=series.header.SeriesInstanceUID,
        ContourImageSequence=[_image_reference(image) for image in series.slices],
    )
    study = item(
        ReferencedSOPClassUID=_STUDY_SOP_CLASS,
        ReferencedSOPInstanceUID=series.header.StudyInstanceUID,
        RTReferencedSeriesSequence=[images],
    )
    return item(
        FrameOfReferenceUID=series.header.FrameOfReferenceUID, RTReferencedStudySequence=[study]
    )


def _contours(roi: Roi, series: DicomSeries, holes: Holes) -> list[Dataset]:
    contours: list[Dataset] = []
    points = 0
    planes, stack = sitk.GetArrayViewFromImage(roi.mask), series.stack
    for image, index, first in zip(series.slices, stack.planes, stack.indices, strict=True):
        plane = planes[index]
        on_grid = replace(image, position=image.position - first[:2] @ image.steps)
        for text in _contour_data(plane != 0, 0, on_grid, holes) if plane.any() else []:
            points += (count := text.count(b"\\") // 3 + 1)
            if points > limits.MAX_CONTOUR_POINTS:
                raise BrainSegError(
                    f'"{roi.name}" needs more than {limits.MAX_CONTOUR_POINTS:,} points.'
                )
            contour = item(
                ContourImageSequence=[_image_reference(image)],
                ContourGeometricType="CLOSED_PLANAR",
                NumberOfContourPoints=count,
                ContourNumber=len(contours) + 1,
            )
            # As bytes, which implicit VR writes alike, pydicom makes no object of each number.
            contour.add_new("ContourData", "OB", text + b" " * (len(text) % 2))
            contours.append(contour)
    if not contours and planes.any():
        raise BrainSegError(f'"{roi.name}" lies between the slices of {series}, and would be lost.')
    return contours


def _contour_data(band: NDArray[np.bool_], top: int, image: Slice, holes: Holes) -> list[bytes]:
    """The loops of the rows from `top` on. Where one is too long, each half is traced by itself."""
    _, rows, columns = box_around(band[None])
    loops = smooth_loops(band[rows, columns], keyholes=holes == "keyhole")
    first = (columns.start, top + rows.start)
    data = [
        decimals((image.position + (loop + first) @ image.steps).ravel()).encode() for loop in loops
    ]
    if all(len(text) <= _MAX_CONTOUR_BYTES for text in data):
        return data
    half = (rows.start + rows.stop) // 2
    return _contour_data(band[:half], top, image, holes) + _contour_data(
        band[half:], top + half, image, holes
    )
