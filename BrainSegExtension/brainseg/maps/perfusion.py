"""Blood volume from a DSC series, with the leakage correction of Boxerman and Weisskoff."""

import numpy as np
import SimpleITK as sitk

from brainseg.core.errors import BrainSegError
from brainseg.core.geometry import Matrix
from brainseg.io.volumes import Volumes
from brainseg.maps.tensor import foreground, scattered

_LEAST_FRAMES = 15
_LEAST_BASELINE = 2


def perfusion_maps(series: Volumes) -> dict[str, sitk.Image]:
    """`baseline` and `rcbv`. The echo time and the time between frames cancel out of the ratio."""
    if len(series.values) < _LEAST_FRAMES:
        raise BrainSegError(
            f"A DSC series needs at least {_LEAST_FRAMES} time points; this has "
            f"{len(series.values)}."
        )
    head = foreground(series.values.mean(0))
    signals = series.values[:, head].T
    start, arrival = bolus_window(
        -np.log(signals.mean(0, dtype=float)) if len(signals) else np.zeros(_LEAST_FRAMES)
    )
    baseline = signals[:, start:arrival].mean(1).clip(1e-6)
    curves = -np.log((signals[:, arrival:] / baseline[:, None]).clip(1e-3))
    normal = _normal_brain(curves)
    reference = curves[normal].mean(0, dtype=float)
    volume = relative_volume(without_leakage(curves, reference), reference)
    maps = {"baseline": baseline, "rcbv": (volume / np.median(volume[normal])).clip(0)}
    return {name: scattered(values, head, series.grid) for name, values in maps.items()}


def bolus_window(curve: Matrix) -> tuple[int, int]:
    """The first steady frame and the frame at which contrast arrives in a concentration curve."""
    peak = int(np.argmax(curve))
    level = np.median(curve[: max(1, peak * 2 // 3)])
    height = curve[peak] - level
    noise = np.median(np.abs(np.diff(curve)))
    if not height > max(8 * noise, 1e-3):
        raise BrainSegError("No bolus of contrast agent passes in this series. Is it a DSC scan?")
    quiet = np.abs(curve[:peak] - level) < max(0.03 * height, 2 * noise)
    frames = np.flatnonzero(quiet)
    if len(frames) <= _LEAST_BASELINE:
        raise BrainSegError("The bolus arrives too early in this series to measure a baseline.")
    return int(frames[0]), int(frames[-1])


def _normal_brain(curves: Matrix) -> np.ndarray:
    """Voxels that take up contrast as most do, and whose tails neither rise nor sink."""
    mean = curves.mean(0)
    uptake = curves @ np.maximum(mean - mean.max() / 2, 0)
    perfused = uptake > 0.3 * np.quantile(uptake, 0.75)
    tail = curves[:, -max(3, curves.shape[1] // 5) :].mean(1) / np.where(perfused, uptake, np.inf)
    low, middle, high = np.quantile(tail[perfused], (0.25, 0.5, 0.75))
    return perfused & (np.abs(tail - middle) <= 1.5 * (high - low) + 1e-6 * abs(middle))


def without_leakage(curves: Matrix, reference: Matrix) -> Matrix:
    """Fit K1·reference - K2·∫reference to each curve, and add the second term back."""
    leaked = np.cumsum(reference) - reference / 2
    k2 = curves @ np.linalg.pinv(np.column_stack([reference, -leaked]))[1]
    return curves + np.outer(k2, leaked)


def relative_volume(curves: Matrix, reference: Matrix) -> Matrix:
    """Against an arterial reference, this is the share of the tissue that is blood."""
    return np.asarray(curves.sum(-1) / reference.sum())
