"""Free an aligned exam's diffusion maps of susceptibility distortion."""

from collections.abc import Mapping

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from brainseg.anatomy.alignment import ALREADY_ALIGNED_MM
from brainseg.anatomy.regions import Anatomy
from brainseg.core import geometry
from brainseg.core.findings import Finding
from brainseg.core.grids import Grid, image_of, placed
from brainseg.io.scan import Scan
from brainseg.maps.distortion import against_anatomy, phase_axis
from brainseg.maps.interpolation import sample_cubic
from brainseg.maps.make import FittedScan
from brainseg.maps.tensor import fit_maps
from brainseg.networks.tensors import sample

# Distortion can pull a rigid fit this far from where the header rightly puts the maps.
_PULLED_MM = 4.0


def undistorted(
    maps: Mapping[str, sitk.Image], scan: Scan, images: Mapping[str, sitk.Image], head: Anatomy
) -> tuple[dict[str, sitk.Image], list[Finding]]:
    """`maps` share a grid and are rigidly aligned with `images`. `scan` is p as it was read."""
    fitted = scan if isinstance(scan, FittedScan) else FittedScan(scan.image)
    own, aligned = Grid.of(scan.image), Grid.of(maps["p"])
    motion = aligned.to_patient @ np.linalg.inv(own.to_patient)
    middle = geometry.apply(
        head.atlas_to_patient, np.add((0, -8, 32), 40 * np.vstack([np.eye(3), -np.eye(3)]))
    )
    moved_mm = np.linalg.norm(geometry.apply(motion - np.eye(4), middle), axis=1).mean()
    start = own.to_patient if moved_mm < _PULLED_MM else aligned.to_patient
    anatomical = [images[name] for name in ("t1c", "flair") if name in images]
    axis, findings = phase_axis(own, fitted.phase_direction), list(fitted.findings)
    found = against_anatomy(
        placed(sitk.Image(scan.image), start), anatomical, head.intracranial, axis
    )
    indices, to_patient = fitted.undistortion, start if found else aligned.to_patient
    if found and found.indices is None:
        # This fit is truer than the one by mutual information, so it has the last word on the pose.
        if moved_mm >= _PULLED_MM or found.motion_mm >= ALREADY_ALIGNED_MM:
            to_patient = start @ np.linalg.inv(found.motion)
    elif found and (shifted := found.indices) is not None:
        indices = shifted if indices is None else sample(indices, shifted, outside="border")
        message = (
            f"The diffusion maps were moved by up to {found.reach_mm:.0f} mm to undo distortion."
        )
        findings.append(Finding("distortion_corrected", message))
    if fitted.correction:
        new = fit_maps(fitted.correction.applied(indices))
        return {name: placed(new[name], to_patient) for name in maps}, findings
    if indices is None:
        return {name: placed(sitk.Image(each), to_patient) for name, each in maps.items()}, findings
    return {name: _resampled(image, indices, to_patient) for name, image in maps.items()}, findings


def _resampled(image: sitk.Image, indices: Tensor, to_patient: np.ndarray) -> sitk.Image:
    """0 stands for "not measured", and the spline's ripples must not fill that in."""
    values = torch.from_numpy(sitk.GetArrayFromImage(image).astype(np.float32))
    measured = sample((values != 0).float(), indices) > 0.5
    return image_of((sample_cubic(values, indices).clamp_min(0) * measured).numpy(), to_patient)
