"""From a diffusion or perfusion source to its maps."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from brainseg.core.errors import BrainSegError
from brainseg.core.findings import Finding
from brainseg.core.geometry import Matrix
from brainseg.core.grids import image_of, values_on
from brainseg.core.sources import StrPath
from brainseg.io.dicom.patients import check_same_patient
from brainseg.io.diffusion import Diffusion, diffusion_of, is_tensor_volume
from brainseg.io.scan import Scan, Source
from brainseg.io.volumes import Volumes, read_volumes, with_b_table
from brainseg.maps.perfusion import perfusion_maps
from brainseg.maps.tensor import fit_maps, foreground, tensor_maps

if TYPE_CHECKING:
    from torch import Tensor

    from brainseg.maps.correction import Correction

_USUAL_MM2_PER_S = {"p": 1.4e-3, "q": 3e-4}


@dataclass(frozen=True)
class MapOptions:
    bval: StrPath | None = None
    bvec: StrPath | None = None
    correct: bool = True
    reversed_b0: Source | None = None
    is_draft: bool = False
    """The maps will be fitted again once their distortion is known, so rough ones will do."""


@dataclass(frozen=True)
class FittedScan(Scan):
    """A p map that keeps its series, so that further corrections resample that only once."""

    phase_direction: Matrix | None = None
    correction: "Correction | None" = None
    undistortion: "Tensor | None" = None
    """What a reversed b0 has shown."""
    findings: Sequence[Finding] = ()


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
    elif options.correct:
        return _corrected_maps(volumes, options)
    else:
        maps = fit_maps(diffusion_of(volumes))
    return {name: Scan(image, volumes.series) for name, image in maps.items()}


def _corrected_maps(volumes: Volumes, options: MapOptions) -> dict[str, Scan]:
    from brainseg.maps.correction import Correction

    correction, undistortion, findings = Correction.of(diffusion_of(volumes)), None, []
    if options.reversed_b0 is not None:
        try:
            undistortion = _by_reversed_b0(correction.series, volumes, options.reversed_b0)
        except BrainSegError as error:
            if not options.is_draft:
                raise
            findings.append(Finding("sequence_left_out", f"The reversed b0 was not used. {error}"))
    if lost := int(correction.lost.sum()):
        message = f"Slices of the diffusion series that lost signal and were left out: {lost}."
        findings.append(Finding("slices_dropped", message))
    maps = fit_maps(correction.applied(undistortion, roughly=options.is_draft))
    p = FittedScan(
        maps["p"], volumes.series, volumes.phase_direction, correction, undistortion, findings
    )
    return {name: Scan(image, volumes.series) for name, image in maps.items()} | {"p": p}


def _by_reversed_b0(series: Diffusion, volumes: Volumes, source: Source) -> "Tensor":
    from brainseg.maps.distortion import from_reversed, phase_axis

    other, grid = read_volumes(source, "dwi"), series.grid
    if volumes.series and other.series:
        check_same_patient(
            {"diffusion series": volumes.series.header, "reversed b0": other.series.header}
        )
    axis = phase_axis(grid, volumes.phase_direction)
    if other.phase_direction is not None and phase_axis(grid, other.phase_direction) != axis:
        raise BrainSegError("The reversed b0 is phase-encoded along another axis than the series.")
    brightest = image_of(other.values[other.values.mean((1, 2, 3)).argmax()], other.grid.to_patient)
    b0, opposite = series.values[np.argmin(series.b)], values_on(brightest, grid)
    head = foreground(b0)
    if np.isnan(opposite[head]).mean() > 0.05 or not np.nanmax(opposite) > 0:
        raise BrainSegError("The reversed b0 does not cover the diffusion series.")
    return from_reversed(b0, np.nan_to_num(opposite), grid, axis)


def in_mm2_per_s(name: str, image: sitk.Image) -> sitk.Image:
    """A p or q map in any unit, by the power of ten that brings it nearest to its usual value."""
    values = sitk.GetArrayViewFromImage(image)
    power = np.round(np.log10(_USUAL_MM2_PER_S[name] / np.median(np.abs(values[values != 0]))))
    return sitk.Cast(image, sitk.sitkFloat32) * float(10.0**power)
