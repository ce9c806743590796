"""The pixels of the usual uncompressed file, read without parsing its header a second time."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from pydicom import Dataset


_PLAIN_SYNTAXES = ("1.2.840.10008.1.2.1", "1.2.840.10008.1.2")  # little endian, and not compressed


@dataclass(frozen=True)
class PlainPixels:
    offset: int
    shape: tuple[int, int]
    is_signed: bool
    unused_bits: int

    @staticmethod
    def of(header: Dataset) -> PlainPixels | None:
        """None for anything but one little-endian frame of 16-bit grey values."""
        offset = getattr(header.get_item("PixelData", keep_deferred=True), "value_tell", None)
        keywords = ("BitsAllocated", "SamplesPerPixel", "PixelRepresentation", "BitsStored")
        allocated, samples, signed, stored = map(header.get, keywords)
        if not (
            offset
            and header.file_meta.get("TransferSyntaxUID") in _PLAIN_SYNTAXES
            and (allocated, samples) == (16, 1)
            and signed in (0, 1)
            and stored in range(1, 17)
            and "NumberOfFrames" not in header
        ):
            return None
        return PlainPixels(
            offset, (header.Rows, header.Columns), bool(signed), 16 - int(stored or 0)
        )

    def read(self, path: Path) -> NDArray[Any] | None:
        """None if the file has been cut short since."""
        kind, count = "<i2" if self.is_signed else "<u2", self.shape[0] * self.shape[1]
        values = np.fromfile(path, kind, count, offset=self.offset)
        if len(values) < count:
            return None
        if self.unused_bits:  # they may hold an overlay, or lack the sign
            values <<= self.unused_bits
            values >>= self.unused_bits
        return values.reshape(self.shape)
