"""Seeded random numbers, poses and smooth fields."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from brainseg.core.geometry import Matrix, Vector

T = TypeVar("T")


class RandomSource:
    """The only source of randomness in a simulation: the same seed gives the same image."""

    def __init__(self, seed: Sequence[int], device: torch.device) -> None:
        self.device, self._seed = device, list(seed)
        self._numbers = np.random.default_rng(list(seed))
        self._fields = torch.Generator(device).manual_seed(int(self._numbers.integers(2**62)))

    def happens(self, probability: float) -> bool:
        return bool(self._numbers.random() < probability)

    def uniform(self, low: float, high: float) -> float:
        return float(self._numbers.uniform(low, high))

    def log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def count(self, most: int) -> int:
        return int(self._numbers.integers(most + 1))

    def pick(self, options: Sequence[T]) -> T:
        return options[self.count(len(options) - 1)]

    def weighted(self, weights: Mapping[T, float]) -> T:
        """One of the keys, each as often as its weight says."""
        shares = np.array(list(weights.values()), float)
        return list(weights)[self._numbers.choice(len(shares), p=shares / shares.sum())]

    def same_each_time(self, options: Sequence[T]) -> T:
        """One of the options by the seed alone, so that all examples of a batch agree on it."""
        return options[int(np.random.default_rng([*self._seed, 1]).integers(len(options)))]

    def near(self, centre: Vector | Matrix, deviation: float | Vector) -> Matrix:
        spread = self._numbers.normal(size=3).clip(-2.5, 2.5)
        return np.asarray(centre) + spread * np.asarray(deviation)

    def within(self, low: Vector, high: Vector) -> Matrix:
        return np.asarray(self._numbers.uniform(low, high))

    def rotation(self, deviation_degrees: float | Vector) -> Matrix:
        """A rotation with normally distributed pitch, roll and yaw."""
        return rotation_about(np.radians(self.near((0, 0, 0), deviation_degrees)))

    def noise(self, shape: Sequence[int]) -> Tensor:
        return torch.randn(tuple(shape), generator=self._fields, device=self.device)

    def field(self, shape: Sequence[int], spacing: Vector, feature_mm: float) -> Tensor:
        """Smooth (z, y, x) noise of about unit deviation; `spacing` is (x, y, z)."""
        knots = [int(n * mm / feature_mm) + 2 for n, mm in zip(shape, spacing[::-1], strict=True)]
        z, y, x = (_stretching(*sizes, self.device) for sizes in zip(knots, shape, strict=True))
        return (z @ (y @ (1.7 * self.noise(knots) @ x.T)).flatten(1)).view(tuple(shape))


@lru_cache(maxsize=1024)
def _stretching(knots: int, size: int, device: torch.device) -> Tensor:
    """Linear interpolation as a matrix, which is several times quicker than torch's own in 3D."""
    places = torch.linspace(0, knots - 1, size, device=device)
    return (1 - (places[:, None] - torch.arange(knots, device=device)).abs()).clamp_min(0)


def rotation_about(axis_times_radians: Matrix) -> Matrix:
    angle = float(np.linalg.norm(axis_times_radians))
    cross = np.cross(np.eye(3), axis_times_radians / max(angle, 1e-12))
    return np.asarray(np.eye(3) + math.sin(angle) * cross + (1 - math.cos(angle)) * cross @ cross)
