"""The frames of one DICOM file: where each lies, and what sets it apart from others there."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from brainseg.core.geometry import Matrix
from brainseg.io.dicom.plain_pixels import PlainPixels
from brainseg.io.dicom.values import number_in, numbers_in, words_in

if TYPE_CHECKING:
    from pydicom import Dataset


_UNITED_IMAGING_TILES = 0x00651051
_SHARED_GROUPS = 0x52009229


@dataclass(frozen=True)
class Variant:
    """What can differ between the volumes of one series. The first that does tells them apart."""

    image_type: tuple[str, ...]
    echo_time_ms: float | None
    agent: str
    time_point: float | None


@dataclass(frozen=True)
class Slice:
    path: Path
    sop_class_uid: str
    sop_instance_uid: str
    frame_number: int | None
    position: Matrix
    steps: Matrix
    """The millimetres moved by one column and by one row, as two vectors."""
    size: tuple[int, int]
    rescale: tuple[float, float]
    instance_number: int
    variant: Variant
    plain: PlainPixels | None = None


def is_mosaic(header: Dataset) -> bool:
    return not {"MOSAIC", "VFRAME"}.isdisjoint(words_in(header, "ImageType"))


def group_of(header: Dataset, frame: Dataset, group: str) -> Dataset:
    """Where a frame's attributes of one kind lie: with it, with all frames, or in the header."""
    shared = header[_SHARED_GROUPS].value[:1] if _SHARED_GROUPS in header else []
    holders = (holder.get(group) for holder in (frame, *shared) if len(holder))
    found: Dataset = next(filter(None, holders), [header])[0]
    return found


def slices_of(path: Path, header: Dataset) -> Iterator[Slice]:
    """The positioned frames of one file; none if it does not say where it lies."""
    import pydicom

    frames = header.get("PerFrameFunctionalGroupsSequence")
    if not frames and (number_in(header, "NumberOfFrames") or 1) > 1:
        return
    for number, frame in enumerate(frames or [pydicom.Dataset()], 1):
        position, cosines, spacing, slope, intercept = (
            numbers_in(group_of(header, frame, group), keyword)
            for group, keyword in (
                ("PlanePositionSequence", "ImagePositionPatient"),
                ("PlaneOrientationSequence", "ImageOrientationPatient"),
                ("PixelMeasuresSequence", "PixelSpacing"),
                ("PixelValueTransformationSequence", "RescaleSlope"),
                ("PixelValueTransformationSequence", "RescaleIntercept"),
            )
        )
        if not position and is_mosaic(header) and _UNITED_IMAGING_TILES in header:
            position = [0, 0, 0]  # the positions are its tiles', and dcm2niix reads those
        if position and cosines and spacing:
            row_gap, column_gap = spacing
            yield Slice(
                path,
                str(header.SOPClassUID),
                str(header.SOPInstanceUID),
                number if frames else None,
                np.array(position, float).reshape(3),
                np.array(cosines).reshape(2, 3) * [[column_gap], [row_gap]],
                (int(header.Columns), int(header.Rows)),
                (next(filter(None, slope), 1.0), next(iter(intercept), 0.0)),
                int(number_in(header, "InstanceNumber") or 0),
                _variant(header, frame),
                PlainPixels.of(header),
            )


def _variant(header: Dataset, frame: Dataset) -> Variant:
    kind, echo, content = (
        group_of(header, frame, group)
        for group in ("MRImageFrameTypeSequence", "MREchoSequence", "FrameContentSequence")
    )
    agent = str(header.get("ContrastBolusAgent") or "").strip().lower()
    return Variant(
        words_in(kind, "FrameType") or words_in(header, "ImageType"),
        number_in(echo, "EffectiveEchoTime") or number_in(header, "EchoTime"),
        "given"
        if header.get("ContrastBolusAgentSequence")
        else ""
        if agent in ("no", "none", "0")
        else agent,
        number_in(content, "TemporalPositionIndex")
        or number_in(header, "TemporalPositionIdentifier")
        or number_in(header, "AcquisitionNumber"),
    )
