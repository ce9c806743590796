"""What goes wrong while k-space is filled: the head moves, or the signal pulses and ghosts."""

import numpy as np
import torch
from torch import Tensor

from brainseg.learning.simulation.canvas import Canvas


def with_motion(image: Tensor, canvas: Canvas, most_mm: float) -> Tensor:
    """Runs of k-space lines come from other places. The middle line sets where things lie."""
    random = canvas.random
    axis = random.count(2)
    frequencies = torch.fft.fftfreq(image.shape[axis], device=image.device) * 2
    spectrum, restless = torch.fft.fft(image.movedim(axis, -1)), random.happens(0.5)
    for _ in range(4 + random.count(3) if restless else 1 + random.count(2)):
        shift = random.within((-1, -1, -1), (1, 1, 1)) * most_mm / np.array(canvas.spacing[::-1])
        moved = image.roll(shift.round().astype(int).tolist(), (0, 1, 2)).movedim(axis, -1)
        lines = frequencies * random.pick((-1, 1)) > 0.02 + random.uniform(0, 0.9) ** 2
        if restless:
            lines = (random.noise(frequencies.shape) > 0.7) & (frequencies != 0)
        spectrum = torch.where(lines, torch.fft.fft(moved), spectrum)
    spoiled = torch.fft.ifft(spectrum).movedim(-1, axis)
    return spoiled.abs() if random.happens(0.5) else spoiled.real


def with_ghosts(image: Tensor, elsewhere: Tensor, canvas: Canvas) -> Tensor:
    """Faint copies lie along one axis: of this patch, and of a part of the head beyond it."""
    random = canvas.random
    axis, strength = random.count(2), random.uniform(0.05, 0.3)
    ghosts = elsewhere * random.uniform(-1, 1.3)
    for _ in range(1 + random.count(1)):
        copy = image.roll(round(image.shape[axis] * random.uniform(0.2, 0.8)), axis)
        ghosts = ghosts + copy * random.uniform(-0.8, 0.8)
    return image + strength * (ghosts - random.uniform(0.5, 1) * ghosts.mean())
