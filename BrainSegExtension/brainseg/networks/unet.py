"""The small 3D U-Net behind every bundled model."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from brainseg.networks.network import Network


def _convolution(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
    return [
        nn.Conv3d(inputs, outputs, 3, stride, padding=1, bias=False),
        nn.BatchNorm3d(outputs),
        nn.ReLU(inplace=True),
    ]


class _Convolutions(nn.Sequential):
    """A normalisation with fixed statistics is folded into its kernel, which spares a pass."""

    def forward(self, features: Tensor) -> Tensor:
        layers = list(self)
        for convolution, norm in zip(layers[::3], layers[1::3], strict=True):
            assert isinstance(convolution, nn.Conv3d) and isinstance(norm, nn.BatchNorm3d)
            if norm.training or norm.running_var is None or norm.running_mean is None:
                features = norm(convolution(features))
            else:
                scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
                kernel = convolution.weight * scale[:, None, None, None, None]
                bias = norm.bias - norm.running_mean * scale
                features = nn.functional.conv3d(features, kernel, bias, convolution.stride, 1)
            features = features.relu_()
        return features


class _EnlargedOnto(torch.autograd.Function):
    """Adds each coarse voxel to its eight fine ones, without making an enlarged copy.

    Autograd's own gradient of that would take as long as the convolutions'.
    """

    @staticmethod
    def forward(context: Any, skip: Tensor, coarse: Tensor, in_place: bool) -> Tensor:
        batch, channels, depth, height, width = coarse.shape
        blocks = skip.movedim(1, -1).reshape(batch, depth, 2, height, 2, width, 2 * channels)
        pairs = coarse.movedim(1, -1).repeat(1, 1, 1, 1, 2)[:, :, None, :, None]
        summed = blocks.add_(pairs) if in_place else blocks + pairs
        return summed.reshape(batch, 2 * depth, 2 * height, 2 * width, channels).movedim(-1, 1)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        coarse = gradients[0].movedim(1, -1)
        for axis in (1, 2, 3):
            coarse = torch.add(*torch.unflatten(coarse, axis, (-1, 2)).unbind(axis + 1))
        return gradients[0], coarse.movedim(-1, 1), None


def _enlarged_onto(skip: Tensor, coarse: Tensor) -> Tensor:
    summed: Tensor = _EnlargedOnto.apply(skip, coarse, not torch.is_grad_enabled())  # type: ignore[no-untyped-call]
    return summed


class UNet(Network):
    """Skips are added rather than concatenated, and the costly top level is kept shallow."""

    def __init__(self, inputs: int, outputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.size_multiple = 2 ** (len(widths) - 1)
        self.stem = _Convolutions(*_convolution(inputs, widths[0]))
        levels = list(pairwise(widths))
        self.down = nn.ModuleList(
            _Convolutions(*_convolution(fine, coarse, 2), *_convolution(coarse, coarse))
            for fine, coarse in levels
        )
        self.narrow = nn.ModuleList(nn.Conv3d(coarse, fine, 1) for fine, coarse in levels[::-1])
        self.up = nn.ModuleList(
            _Convolutions(*_convolution(fine, fine)) for fine, _ in levels[::-1]
        )
        self.head = nn.Conv3d(widths[0], outputs, 1)

    def forward(self, image: Tensor) -> Tensor:
        features = self.stem(image.contiguous(memory_format=torch.channels_last_3d))
        skips = []
        for down in self.down:
            skips.append(features)
            features = down(features)
        for narrow, up in zip(self.narrow, self.up, strict=True):
            features = up(_enlarged_onto(skips.pop(), narrow(features)))
        # As a matrix product, its gradient takes a fraction of a convolution's time.
        kernel = self.head.weight.flatten(1)
        return nn.functional.linear(features.movedim(1, -1), kernel, self.head.bias).movedim(-1, 1)
