"""Diffusion and perfusion maps, by themselves."""

from pathlib import Path

import SimpleITK as sitk

from brainseg.core.errors import BrainSegError
from brainseg.core.sources import ImageSource, StrPath
from brainseg.io.archives import opening_archives
from brainseg.io.image_writing import write_image
from brainseg.io.output_folder import replacing_folder
from brainseg.io.scan import Scan
from brainseg.maps.make import MapOptions, make_maps


@opening_archives()
def dti(
    dwi: ImageSource,
    out: StrPath | None = None,
    *,
    bval: StrPath | None = None,
    bvec: StrPath | None = None,
    reversed_b0: ImageSource | None = None,
    correct: bool = True,
    series: str | None = None,
) -> dict[str, sitk.Image]:
    """Fit a tensor to each voxel, and return the maps p, q, fa, md, adc and s0, in mm²/s.

    Args:
        dwi: A diffusion series, as DICOM, NIfTI or NRRD.
        out: A folder to write the maps into as well.
        bval: The b-values, if they are not beside the NIfTI file.
        bvec: The gradient directions.
        reversed_b0: A b0 with the opposite phase encoding, by which distortion is undone.
        correct: Whether to correct motion and eddy currents first, and to drop lost slices.
        series: The number or UID of one of several series.

    Raises:
        BrainSegError: If the series or its b-table cannot be used.

    Example:
        >>> brainseg.dti("dwi.nii.gz")["p"]
    """
    if reversed_b0 is not None and not correct:
        raise BrainSegError("A reversed b0 is for the correction, which is turned off.")
    options = MapOptions(bval, bvec, correct, reversed_b0)
    return _written(make_maps("dwi", dwi, series, options), out, "dti")


@opening_archives()
def perfusion(
    dsc: ImageSource, out: StrPath | None = None, *, series: str | None = None
) -> dict[str, sitk.Image]:
    """Return the maps baseline and rcbv of a DSC series.

    Args:
        dsc: The series, as DICOM or a 4D file.
        out: A folder to write the maps into as well.
        series: The number or UID of one of several series.

    Raises:
        BrainSegError: If the series cannot be read, or shows no bolus.

    Example:
        >>> brainseg.perfusion("dsc/", out="perfusion/")["rcbv"]
    """
    return _written(make_maps("dsc", dsc, series, MapOptions()), out, "perfusion")


def _written(maps: dict[str, Scan], out: StrPath | None, command: str) -> dict[str, sitk.Image]:
    if out is not None:
        with replacing_folder(Path(out), command) as folder:
            for name, scan in maps.items():
                write_image(scan.image, folder / f"{name}.nii.gz")
    return {name: scan.image for name, scan in maps.items()}
