"""Any image argument becomes a `Scan`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from brainseg import limits
from brainseg.align.grids import image_of, index_to_patient
from brainseg.errors import BrainSegError, CannotJudgeError
from brainseg.read.dicom_folder import check_same_patient, choose_series, find_series, series_at
from brainseg.read.dicom_series import DicomSeries
from brainseg.read.image_file import is_image_file, read_image_file
from brainseg.tasks import title_of

StrPath = str | os.PathLike[str]
DicomSource = StrPath | Sequence[StrPath]
ImageSource = StrPath | sitk.Image


@dataclass(frozen=True)
class Scan:
    image: sitk.Image
    series: DicomSeries | None = None


def read_series(source: DicomSource, wanted: str | None = None) -> DicomSeries:
    """One series from a folder, or from a list of its files."""
    if isinstance(source, str | os.PathLike):
        return choose_series(series_at(Path(source)), source, wanted=wanted)
    return choose_series(find_series(map(Path, source)), "the given files", wanted=wanted)


def read_scans(sources: Mapping[str, ImageSource], wanted: Mapping[str, str]) -> dict[str, Scan]:
    """MR volumes of one patient, by sequence. Several may name the same exam folder."""
    listed = cache(series_at)
    scans: dict[str, Scan] = {}
    for sequence, source in sources.items():
        title = title_of(sequence)
        series = None
        if isinstance(source, sitk.Image):
            if source.GetDimension() > 3 or source.GetNumberOfComponentsPerPixel() > 1:
                raise BrainSegError(
                    f"The {title} holds several volumes or colour channels. One is needed."
                )
            image = source
        elif is_image_file(Path(source)) and not Path(source).is_dir():
            image = read_image_file(Path(source))
        else:
            series = choose_series(listed(Path(source)), source, sequence, wanted.get(sequence))
            if series.modality not in ("MR", "OT", ""):
                raise CannotJudgeError(f"DICOM {series} is a {series.modality}, not an MR {title}.")
            if any(scan.series is series for scan in scans.values()):
                raise BrainSegError(
                    f"{source} has no {title} of its own: DICOM {series} is already in use."
                )
            image = series.read_image()
        scans[sequence] = Scan(_checked_mr(image, title), series)
    check_same_patient({name: scan.series.header for name, scan in scans.items() if scan.series})
    return scans


def _checked_mr(image: sitk.Image, title: str) -> sitk.Image:
    limits.check_size(image.GetSize(), f"The {title}")
    values = sitk.GetArrayViewFromImage(image)
    if values.dtype.kind == "c":
        raise BrainSegError(f"The {title} holds complex numbers. Give the magnitude image.")
    low, high = values.min(), values.max()
    if not np.isfinite([low, high]).all():
        finite = np.isfinite(values)
        filled = np.where(finite, values, values[finite].min() if finite.any() else 0)
        return _checked_mr(image_of(filled, index_to_patient(image)), title)
    if low == high:
        raise CannotJudgeError(f"The {title} is blank: all of its voxels have one value.")
    extent = np.multiply(image.GetSize(), image.GetSpacing())
    if not 30 <= extent.max() <= 1000:
        raise CannotJudgeError(
            f"The {title} measures {' x '.join(f'{mm:.3g}' for mm in extent)} mm, which cannot be "
            "a head. Its voxel spacing may be in the wrong unit."
        )
    some = values[::2, ::4, ::4]
    body = some[some > -500]
    if (some < -900).mean() > 0.02 and body.size and ((body > -120) & (body < 100)).mean() > 0.5:
        raise CannotJudgeError(
            f"The {title} looks like a CT: its values are Hounsfield units. An MR is needed."
        )
    return image
