"""The mutual information of two images over scattered points, and its slope."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from brainseg.core.geometry import Matrix
from brainseg.core.grids import index_to_patient, shrunk_for
from brainseg.networks.tensors import blur, sample

_BINS = 32
_SPACING_MM = 2.0


class Sampled:
    """An image at about 2 mm, with outliers clipped so that they do not squeeze a histogram."""

    def __init__(self, image: sitk.Image) -> None:
        small = shrunk_for(image, 1.5 * _SPACING_MM)
        values = sitk.GetArrayFromImage(small).astype(np.float32, copy=False)
        low, high = np.quantile(values.ravel()[::23], (0.005, 0.995)).tolist()
        self._values = torch.from_numpy(values).clamp_(low, high)
        self._to_index = np.linalg.inv(index_to_patient(small))
        self._last = torch.tensor(small.GetSize())[:, None] - 1
        self._spacing = np.array(small.GetSpacing())
        self._blurred = {0.0: self._values}

    def at(self, points: Tensor, motion: Matrix, sigma_mm: float = 0) -> tuple[Tensor, Tensor]:
        """Its values at (3, n) points once they are moved, and which of those it shows."""
        if sigma_mm not in self._blurred:
            self._blurred[sigma_mm] = blur(self._values, list(sigma_mm / self._spacing))
        matrix = torch.from_numpy(self._to_index @ motion).float()
        indices = torch.addmm(matrix[:3, 3:], matrix[:3, :3], points)
        values = sample(self._blurred[sigma_mm], indices[..., None, None], outside="border")
        return values.flatten(), ((indices >= -0.5) & (indices <= self._last + 0.5)).all(0)


def _scale_of(values: Tensor) -> tuple[float, float]:
    low, high = np.quantile(values[::5].numpy(), (0.005, 0.995)).tolist() if len(values) else (0, 0)
    return low, (_BINS - 2) / max(high - low, 1e-20)


def _in_bins(values: Tensor, scale: tuple[float, float]) -> Tensor:
    return ((values - scale[0]) * scale[1] + 1).clamp_(0, _BINS - 1.001)


def _entropy(counts: Tensor) -> float:
    """With Miller's correction, so that it does not depend on the number of points."""
    filled, total = counts[counts > 0], float(counts.sum())
    return float(-(filled / total * (filled / total).log()).sum()) + (len(filled) - 1) / (2 * total)


def shared_information(first: Tensor, second: Tensor) -> float:
    """The share of their information that two lists of values have in common."""
    rows, columns = (_in_bins(values, _scale_of(values)).long() for values in (first, second))
    joint = torch.bincount(rows * _BINS + columns, minlength=_BINS**2).view(_BINS, _BINS).float()
    apart = _entropy(joint.sum(0)) + _entropy(joint.sum(1))
    return 2 * max(apart - _entropy(joint), 0) / max(apart, 1e-9)


@dataclass(frozen=True)
class _Trial:
    information: float
    bins: Tensor
    seen: Tensor
    log_ratio: Tensor


class Climb:
    """Raises the mutual information by Newton steps on a rigid motion, with a line search."""

    def __init__(self, fixed: Sampled, moving: Sampled, points: Tensor, sigma_mm: float) -> None:
        self._moving, self._points, self._sigma_mm = moving, points, sigma_mm
        values = fixed.at(points, np.eye(4), sigma_mm)[0]
        self._rows = _in_bins(values, _scale_of(values)).long() * _BINS
        self._centre = points.mean(1, keepdim=True)
        self._scale = (0.0, 1.0)

    def _trial(self, motion: Matrix) -> _Trial:
        values, seen = self._moving.at(self._points, motion, self._sigma_mm)
        bins = _in_bins(values, self._scale)
        cells, upper = self._rows + bins.long(), bins.frac() * seen
        joint = torch.bincount(cells, seen.float() - upper, _BINS**2)
        joint = (joint + torch.bincount(cells + 1, upper, _BINS**2)).view(1, _BINS, _BINS)
        joint = blur(joint, (0.6, 0.4, 0))[0] + 0.05
        joint = joint / joint.sum()
        log_ratio = (joint / joint.sum(0) / joint.sum(1, keepdim=True)).log()
        return _Trial(float((joint * log_ratio).sum()), bins, seen, log_ratio)

    def _direction(self, motion: Matrix, here: _Trial) -> Matrix:
        """Three shifts in mm, and three turns in mm at 50 mm from the centre."""
        reach, slopes = max(self._sigma_mm, 1.0), []
        for shift in reach * np.eye(3):
            ahead, behind = (
                self._moving.at(
                    self._points, motion @ self._motion(np.r_[way, 0, 0, 0]), self._sigma_mm
                )[0]
                for way in (shift, -shift)
            )
            slopes.append((ahead - behind) * (self._scale[1] / 2 / reach))
        gradient, cells = torch.stack(slopes), self._rows + here.bins.long()
        turns = torch.linalg.cross((self._points - self._centre) / 50, gradient, dim=0)
        table = here.log_ratio.flatten()
        scores = (
            torch.cat([gradient, turns]) * ((table[cells + 1] - table[cells]) * here.seen)
        ).double()
        curvature = (scores @ scores.T).numpy()
        curvature += (1e-4 * np.trace(curvature) + 1e-12) * np.eye(6)
        return np.asarray(np.linalg.solve(curvature, scores.sum(1).numpy()))

    def _motion(self, step: Matrix) -> Matrix:
        turn = sitk.Euler3DTransform(
            self._centre.flatten().tolist(), *(step[3:] / 50).tolist(), step[:3].tolist()
        )
        motion = np.eye(4)
        motion[:3, :3], motion[:3, 3] = (
            np.reshape(turn.GetMatrix(), (3, 3)),
            turn.TransformPoint((0.0, 0.0, 0.0)),
        )
        return motion

    def from_start(self, motion: Matrix, settled_mm: float, most_steps: int) -> Matrix:
        values, seen = self._moving.at(self._points, motion, self._sigma_mm)
        if seen.sum() < 200:
            return motion
        self._scale, gain = _scale_of(values[seen]), 2.0
        here = self._trial(motion)
        for _ in range(most_steps):
            direction = self._direction(motion, here)
            length = float(np.linalg.norm(direction))
            gain, best = min(gain, 6 / max(length, 1e-9)), None
            for _ in range(6):  # doubles while that helps, and halves until it first does
                moved = motion @ self._motion(gain * direction)
                if (trial := self._trial(moved)).information > here.information:
                    here, best, gain = trial, (moved, gain), 2 * gain
                elif best or gain * length < settled_mm:
                    break
                else:
                    gain /= 2
            if not best:
                break
            motion, gain = best
            if gain * length < settled_mm:
                break
        return motion
