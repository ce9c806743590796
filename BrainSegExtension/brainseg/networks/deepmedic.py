"""Residual two-scale DeepMedic (Kamnitsas et al. 2016), as Rahmat et al. 2020 use it."""

from collections.abc import Sequence
from itertools import pairwise, product

import torch
from torch import Tensor, nn
from torch.nn import functional

from brainseg.networks.network import Network, Run, two_class_logits

_WIDTHS = (30, 30, 40, 40, 40, 40, 50, 50)
_RESIDUAL_AT = (4, 6, 8)
_HEAD = 150
_COARSER = 3
CONTEXT = _COARSER * len(_WIDTHS)
"""The voxels that the coarse pathway sees on each side of the output."""
_TILE = 54


def trimmed(volume: Tensor, voxels: int) -> Tensor:
    return volume[..., voxels:-voxels, voxels:-voxels, voxels:-voxels]


def _layer(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv3d(inputs, outputs, kernel, bias=False), nn.BatchNorm3d(outputs), nn.PReLU(outputs)
    )


class _Pathway(nn.Module):
    """Unpadded, so each layer takes a voxel off each side."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_layer(a, b, 3) for a, b in pairwise((inputs, *_WIDTHS)))

    def forward(self, image: Tensor) -> Tensor:
        features = earlier = image.contiguous(memory_format=torch.channels_last_3d)
        for number, layer in enumerate(self.layers, 1):
            features = layer(features)
            if number in _RESIDUAL_AT:
                wider = (0,) * 7 + (features.shape[1] - earlier.shape[1],)
                features = features + functional.pad(trimmed(earlier, 2), wider)
            if number % 2 == 0:
                earlier = features
        return features


class DeepMedic(nn.Module):
    """One binary target. The output is smaller than the input by CONTEXT on each side."""

    def __init__(self, inputs: int, pathway_each: bool) -> None:
        super().__init__()
        pairs, self._channels = (inputs, 1) if pathway_each else (1, inputs)
        self.fine = nn.ModuleList(_Pathway(self._channels) for _ in range(pairs))
        self.coarse = nn.ModuleList(_Pathway(self._channels) for _ in range(pairs))
        self.head = nn.Sequential(
            *_layer(2 * pairs * _WIDTHS[-1], _HEAD, 1),
            nn.Dropout(0.5),
            *_layer(_HEAD, _HEAD, 1),
            nn.Dropout(0.5),
            nn.Conv3d(_HEAD, 2, 1),
        )

    def forward(self, image: Tensor) -> Tensor:
        features = []
        parts = torch.split(image, self._channels, 1)
        for fine, coarse, part in zip(self.fine, self.coarse, parts, strict=True):
            context = coarse(functional.avg_pool3d(part, _COARSER))
            features.append(fine(trimmed(part, CONTEXT - len(_WIDTHS))))
            features.append(functional.interpolate(context, scale_factor=_COARSER))
        return two_class_logits(self.head(torch.cat(features, 1)))


class DeepMedics(Network):
    """One DeepMedic an output. `members` gives the input channels that each one sees."""

    size_multiple = _COARSER

    def __init__(self, members: Sequence[Sequence[int]], pathway_each: bool) -> None:
        super().__init__()
        self._channels = [list(channels) for channels in members]
        self.members = nn.ModuleList(DeepMedic(len(seen), pathway_each) for seen in members)

    def forward(self, image: Tensor) -> Tensor:
        pairs = zip(self.members, self._channels, strict=True)
        return torch.cat([member(image[:, channels]) for member, channels in pairs], 1)

    def logits_of(self, view: Tensor, run: Run) -> Tensor:
        padded = functional.pad(view, (CONTEXT,) * 6)
        logits = torch.full((len(self.members), *view.shape[1:]), -30.0)
        for corner in product(*(range(0, size, _TILE) for size in view.shape[1:])):
            tile = (slice(None), *(slice(at, at + _TILE) for at in corner))
            if view[tile].any():
                around = (slice(None), *(slice(at, at + _TILE + 2 * CONTEXT) for at in corner))
                logits[tile] = run(self, padded[around])
        return logits
