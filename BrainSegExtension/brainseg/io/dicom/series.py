"""One DICOM series: where its slices lie, and their pixels."""

from __future__ import annotations

import datetime
import warnings
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg.core import limits
from brainseg.core.dates import date_in
from brainseg.core.errors import BrainSegError
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, image_of
from brainseg.core.names import printable
from brainseg.io.dicom.slices import Slice, slices_of
from brainseg.io.dicom.stack import Stack, stack_of
from brainseg.io.dicom.values import number_in
from brainseg.io.paths import for_itk
from brainseg.io.scratch import scratch_folder

if TYPE_CHECKING:
    from pydicom import Dataset


@dataclass(frozen=True)
class DicomSeries:
    """Parallel slices of one series. `header` is one of its files, without the pixels."""

    header: Dataset
    unsorted: list[Slice]
    damaged: list[Path] = field(default_factory=list)
    part: int = 0
    """From 1 up, where the series holds several volumes and this is one of them."""

    def __str__(self) -> str:
        return f'series {self.number or "without a number"} "{self.description}"'

    @property
    def number(self) -> str:
        number = number_in(self.header, "SeriesNumber")
        return ("" if number is None else f"{number:.0f}") + (f".{self.part}" if self.part else "")

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys([*(item.path for item in self.unsorted), *self.damaged]))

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
        if self.damaged:
            raise BrainSegError(
                f"The DICOM file {self.damaged[0]} is damaged or cut off. Copy it again."
            )

    @cached_property
    def stack(self) -> Stack:
        limits.check_size(self.size, f"DICOM {self}", least_slices=1)
        self.check_undamaged()
        positions = np.array([item.position for item in self.slices])
        axes = np.column_stack([*self.slices[0].steps, self._normal])
        return stack_of(positions, axes, self.size[:2], f"DICOM {self}")

    @property
    def grid(self) -> Grid:
        return self.stack.grid

    @property
    def repeats(self) -> int:
        """How many images it has at one place, at most."""
        return max(map(len, self.by_place))

    @cached_property
    def by_place(self) -> list[list[Slice]]:
        heights = [self.height(item) for item in self.slices]
        ends = [0, *(1 + np.flatnonzero(np.diff(heights) > 0.009)).tolist(), len(heights)]
        return [self.slices[start:end] for start, end in pairwise(ends)]

    def read_image(self) -> sitk.Image:
        stack, decode, volume = self.stack, lru_cache(1)(stored_values), None
        padding = np.zeros(self.size[::-1], bool) if self._padding_values else None
        for index, item in enumerate(self.slices):
            values = item.plain.read(item.path) if item.plain else None
            if values is None:
                values = decode(item.path)[(item.frame_number or 1) - 1]
            if padding is not None:
                padding[index] = _is_padding(values, self._padding_values)
            if item.rescale != (1, 0):
                values = values * np.float32(item.rescale[0]) + np.float32(item.rescale[1])
            if volume is None:
                volume = np.empty(self.size[::-1], values.dtype)
            volume = volume.astype(np.promote_types(volume.dtype, values.dtype), copy=False)
            volume[index] = values
        assert volume is not None
        if padding is not None and not padding.all():
            volume[padding] = volume[~padding].min()
        return image_of(stack.resampled(volume), stack.grid.to_patient)

    @cached_property
    def _padding_values(self) -> list[float]:
        """The ends of the range that marks what was not imaged. A padding of 0 harms nothing."""
        keywords = ("PixelPaddingValue", "PixelPaddingRangeLimit")
        values = [number_in(self.header, keyword) for keyword in keywords]
        return [value for value in values if value is not None] if any(values) else []


def _is_padding(stored: NDArray[Any], ends: list[float]) -> NDArray[np.bool_]:
    """The header may give the value as signed where the pixels are not, or the reverse."""
    if stored.dtype.itemsize == 2 and stored.dtype.kind in "iu":
        ends = np.array(ends, np.int64).astype(stored.dtype).tolist()
    return np.asarray((stored >= min(ends)) & (stored <= max(ends)))


def read_dataset(path: Path, **options: Any) -> Dataset:
    """With its transfer syntax, which a bare data set does not state."""
    import pydicom

    dataset = pydicom.dcmread(path, force=True, **options)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = (
            pydicom.uid.ImplicitVRLittleEndian if implicit else pydicom.uid.ExplicitVRLittleEndian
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
