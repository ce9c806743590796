"""One DICOM series: where its slices lie, and their pixels."""

import datetime
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
import SimpleITK as sitk
from numpy.typing import NDArray
from pydicom import Dataset, uid

from brainseg.core import geometry, limits
from brainseg.core.dates import date_in
from brainseg.core.errors import BrainSegError
from brainseg.core.geometry import Matrix
from brainseg.core.grids import image_of
from brainseg.core.names import printable
from brainseg.core.sequences import guess_sequence
from brainseg.io.paths import for_itk
from brainseg.io.scratch import scratch_folder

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
    instance_number: int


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
        if all(
            values and "" not in values and None not in values
            for values in (position, cosines, spacing)
        ):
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
                int(header.get("InstanceNumber") or 0),
            )


@dataclass(frozen=True)
class DicomSeries:
    """Parallel slices of one series. `header` is one of its files, without the pixels."""

    header: Dataset
    unsorted: list[Slice]
    cut_off: list[Path] = field(default_factory=list)

    def __str__(self) -> str:
        return (
            f'series {self.header.get("SeriesNumber") or "without a number"} "{self.description}"'
        )

    @property
    def description(self) -> str:
        text = str(self.header.get("SeriesDescription") or self.header.get("ProtocolName") or "")
        return printable(" ".join(text.split()))

    @property
    def date(self) -> datetime.date | None:
        return date_in(self.header.get("StudyDate"))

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

    def height(self, item: Slice) -> float:
        return float(item.position @ self._normal)

    @cached_property
    def slices(self) -> list[Slice]:
        return sorted(self.unsorted, key=self.height)

    def check_undamaged(self) -> None:
        if self.cut_off:
            raise BrainSegError(
                f"The DICOM file {self.cut_off[0]} is damaged: its pixels are cut off. Copy it "
                "again."
            )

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
        return geometry.affine(axes, positions[0])

    def read_image(self) -> sitk.Image:
        to_patient = self.to_patient
        self.check_undamaged()
        decode, volume = lru_cache(1)(stored_values), None
        for index, item in enumerate(self.slices):
            values = decode(item.path)[(item.frame_number or 1) - 1]
            if item.rescale != (1, 0):
                values = values * np.float32(item.rescale[0]) + np.float32(item.rescale[1])
            if volume is None:
                volume = np.empty(self.size[::-1], values.dtype)
            volume = volume.astype(np.promote_types(volume.dtype, values.dtype), copy=False)
            volume[index] = values
        assert volume is not None
        return image_of(volume, to_patient)


def read_dataset(path: Path, **options: Any) -> Dataset:
    """With its transfer syntax, which a bare data set does not state."""
    dataset = pydicom.dcmread(path, force=True, **options)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        )
    return dataset


def stored_values(path: Path) -> NDArray[Any]:
    """A file's (frame, row, column) values, before any rescale."""
    try:
        with warnings.catch_warnings(action="ignore"):
            dataset = read_dataset(path)
            if dataset.file_meta.TransferSyntaxUID.is_compressed:
                values = _decompressed(path, dataset)
            else:
                values = dataset.pixel_array
        frames = values.reshape(
            int(dataset.get("NumberOfFrames") or 1), dataset.Rows, dataset.Columns
        )
    except Exception as error:  # neither library has one error for a damaged file
        raise BrainSegError(f"Cannot decode {path}: it is damaged, or not greyscale.") from error
    return frames.astype(frames.dtype.newbyteorder("="), copy=False)


def _decompressed(path: Path, dataset: Dataset) -> NDArray[Any]:
    """GDCM, inside SimpleITK, needs no plug-ins. It applies the first frame's rescale to all."""
    inverted = dataset.get("PhotometricInterpretation") == "MONOCHROME1"
    with scratch_folder() if inverted else nullcontext() as scratch:
        if scratch:  # GDCM would invert these values, which are only to be shown inverted
            dataset.PhotometricInterpretation = "MONOCHROME2"
            dataset.save_as(path := Path(scratch, "plain.dcm"))
        values = sitk.GetArrayFromImage(sitk.ReadImage(for_itk(path), imageIO="GDCMImageIO"))
    slope, intercept = next((item.rescale for item in slices_of(path, dataset)), (1, 0))
    return (
        values
        if (slope, intercept) == (1, 0)
        else ((values - intercept) / slope).astype(np.float32)
    )
