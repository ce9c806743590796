"""Any image argument becomes a `Scan`."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from brainseg.core import limits
from brainseg.core.errors import BrainSegError, CannotJudgeError
from brainseg.core.grids import image_of, in_lps_order, index_to_patient
from brainseg.core.sequences import title_of
from brainseg.core.sources import DicomSource, ImageSource, paths_of
from brainseg.io.dicom.folder import choose_series, find_series, series_at
from brainseg.io.dicom.series import DicomSeries
from brainseg.io.image_file import is_image_file, read_image_file

if TYPE_CHECKING:
    from pydicom import Dataset


@dataclass(frozen=True)
class Scan:
    image: sitk.Image
    series: DicomSeries | None = None

    @property
    def header(self) -> Dataset | None:
        return self.series.header if self.series else None


Source = ImageSource | DicomSeries | Scan
"""What a caller gave, or what has been found or read from it already."""


def image_file_in(source: DicomSource) -> Path | None:
    """None where the source is DICOM."""
    return next((p for p in paths_of([source]) if is_image_file(p) and not p.is_dir()), None)


def series_in(source: DicomSource) -> list[DicomSeries]:
    if isinstance(source, str | os.PathLike):
        return series_at(Path(source))
    return find_series(map(Path, source))


def place_of(source: DicomSource) -> object:
    return source if isinstance(source, str | os.PathLike) else "the given files"


def read_series(source: DicomSource, wanted: str | None = None) -> DicomSeries:
    """One series from a folder, or from a list of its files."""
    return choose_series(series_in(source), place_of(source), wanted=wanted)


def scan_of_series(series: DicomSeries, title: str) -> Scan:
    return Scan(_checked(series.read_image(), title), series)


def read_scan(source: Source, title: str, choose: Callable[[DicomSource], DicomSeries]) -> Scan:
    """One volume of any modality that could be a head."""
    if isinstance(source, Scan):
        return source
    if isinstance(source, DicomSeries):
        return scan_of_series(source, title)
    if isinstance(source, sitk.Image):
        if source.GetDimension() > 3 or source.GetNumberOfComponentsPerPixel() > 1:
            raise BrainSegError(
                f"The {title} holds several volumes or colour channels. One is needed."
            )
        return Scan(_checked(source, title))
    if path := image_file_in(source):
        return Scan(_checked(read_image_file(path), title))
    return scan_of_series(choose(source), title)


def read_scans(sources: Mapping[str, Source], wanted: Mapping[str, str]) -> dict[str, Scan]:
    """MR volumes by sequence. Whether they are of one patient is for the caller to check."""
    scans: dict[str, Scan] = {}

    def choose(sequence: str, source: DicomSource) -> DicomSeries:
        return choose_series(series_in(source), place_of(source), sequence, wanted.get(sequence))

    for sequence, source in sources.items():
        scan = read_scan(source, title := title_of(sequence), partial(choose, sequence))
        if (series := scan.series) and series.modality not in ("MR", "OT", ""):
            raise CannotJudgeError(f"DICOM {series} is a {series.modality}, not an MR {title}.")
        if series and any(_is_same(series, other.series) for other in scans.values()):
            raise BrainSegError(
                f"There is no {title} of its own: DICOM {series} is already in use."
            )
        scans[sequence] = scan
        if looks_like_ct(scans[sequence].image):
            raise CannotJudgeError(
                f"The {title_of(sequence)} looks like a CT: its values are Hounsfield units. An "
                "MR is needed."
            )
    return scans


def _is_same(series: DicomSeries, other: DicomSeries | None) -> bool:
    return other is not None and (series.files, series.part) == (other.files, other.part)


def looks_like_ct(image: sitk.Image) -> bool:
    some = sitk.GetArrayViewFromImage(image)[::2, ::4, ::4]
    body = some[some > -500]
    return bool(
        (some < -900).mean() > 0.02 and body.size and ((body > -120) & (body < 100)).mean() > 0.5
    )


def _checked(image: sitk.Image, title: str) -> sitk.Image:
    limits.check_size(image.GetSize(), f"The {title}")
    values = sitk.GetArrayViewFromImage(image)
    if values.dtype.kind == "c":
        raise BrainSegError(f"The {title} holds complex numbers. Give the magnitude image.")
    low, high = values.min(), values.max()
    if not np.isfinite([low, high]).all():
        finite = np.isfinite(values)
        filled = np.where(finite, values, values[finite].min() if finite.any() else 0)
        return _checked(image_of(filled, index_to_patient(image)), title)
    if low == high:
        raise CannotJudgeError(f"The {title} is blank: all of its voxels have one value.")
    extent = np.multiply(image.GetSize(), image.GetSpacing())
    if not 30 <= extent.max() <= 1000:
        raise CannotJudgeError(
            f"The {title} measures {' x '.join(f'{mm:.3g}' for mm in extent)} mm, which cannot be "
            "a head. Its voxel spacing may be in the wrong unit."
        )
    return image


def fingerprint(t1c: sitk.Image) -> str:
    """The same for one image in any file format or axis order."""
    ordered = in_lps_order(t1c)
    some = sitk.GetArrayViewFromImage(ordered)[::2, ::3, ::3].astype(np.float32)
    return hashlib.sha256(some.tobytes()).hexdigest()[:16]
