"""Faults of a scan, put on a whole real image through its k-space or its stored numbers."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor


def _moved(values: Tensor, spacing: np.ndarray, axis: int, mm: float, jumps: int) -> Tensor:
    """The head jumps about while k-space is filled, to places up to `mm` from its usual one."""
    spectrum = torch.fft.fftshift(
        torch.fft.rfftn(values, dim=(axis, (axis + 1) % 3, (axis + 2) % 3)), axis
    )
    chance, count = np.random.default_rng([axis, round(mm), jumps]), values.shape[axis]
    places = chance.uniform(-mm, mm, (jumps + 1, 3)) / spacing
    shifts = places[np.searchsorted(np.sort(chance.integers(count, size=jumps)), np.arange(count))]
    shifts -= shifts[count // 2 - 2 : count // 2 + 3].mean(0)
    for along in range(3):
        size, turn = values.shape[along], (along - axis) % 3
        frequencies = np.fft.rfftfreq(size) if turn == 2 else np.fft.fftfreq(size)
        frequencies = frequencies if turn else np.fft.fftshift(frequencies)
        phase = _along(shifts[:, along], axis) * _along(frequencies, along)
        spectrum *= torch.exp(-2j * np.pi * phase)
    dimensions = (axis, (axis + 1) % 3, (axis + 2) % 3)
    sizes = [values.shape[n] for n in dimensions]
    return torch.fft.irfftn(torch.fft.ifftshift(spectrum, axis), sizes, dimensions).abs()


def _along(numbers: np.ndarray, axis: int) -> Tensor:
    return torch.from_numpy(numbers).float().view(-1, 1, 1).movedim(0, axis)


def _ghosted(values: Tensor, _: np.ndarray, axis: int, ghosts: int, strength: float) -> Tensor:
    spectrum = torch.fft.fft(values, dim=axis).movedim(axis, 0)
    spectrum[ghosts::ghosts] *= 1 - strength
    return torch.fft.ifft(spectrum.movedim(0, axis), dim=axis).abs()


def _wrapped(values: Tensor, _: np.ndarray, share: float) -> Tensor:
    return values % float(np.quantile(values.numpy()[::2, ::4, ::4], 1 - share))


def spoiled_copies(image: sitk.Image) -> Iterator[tuple[str, sitk.Image]]:
    faults: dict[str, Callable[[Tensor, np.ndarray], Tensor]] = {}
    for axis, name in enumerate("zyx"):
        for mm, jumps in ((5, 3), (3, 20), (5, 200)):
            title = f"{jumps} moves of up to {mm} mm, lines along {name}"
            faults[title] = partial(_moved, axis=axis, mm=mm, jumps=jumps)
        for ghosts, strength in ((2, 0.6), (5, 0.9)):
            faults[f"{ghosts} ghosts along {name}"] = partial(
                _ghosted, axis=axis, ghosts=ghosts, strength=strength
            )
    for share in (0.01, 0.05):
        faults[f"the brightest {share:.0%} wrapped"] = partial(_wrapped, share=share)
    values = torch.from_numpy(sitk.GetArrayFromImage(image).astype(np.float32))
    for name, fault in faults.items():
        copy = sitk.GetImageFromArray(fault(values, np.array(image.GetSpacing()[::-1])).numpy())
        copy.CopyInformation(image)
        yield name, copy
