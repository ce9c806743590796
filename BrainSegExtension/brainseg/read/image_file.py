"""NIfTI, NRRD and MetaImage files."""

import gzip
import math
import os
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from brainseg import atlas, limits
from brainseg.align.grids import corner_indices, index_to_patient
from brainseg.errors import BrainSegError

_READERS = {
    ".nii": "NiftiImageIO",
    ".nii.gz": "NiftiImageIO",
    ".nrrd": "NrrdImageIO",
    ".nhdr": "NrrdImageIO",
    ".mha": "MetaImageIO",
    ".mhd": "MetaImageIO",
}
_ANATOMICAL_SPACES = ("left-", "right-")


def is_image_file(path: Path) -> bool:
    return path.name.lower().endswith(tuple(_READERS))


def read_image_file(path: Path) -> sitk.Image:
    """One 3D volume, even if the file stores it in more dimensions."""
    return _first_volume(read_any_file(path, one_volume=True))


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
    # ITK's only switch for an sform with rounding errors; _check_nifti bounds what it lets through.
    os.environ.setdefault("ITK_NIFTI_SFORM_PERMISSIVE", "TRUE")
    reader = sitk.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        size, components = reader.GetSize(), reader.GetNumberOfComponents()
        limits.check_size((*size, components) if components > 1 else size, path)
        volumes = math.prod(size[3:]) * components
        if one_volume and volumes > 1:
            raise BrainSegError(
                f"{path} holds {volumes} volumes or colour channels. One is needed."
            )
        image: sitk.Image = reader.Execute()
        header = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
        if image_io == "NiftiImageIO":
            _check_nifti(path, header, image)
    except (RuntimeError, EOFError, gzip.BadGzipFile) as error:
        raise BrainSegError(
            f"Cannot read {path}: it is empty, damaged or not what its name says."
        ) from error
    if image_io == "NrrdImageIO" and not header.get("NRRD_space", "").startswith(
        _ANATOMICAL_SPACES
    ):
        raise _no_orientation(path)
    return image


def _no_orientation(path: Path) -> BrainSegError:
    return BrainSegError(
        f"{path} does not say which way the patient lies, so left and right are unknown."
    )


def _check_nifti(path: Path, header: dict[str, str], image: sitk.Image) -> None:
    # The NIfTI library pads a cut-off file with zeros.
    needed = (
        int(float(header["vox_offset"])) + image.GetNumberOfPixels() * int(header["bitpix"]) // 8
    )
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        if file.seek(0, os.SEEK_END) < needed:
            raise EOFError
    if int(header["sform_code"]) > 0:
        rows = np.diag([-1, -1, 1]) @ np.array(
            [header[f"srow_{axis}"].split() for axis in "xyz"], float
        )
        image = _first_volume(image)
        to_mm = {1: 1000.0, 3: 0.001}.get(int(header["xyzt_units"]) & 7, 1.0)
        corners = corner_indices(image.GetSize())
        stated = atlas.apply(rows * to_mm, corners)
        apart = np.linalg.norm(stated - atlas.apply(index_to_patient(image), corners), axis=1).max()
        if apart > 1:
            raise BrainSegError(
                f"The position of {path} is uncertain by {apart:.1f} mm: its sform is sheared or "
                "disagrees with its qform. Convert it again from DICOM."
            )
    elif int(header["qform_code"]) <= 0:
        raise _no_orientation(path)
