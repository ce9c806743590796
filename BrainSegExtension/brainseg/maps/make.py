"""From a diffusion or perfusion source to its maps."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from brainseg.errors import BrainSegError
from brainseg.maps.perfusion import perfusion_maps
from brainseg.maps.tensor import fit_maps, tensor_maps
from brainseg.read.diffusion import diffusion_of, is_tensor_volume
from brainseg.read.scan import ImageSource, Scan, StrPath
from brainseg.read.volumes import read_volumes, with_b_table
from brainseg.write.folder import replacing_folder
from brainseg.write.images import write_image

_USUAL_MM2_PER_S = {"p": 1.4e-3, "q": 3e-4}


@dataclass(frozen=True)
class MapOptions:
    bval: StrPath | None = None
    bvec: StrPath | None = None
    correct: bool = True


def make_maps(
    kind: str, source: ImageSource, wanted: str | None, options: MapOptions
) -> dict[str, Scan]:
    """`kind` is `dwi` or `dsc`."""
    if bool(options.bval) != bool(options.bvec):
        raise BrainSegError("Give both the bval and the bvec file, or neither.")
    volumes = read_volumes(source, kind, wanted)
    if kind == "dwi" and options.bval and options.bvec:
        volumes = with_b_table(volumes, Path(options.bval), Path(options.bvec))
    if kind == "dsc":
        maps = perfusion_maps(volumes)
    elif is_tensor_volume(volumes):
        maps = tensor_maps(volumes.values, volumes.grid)
    else:
        diffusion = diffusion_of(volumes)
        if options.correct:
            from brainseg.maps.motion import correct

            diffusion = correct(diffusion)
        maps = fit_maps(diffusion)
    return {name: Scan(image, volumes.series) for name, image in maps.items()}


def in_mm2_per_s(name: str, image: sitk.Image) -> sitk.Image:
    """A p or q map in any unit, by the power of ten that brings it nearest to its usual value."""
    values = sitk.GetArrayViewFromImage(image)
    power = np.round(np.log10(_USUAL_MM2_PER_S[name] / np.median(np.abs(values[values != 0]))))
    return sitk.Cast(image, sitk.sitkFloat32) * float(10.0**power)


def dti(
    dwi: ImageSource,
    out: StrPath | None = None,
    *,
    bval: StrPath | None = None,
    bvec: StrPath | None = None,
    correct: bool = True,
    series: str | None = None,
) -> dict[str, sitk.Image]:
    """The maps p, q, fa, md, adc and s0, in mm²/s, also written into `out` if that is given."""
    return _written(make_maps("dwi", dwi, series, MapOptions(bval, bvec, correct)), out, "dti")


def perfusion(
    dsc: ImageSource, out: StrPath | None = None, *, series: str | None = None
) -> dict[str, sitk.Image]:
    """The maps baseline and rcbv, also written into `out` if that is given."""
    return _written(make_maps("dsc", dsc, series, MapOptions()), out, "perfusion")


def _written(maps: dict[str, Scan], out: StrPath | None, command: str) -> dict[str, sitk.Image]:
    if out is not None:
        with replacing_folder(Path(out), command) as folder:
            for name, scan in maps.items():
                write_image(scan.image, folder / f"{name}.nii.gz")
    return {name: scan.image for name, scan in maps.items()}
