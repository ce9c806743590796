"""Masks become a DICOM Segmentation that refers to the original images."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import astuple
from itertools import product
from pathlib import Path
from typing import Any

import highdicom
import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import SegmentationStorage

from brainseg.core.errors import BrainSegError
from brainseg.core.names import UniqueNames
from brainseg.core.record import ResultRecord
from brainseg.core.structures import Code, Structure
from brainseg.core.version import VERSION
from brainseg.io.dicom.objects import MANUFACTURER, embed_record, item, new_object
from brainseg.io.dicom.series import DicomSeries

_DATE = r"[12]\d{3}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_VALID = {
    "PatientSex": "[MFO]", "PatientBirthDate": _DATE, "StudyDate": _DATE,
    "StudyTime": r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?",
}  # fmt: skip


def write_seg(
    path: Path, series: DicomSeries, masks: Mapping[Structure, sitk.Image], record: ResultRecord
) -> None:
    """`masks` lie on the grid of the series, and may overlap."""
    arrays = [sitk.GetArrayViewFromImage(mask) for mask in masks.values()]
    slices = series.slices
    if slices[0].frame_number:  # one file holds all frames, in an order of its own
        used = sorted(range(len(slices)), key=lambda index: slices[index].frame_number or 0)
    else:
        used = np.flatnonzero(np.any([array.max((1, 2)) for array in arrays], 0)).tolist()
    names = UniqueNames(64)
    with warnings.catch_warnings(action="ignore"):  # about the source's values, and quoting them
        ours = new_object(series.header, SegmentationStorage, "SEG", "BrainSeg draft, for review")
        files = dict.fromkeys(slices[index].path for index in used)
        try:
            segmentation = highdicom.seg.Segmentation(
                [_source(file, ours, series) for file in files],
                np.stack([array[used] for array in arrays], -1),
                "BINARY",
                [_description(n, s, names.claim(s.roi_name)) for n, s in enumerate(masks, 1)],
                ours.SeriesInstanceUID,
                ours.SeriesNumber + 1,
                ours.SOPInstanceUID,
                1,
                MANUFACTURER,
                MANUFACTURER,
                VERSION,
                "none",
                content_label="BRAINSEG",
                series_description=ours.SeriesDescription,
            )
        except (ValueError, AttributeError, TypeError) as error:
            cause = f"{type(error).__name__} in highdicom"
            raise BrainSegError(f"A DICOM SEG cannot refer to {series} ({cause}).") from error
        segmentation.SpecificCharacterSet = "ISO_IR 192"
        segmentation.PatientName = str(series.header.get("PatientName") or "")
        embed_record(segmentation, record)
        segmentation.save_as(path, enforce_file_format=True)


def _source(file: Path, ours: Dataset, series: DicomSeries) -> Dataset:
    """As highdicom wants it: with every type 2 attribute valid or empty, and one true geometry."""
    source = pydicom.dcmread(file, stop_before_pixels=True, force=True)
    source.decode()
    source.SpecificCharacterSet = "ISO_IR 192"
    for element in ours:
        if element.is_empty and not source.get(element.keyword):
            source.add(element)
    for keyword, form in _VALID.items():
        if not re.fullmatch(form, str(source.get(keyword) or "")):
            setattr(source, keyword, None)
    grid = series.grid
    column_gap, row_gap, slice_gap = (f"{mm:.8f}" for mm in grid.spacing)
    measures = item(
        PixelSpacing=[row_gap, column_gap], SliceThickness=slice_gap, SpacingBetweenSlices=slice_gap
    )
    cosines = (grid.to_patient[:3, :3] / grid.spacing).T[:2].ravel()
    orientation = item(ImageOrientationPatient=[f"{value:.10f}" for value in cosines])
    if frames := source.get("PerFrameFunctionalGroupsSequence"):
        groups = item(PixelMeasuresSequence=[measures], PlaneOrientationSequence=[orientation])
        source.SharedFunctionalGroupsSequence = source.get("SharedFunctionalGroupsSequence") or [
            item()
        ]
        source.SharedFunctionalGroupsSequence[0].update(groups)
        for frame, group in product(frames, groups):
            frame.pop(group.tag, None)
    else:
        source.update(measures)
        source.update(orientation)
    return source


def _description(number: int, structure: Structure, label: str) -> Any:
    def coded(code: Code) -> Any:
        scheme, value, meaning = astuple(code)
        return highdicom.sr.CodedConcept(value, scheme, meaning)

    algorithm = highdicom.AlgorithmIdentificationSequence(
        MANUFACTURER, codes.cid7162.ArtificialIntelligence, VERSION
    )
    return highdicom.seg.SegmentDescription(
        number,
        label.replace("\\", "_"),
        coded(structure.category),
        coded(structure.code),
        structure.algorithm,
        None if structure.algorithm == "MANUAL" else algorithm,
        display_color=highdicom.color.CIELabColor.from_rgb(*structure.colour),
    )
