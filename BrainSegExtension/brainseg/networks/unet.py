"""The small 3D U-Net behind every bundled model."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from brainseg.networks.network import Network


def _convolution(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
    return [
        nn.Conv3d(inputs, outputs, 3, stride, padding=1, bias=False),
        nn.BatchNorm3d(outputs),
        nn.ReLU(inplace=True),
    ]


class UNet(Network):
    """Skips are added rather than concatenated, and the costly top level is kept shallow."""

    def __init__(self, inputs: int, outputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.size_multiple = 2 ** (len(widths) - 1)
        self.stem = nn.Sequential(*_convolution(inputs, widths[0]))
        levels = list(pairwise(widths))
        self.down = nn.ModuleList(
            nn.Sequential(*_convolution(fine, coarse, 2), *_convolution(coarse, coarse))
            for fine, coarse in levels
        )
        self.narrow = nn.ModuleList(nn.Conv3d(coarse, fine, 1) for fine, coarse in levels[::-1])
        self.up = nn.ModuleList(
            nn.Sequential(*_convolution(fine, fine)) for fine, _ in levels[::-1]
        )
        self.head = nn.Conv3d(widths[0], outputs, 1)

    def forward(self, image: Tensor) -> Tensor:
        features = self.stem(image.contiguous(memory_format=torch.channels_last_3d))
        skips = []
        for down in self.down:
            skips.append(features)
            features = down(features)
        for narrow, up in zip(self.narrow, self.up, strict=True):
            enlarged = nn.functional.interpolate(narrow(features), scale_factor=2.0)
            features = up(enlarged + skips.pop())
        logits: Tensor = self.head(features)
        return logits
