"""NIfTI, NRRD and MetaImage files."""

import gzip
import math
import os
import re
import zlib
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from brainseg.core import geometry, limits
from brainseg.core.errors import BrainSegError
from brainseg.core.grids import corner_indices, index_to_patient
from brainseg.core.masks import with_whole_numbers
from brainseg.io.paths import for_itk

_READERS = {
    ".nii": "NiftiImageIO",
    ".nii.gz": "NiftiImageIO",
    ".nrrd": "NrrdImageIO",
    ".nhdr": "NrrdImageIO",
    ".mha": "MetaImageIO",
    ".mhd": "MetaImageIO",
}
_METAIMAGE_AXES = {"TransformMatrix", "Rotation", "Orientation"}


def is_image_file(path: Path) -> bool:
    return path.name.lower().endswith(tuple(_READERS))


def image_stem(path: Path) -> str:
    return path.name[: path.name.lower().removesuffix(".gz").rindex(".")]


def read_image_file(path: Path) -> sitk.Image:
    """One volume, even if the file stores it in more dimensions."""
    return _first_volume(read_any_file(path, one_volume=True))


def read_label_map(path: Path) -> sitk.Image:
    labels = with_whole_numbers(read_image_file(path))
    values = sitk.GetArrayViewFromImage(labels)
    if values.dtype.kind == "f" and (values % 1).any():
        raise BrainSegError(
            f"{path} has values between its labels. It may hold probabilities, or have been "
            "resampled with interpolation."
        )
    return labels


def _first_volume(image: sitk.Image) -> sitk.Image:
    extra = image.GetDimension() - 3
    return image[(slice(None),) * 3 + (0,) * extra] if extra else image


def read_any_file(path: Path, one_volume: bool = False) -> sitk.Image:
    if not path.is_file():
        raise BrainSegError(f"There is no file {path}.")
    image_io = next((io for end, io in _READERS.items() if path.name.lower().endswith(end)), None)
    if image_io is None:
        raise BrainSegError(
            f"{path} is not a NIfTI, NRRD or MetaImage file ({', '.join(_READERS)})."
        )
    if path.suffix == ".gz" and path.with_suffix("").exists():
        raise BrainSegError(
            f"Both {path} and {path.stem} are there, and the NIfTI library would mix them up. Give "
            f"{path.stem}, or move it away."
        )
    # ITK's only switch for an sform with rounding errors. What it lets through is checked below.
    os.environ.setdefault("ITK_NIFTI_SFORM_PERMISSIVE", "TRUE")
    reader = sitk.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(for_itk(path))
    try:
        reader.ReadImageInformation()
        size, components = reader.GetSize(), reader.GetNumberOfComponents()
        limits.check_size((*size, components) if components > 1 else size, path, least_slices=1)
        volumes = math.prod(size[3:]) * components
        if one_volume and volumes > 1:
            raise BrainSegError(
                f"{path} holds {volumes} volumes or colour channels. One is needed."
            )
        image: sitk.Image = reader.Execute()
        if image_io == "NiftiImageIO":
            _check_complete(path, image)
            _check_nifti_position(path, _header(image), _first_volume(image))
        else:
            _note_text_header(path, image)
    except (RuntimeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise BrainSegError(f"Cannot read {path}: {_why_unreadable(path)}.") from error
    return image


def _header(image: sitk.Image) -> dict[str, str]:
    return {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}


def _start_of(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(1 << 20).decode("latin-1")


def _why_unreadable(path: Path) -> str:
    if "symmetric-matrix" in _start_of(path):
        return "its tensors have 6 or 7 components. Save it from Slicer, which writes 9"
    return "it is empty, damaged, NIfTI-2, or not what its name says"


def _no_orientation(path: Path) -> BrainSegError:
    return BrainSegError(
        f"{path} does not say which way the patient lies, so left and right are unknown."
    )


def _note_text_header(path: Path, image: sitk.Image) -> None:
    """ITK assumes an orientation where a file has none, and hides fields that gradients need."""
    text = re.split(r"\r?\n\r?\n|ElementDataFile", _start_of(path), maxsplit=1)[0]
    fields = dict(re.findall(r"^([\w ]+?) *[:=] +(.*?)\s*$", text, re.MULTILINE))
    if not (
        fields.get("space", "").lower().startswith(("l", "r")) or fields.keys() & _METAIMAGE_AXES
    ):
        raise _no_orientation(path)
    for name in fields.keys() & {"space", "kinds", "measurement frame"}:
        image.SetMetaData(name, fields[name])


def _check_complete(path: Path, image: sitk.Image) -> None:
    """The NIfTI library pads a cut-off file with zeros."""
    header = _header(image)
    needed = float(header["vox_offset"]) + image.GetNumberOfPixels() * int(header["bitpix"]) // 8
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        if file.seek(0, os.SEEK_END) < needed:
            raise EOFError


def _check_nifti_position(path: Path, header: dict[str, str], image: sitk.Image) -> None:
    """Some viewers follow the sform and others the qform, so ITK's choice must match the sform."""
    has_qform, sform_code = int(header["qform_code"]) > 0, int(header["sform_code"])
    if sform_code <= 0:
        if not has_qform:
            raise _no_orientation(path)
        return
    rows = np.array([header[f"srow_{axis}"].split() for axis in "xyz"], float)
    to_mm = {1: 1000.0, 3: 0.001}.get(int(header["xyzt_units"]) & 7, 1.0)
    corners = corner_indices(image.GetSize())
    stated = geometry.apply(rows * to_mm, corners) * (-1, -1, 1)
    apart = np.linalg.norm(stated - geometry.apply(index_to_patient(image), corners), axis=1).max()
    if apart > (0.3 if has_qform else 1):
        raise BrainSegError(
            f"The position of {path} is uncertain by {apart:.1f} mm: its sform is sheared or "
            "disagrees with its qform. Copy the right one over the other, or resample the image."
        )
