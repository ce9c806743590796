"""The residual U-Net with supervised spatial attention of Wang et al. 2023."""

from itertools import pairwise, product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from brainseg.networks.network import Network, Run

WINDOW = (96, 128, 128)
_WIDTHS = (16, 32, 64, 80, 96)
_OVERLAP = 0.25


def _unit(convolution: nn.Conv3d | nn.ConvTranspose3d) -> nn.Sequential:
    return nn.Sequential(
        convolution, nn.BatchNorm3d(convolution.out_channels), nn.Dropout(0.3), nn.ReLU()
    )


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.units = nn.Sequential(
            *_unit(nn.Conv3d(inputs, outputs, 3, padding=1)),
            *_unit(nn.Conv3d(outputs, outputs, 3, padding=1)),
        )
        self.skip = nn.Conv3d(inputs, outputs, 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.units(features) + self.skip(features)


def _attention(width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv3d(2 * width, width, 3, padding=1), nn.ReLU(), nn.Conv3d(width, 1, 3, padding=1)
    )


class AttentionUNet(Network):
    """`attention` and `deep_supervision` switch the paper's two ablations."""

    size_multiple = 2 ** (len(_WIDTHS) - 1)

    def __init__(self, inputs: int, outputs: int, attention: bool, deep_supervision: bool) -> None:
        super().__init__()
        levels = _WIDTHS[:-1]
        self.encode = nn.ModuleList(_Residual(a, b) for a, b in pairwise((inputs, *_WIDTHS)))
        self.down = nn.ModuleList(_unit(nn.Conv3d(n, n, 3, 2, 1)) for n in levels)
        self.up = nn.ModuleList(
            _unit(nn.ConvTranspose3d(coarse, fine, 3, 2, 1, 1))
            for fine, coarse in pairwise(_WIDTHS)
        )
        self.attend = nn.ModuleList(_attention(n) for n in levels if attention)
        self.decode = nn.ModuleList(_Residual(2 * n, n) for n in levels)
        self.heads = nn.ModuleList(
            nn.Conv3d(n, outputs, 1) for n in (levels if deep_supervision else levels[:1])
        )

    def forward(self, image: Tensor) -> Tensor | list[Tensor]:
        features, skips = image.contiguous(memory_format=torch.channels_last_3d), []
        for encode, down in zip(self.encode, self.down, strict=False):
            skips.append(encode(features))
            features = down(skips[-1])
        features, supervised = self.encode[-1](features), []
        for level in reversed(range(len(skips))):
            features = torch.cat([self.up[level](features), skips.pop()], 1)
            if self.attend:
                supervised.append(self.attend[level](features))
                features = features * supervised[-1].sigmoid()
            features = self.decode[level](features)
            if level < len(self.heads):
                supervised.append(self.heads[level](features))
        return supervised[::-1] if self.training else supervised[-1]

    def logits_of(self, view: Tensor, run: Run, window: tuple[int, ...] = WINDOW) -> Tensor:
        """A sliding window, averaged where it overlaps."""
        shape = view.shape[1:]
        short = [max(0, side - size) for size, side in zip(shape, window, strict=True)]
        padded = functional.pad(view, [n for more in short[::-1] for n in (0, more)])
        starts = (
            [*range(0, size - side, int(side * (1 - _OVERLAP))), size - side]
            for size, side in zip(padded.shape[1:], window, strict=True)
        )
        total, count = torch.zeros(()), torch.zeros(padded.shape[1:])
        for corner in product(*starts):
            box: tuple[Any, ...] = (
                ...,
                *(slice(at, at + n) for at, n in zip(corner, window, strict=True)),
            )
            logits = run(self, padded[box])
            total = total if total.ndim else torch.zeros(len(logits), *count.shape)
            total[box] += logits
            count[box] += 1
        return (total / count)[:, : shape[0], : shape[1], : shape[2]]
