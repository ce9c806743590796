"""One DICOM series: where its slices lie, and their pixels."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset

from brainseg import atlas, limits
from brainseg.align.grids import image_of
from brainseg.atlas import Matrix
from brainseg.errors import BrainSegError
from brainseg.read.sequences import guess_sequence

# Scanners round positions; a slice further than this from its place in the stack is misplaced.
_POSITION_TOLERANCE_MM = 0.1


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


def slices_of(path: Path, header: Dataset) -> Iterator[Slice]:
    """The positioned frames of one file; none if it does not say where it lies."""
    frames = header.get("PerFrameFunctionalGroupsSequence")
    if not frames and int(header.get("NumberOfFrames") or 1) > 1:
        return
    shared = (header.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]

    def value(frame: Dataset, group: str, keyword: str) -> Any:
        return (frame.get(group) or shared.get(group) or [header])[0].get(keyword)

    for number, frame in enumerate(frames or [Dataset()], 1):
        position = value(frame, "PlanePositionSequence", "ImagePositionPatient")
        cosines = value(frame, "PlaneOrientationSequence", "ImageOrientationPatient")
        spacing = value(frame, "PixelMeasuresSequence", "PixelSpacing")
        if position and cosines and spacing:
            row_gap, column_gap = map(float, spacing)
            slope, intercept = (
                value(frame, "PixelValueTransformationSequence", keyword)
                for keyword in ("RescaleSlope", "RescaleIntercept")
            )
            yield Slice(
                path,
                str(header.SOPClassUID),
                str(header.SOPInstanceUID),
                number if frames else None,
                np.array(position, float).reshape(3),
                np.array(cosines, float).reshape(2, 3) * [[column_gap], [row_gap]],
                (int(header.Columns), int(header.Rows)),
                (float(slope or 1), float(intercept or 0)),
            )


@dataclass(frozen=True)
class DicomSeries:
    """Parallel slices of one series. `header` is one of its files, without the pixels."""

    header: Dataset
    unsorted: list[Slice]

    def __str__(self) -> str:
        return (
            f'series {self.header.get("SeriesNumber") or "without a number"} "{self.description}"'
        )

    @property
    def description(self) -> str:
        return str(self.header.get("SeriesDescription") or self.header.get("ProtocolName") or "")

    @property
    def modality(self) -> str:
        return str(self.header.get("Modality") or "")

    @property
    def sequence(self) -> str | None:
        agent = str(self.header.get("ContrastBolusAgent") or "").lower()
        given = agent not in ("", "no", "none") or bool(
            self.header.get("ContrastBolusAgentSequence")
        )
        return guess_sequence(self.description, given) if self.modality == "MR" else None

    @property
    def size(self) -> tuple[int, int, int]:
        return (*self.unsorted[0].size, len(self.unsorted))

    @cached_property
    def _normal(self) -> Matrix:
        steps = self.unsorted[0].steps
        lengths = np.linalg.norm(steps, axis=1)
        normal = np.cross(*steps)
        if not np.linalg.norm(normal) > 0.99999 * lengths.prod():
            raise BrainSegError(f"The orientation or pixel spacing of {self} is not valid.")
        return np.asarray(normal / np.linalg.norm(normal))

    @cached_property
    def slices(self) -> list[Slice]:
        return sorted(self.unsorted, key=lambda item: float(item.position @ self._normal))

    @cached_property
    def to_patient(self) -> Matrix:
        """From voxel index to LPS. Refuses a stack that no regular grid describes."""
        limits.check_size(self.size, f"DICOM {self}")
        positions = np.array([item.position for item in self.slices])
        heights = positions @ self._normal
        gaps = np.diff(heights)
        if gaps.min() < 0.01:
            raise BrainSegError(
                f"DICOM {self} has more than one image at {heights[gaps.argmin()]:.1f} mm (several "
                "echoes, phases or copies). Export one volume."
            )
        even = np.linspace(heights[0], heights[-1], len(heights))
        if not np.abs(heights - even).max() <= _POSITION_TOLERANCE_MM:
            usual = np.sort(gaps)[(len(gaps) - 1) // 2]
            worst = np.abs(gaps - usual).argmax()
            raise BrainSegError(
                f"DICOM {self} has a gap of {gaps[worst]:.2f} mm between its slices at "
                f"{heights[worst]:.1f} and {heights[worst + 1]:.1f} mm, where {usual:.2f} mm is "
                "usual. A file is missing or damaged, or the spacing is uneven."
            )
        drift = positions - positions[0] - np.outer(heights - heights[0], self._normal)
        sideways = np.linalg.norm(drift, axis=1).max()
        if sideways > 2 * _POSITION_TOLERANCE_MM:
            raise BrainSegError(
                f"The slices of DICOM {self} shift sideways by {sideways:.1f} mm (gantry tilt). "
                "Export a reformat without tilt."
            )
        axes = np.column_stack([*self.slices[0].steps, self._normal * (even[1] - even[0])])
        return atlas.affine(axes, positions[0])

    def read_image(self) -> sitk.Image:
        to_patient = self.to_patient
        volume, decoded = None, None
        for index, item in enumerate(self.slices):
            if decoded is None or decoded.path != item.path:
                decoded, frames = item, _decode(item)
            if item.rescale != decoded.rescale:
                raise BrainSegError(
                    f"The frames of {item.path} differ in intensity scale. Export single frames."
                )
            if volume is None:
                volume = np.empty(self.size[::-1], frames.dtype)
            volume = volume.astype(np.promote_types(volume.dtype, frames.dtype), copy=False)
            volume[index] = frames[(item.frame_number or 1) - 1]
        assert volume is not None
        return image_of(volume, to_patient)


def _decode(item: Slice) -> np.ndarray[Any, Any]:
    """GDCM, inside SimpleITK, decodes every usual compression without plug-ins."""
    try:
        frames = sitk.GetArrayFromImage(sitk.ReadImage(item.path, imageIO="GDCMImageIO"))
    except RuntimeError as error:
        raise BrainSegError(
            f"Cannot decode the pixels of {item.path}; the file is damaged."
        ) from error
    if frames.shape[1:] != item.size[::-1]:
        raise BrainSegError(f"{item.path} is not a greyscale image.")
    return frames.astype(np.float32) if frames.dtype == np.float64 else frames
