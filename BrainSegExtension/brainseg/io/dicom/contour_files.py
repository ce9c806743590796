"""An RTSTRUCT or a DICOM Segmentation: whose it is, what it lies on, and what it holds."""

from __future__ import annotations

import warnings
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import SimpleITK as sitk

from brainseg.core.errors import BrainSegError
from brainseg.io.dicom.folder import is_dicom_file
from brainseg.io.dicom.rtstruct_reading import read_rtstruct, referenced_series
from brainseg.io.dicom.series import DicomSeries

if TYPE_CHECKING:
    from pydicom import Dataset


@dataclass(frozen=True)
class ContourFile:
    path: Path
    header: Dataset
    frames: set[str]
    series: set[str]
    types: dict[str, str]
    """Each ROI's interpreted type by its name. A segment has none."""
    automatic: set[str]
    """The names of those that say that no person had a hand in them."""

    def lies_in_frame_of(self, series: DicomSeries) -> bool:
        return series.header.get("FrameOfReferenceUID") in self.frames

    def refers_to(self, series: DicomSeries) -> bool:
        return (
            self.lies_in_frame_of(series) and series.header.get("SeriesInstanceUID") in self.series
        )


def contour_file_at(path: Path) -> ContourFile | None:
    """None for a folder, or any other kind of file."""
    import pydicom

    if not (path.is_file() and is_dicom_file(path)):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            header = pydicom.dcmread(path, defer_size="64 KB", stop_before_pixels=True, force=True)
            if header.get("Modality") == "SEG":
                series = {s.SeriesInstanceUID for s in header.get("ReferencedSeriesSequence") or []}
                how = {str(s.SegmentLabel): s.SegmentAlgorithmType for s in header.SegmentSequence}
                automatic = {name for name in how if how[name] == "AUTOMATIC"}
                frames = {str(header.get("FrameOfReferenceUID"))}
                return ContourFile(path, header, frames, series, dict.fromkeys(how, ""), automatic)
            if header.get("Modality") != "RTSTRUCT":
                return None
            rois = header.StructureSetROISequence
            kinds = {
                each.get("ReferencedROINumber"): str(each.get("RTROIInterpretedType") or "")
                for each in header.get("RTROIObservationsSequence") or []
            }
            named = {str(roi.get("ROIName") or f"ROI {roi.ROINumber}"): roi for roi in rois}
            types = {name: kinds.get(roi.ROINumber, "") for name, roi in named.items()}
            automatic = {n for n in named if named[n].get("ROIGenerationAlgorithm") == "AUTOMATIC"}
            frames = {str(roi.get("ReferencedFrameOfReferenceUID")) for roi in rois}
            return ContourFile(path, header, frames, referenced_series(header), types, automatic)
    except Exception as error:  # pydicom has no one error for a damaged file
        raise BrainSegError(f"The DICOM file {path} is damaged.") from error


def read_rois(
    path: Path, series: DicomSeries, only: Container[str] | None = None
) -> Iterator[tuple[str, sitk.Image | None]]:
    """Each ROI's or segment's name and mask. One that was never drawn has no mask."""
    if path.is_file() and is_dicom_file(path) and _modality_of(path) == "SEG":
        from brainseg.io.dicom.seg_reading import read_seg

        return read_seg(path, series, only)
    return read_rtstruct(path, series, only)


def _modality_of(path: Path) -> str:
    """Empty for a file that cannot be read, whose own reader will name the damage."""
    import pydicom

    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return str(pydicom.dcmread(path, specific_tags=["Modality"], force=True).Modality)
    return ""
