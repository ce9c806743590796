"""From a diffusion or perfusion source to its maps."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from brainseg.core.errors import BrainSegError
from brainseg.core.sources import StrPath
from brainseg.io.diffusion import diffusion_of, is_tensor_volume
from brainseg.io.scan import Scan, Source
from brainseg.io.volumes import read_volumes, with_b_table
from brainseg.maps.perfusion import perfusion_maps
from brainseg.maps.tensor import fit_maps, tensor_maps

_USUAL_MM2_PER_S = {"p": 1.4e-3, "q": 3e-4}


@dataclass(frozen=True)
class MapOptions:
    bval: StrPath | None = None
    bvec: StrPath | None = None
    correct: bool = True


def make_maps(
    kind: str, source: Source, wanted: str | None, options: MapOptions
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
