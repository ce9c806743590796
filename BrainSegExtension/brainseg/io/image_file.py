"""NIfTI, NRRD and MetaImage files."""

import gzip
import math
import os
import re
import struct
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
import SimpleITK as sitk

from brainseg.core import geometry, limits
from brainseg.core.errors import BrainSegError
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, corner_indices
from brainseg.core.masks import with_whole_numbers
from brainseg.io.paths import for_itk
from brainseg.io.scratch import scratch_folder

_READERS = {
    ".nii": "NiftiImageIO",
    ".nii.gz": "NiftiImageIO",
    ".nrrd": "NrrdImageIO",
    ".nhdr": "NrrdImageIO",
    ".mha": "MetaImageIO",
    ".mhd": "MetaImageIO",
}
_SAME_WAY = 0.5  # the cosine of 60 degrees
_METAIMAGE_AXES = {"TransformMatrix", "Rotation", "Orientation"}


def is_image_file(path: Path) -> bool:
    """macOS leaves a `._NAME` beside each file that it copies to another kind of disk."""
    return path.name.lower().endswith(tuple(_READERS)) and not path.name.startswith("._")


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
    if image_io == "NiftiImageIO" and _is_nifti_2(path):
        with scratch_folder() as scratch:
            return _read(_as_nifti_1(path, scratch), path, image_io, one_volume)
    return _read(path, path, image_io, one_volume)


def _is_nifti_2(path: Path) -> bool:
    with suppress(OSError, EOFError, zlib.error), _opened(path) as file:
        return file.read(8)[4:] in (b"n+2\0", b"ni2\0")
    return False


def _opened(path: Path) -> BinaryIO | gzip.GzipFile:
    return gzip.GzipFile(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _as_nifti_1(path: Path, folder: Path) -> Path:
    """ITK reads only NIfTI-1."""
    from nibabel.nifti1 import Nifti1Image
    from nibabel.nifti2 import Nifti2Image

    try:
        with _opened(path) as file:
            wide = Nifti2Image.from_stream(cast(Any, file))
            limits.check_size(wide.shape, path, least_slices=1)
            narrow = Nifti1Image(
                np.asanyarray(wide.dataobj), None, dtype=np.asanyarray(wide.dataobj[..., :1]).dtype
            )
        narrow.header.set_zooms(wide.header.get_zooms())
        narrow.header["xyzt_units"] = wide.header["xyzt_units"]
        narrow.set_qform(*wide.get_qform(coded=True))
        narrow.set_sform(*wide.get_sform(coded=True))
        narrow.to_filename(folder / "image.nii")
    except BrainSegError:
        raise
    except Exception as error:  # nibabel has no one error for a damaged file
        raise BrainSegError(f"Cannot read {path}: it is damaged.") from error
    return folder / "image.nii"


def _read(source: Path, path: Path, image_io: str, one_volume: bool) -> sitk.Image:
    """`path` is the user's file, of which `source` may be a copy."""
    # ITK's only switch for an sform with rounding errors. What it lets through is checked below.
    os.environ.setdefault("ITK_NIFTI_SFORM_PERMISSIVE", "TRUE")
    reader = sitk.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(for_itk(source))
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
            _check_complete(source, image)
            _place_by_sform(path, image, _qform_handedness(source))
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
    return "it is empty, damaged, or not what its name says"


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
    with _opened(path) as file:
        if file.seek(0, os.SEEK_END) < needed:
            raise EOFError


def _place_by_sform(path: Path, image: sitk.Image, handedness: int) -> None:
    """By the standard, an sform goes before the qform. ITK may have taken the qform."""
    header = _header(image)
    has_qform, sform_code = int(header["qform_code"]) > 0, int(header["sform_code"])
    if sform_code <= 0:
        if not has_qform:
            raise _no_orientation(path)
        return
    rows = np.array([header[f"srow_{axis}"].split() for axis in "xyz"], float)
    to_mm = {1: 1000.0, 3: 0.001}.get(int(header["xyzt_units"]) & 7, 1.0)
    stated, grid = rows * to_mm * [[-1], [-1], [1]], Grid.of(_first_volume(image))
    corners = corner_indices(grid.size)

    def apart_mm(other: Matrix) -> float:
        return float(np.linalg.norm(geometry.apply(stated - other[:3], corners), axis=1).max())

    if (
        has_qform
        and (_qform_axes(header, handedness) * stated[:, :3] / grid.spacing).sum(0).min()
        < _SAME_WAY
    ):
        raise BrainSegError(
            f"The sform of {path} disagrees with its qform about which way the patient lies, so "
            "left and right are uncertain. Copy the right one over the other."
        )
    if apart_mm(grid.to_patient) <= (0.3 if has_qform else 1):
        return
    left, _, right = np.linalg.svd(stated[:, :3] / grid.spacing)
    rigid = geometry.affine(left @ right * grid.spacing, stated[:, 3])
    if apart_mm(rigid) > 0.3:
        raise BrainSegError(
            f"The position of {path} is uncertain by {apart_mm(rigid):.1f} mm: its sform is "
            "sheared or scaled. Resample the image."
        )
    direction = np.eye(image.GetDimension())
    direction[:3, :3] = left @ right
    image.SetDirection(direction.ravel().tolist())
    image.SetOrigin([*stated[:, 3], *image.GetOrigin()[3:]])


def _qform_handedness(path: Path) -> int:
    """The sign of pixdim[0], which ITK does not pass on."""
    with _opened(path) as file:
        start = file.read(80)
    order = "<" if struct.unpack_from("<i", start)[0] == 348 else ">"
    return -1 if struct.unpack_from(f"{order}f", start, 76)[0] < 0 else 1


def _qform_axes(header: dict[str, str], handedness: int) -> Matrix:
    """The voxel axes' directions in LPS, as columns."""
    vector = [float(header[f"quatern_{part}"]) for part in "bcd"]
    versor = sitk.VersorTransform([*vector, math.sqrt(max(0, 1 - np.square(vector).sum()))])
    return np.reshape(versor.GetMatrix(), (3, 3)) * (1, 1, handedness) * [[-1], [-1], [1]]
