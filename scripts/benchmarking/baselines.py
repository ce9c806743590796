"""The pipelines that BrainSeg is timed against, in eager float32, built from their descriptions.

Their weights are random, which changes nothing about their time. They write no contours and do no
registration, so the comparison favours them.
"""

import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from monai.inferers.utils import sliding_window_inference
from monai.networks.blocks.convolutions import Convolution, ResidualUnit
from monai.networks.nets.dynunet import DynUNet
from torch import Tensor, nn


class Wang(nn.Module):
    """Wang et al. 2023: a residual U-Net with spatial attention at each decoder level."""

    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 80, 96)) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            return ResidualUnit(3, inputs, outputs, norm="batch", act="relu", dropout=0.3)

        def scale(inputs: int, outputs: int, up: bool) -> nn.Module:
            return Convolution(3, inputs, outputs, 2, norm="batch", act="relu", is_transposed=up)

        def attention(width: int) -> nn.Module:
            first, second = nn.Conv3d(2 * width, width, 3, 1, 1), nn.Conv3d(width, 1, 3, 1, 1)
            return nn.Sequential(first, nn.ReLU(), second, nn.Sigmoid())

        self.encode = nn.ModuleList(block(a, b) for a, b in pairwise((1, *widths)))
        self.down = nn.ModuleList(scale(width, width, False) for width in widths[:-1])
        self.up = nn.ModuleList(scale(b, a, True) for a, b in pairwise(widths))
        self.attend = nn.ModuleList(attention(width) for width in widths[:-1])
        self.decode = nn.ModuleList(block(2 * width, width) for width in widths[:-1])
        self.head = nn.Conv3d(widths[0], 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for encode, down in zip(self.encode, self.down, strict=False):
            skips.append(encode(x))
            x = down(skips[-1])
        x = self.encode[-1](x)
        for level in reversed(range(len(skips))):
            x = torch.cat([self.up[level](x), skips[level]], 1)
            x = self.decode[level](x * self.attend[level](x))
        return self.head(x).sigmoid()


class DenseBlock(nn.Module):
    """Four units, each of which adds 12 channels."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        widths = range(inputs, inputs + 48, 12)
        self.units = nn.ModuleList(
            nn.Sequential(nn.BatchNorm2d(n), nn.ReLU(), nn.Conv2d(n, 12, 3, 1, 1)) for n in widths
        )

    def forward(self, x: Tensor) -> Tensor:
        for unit in self.units:
            x = torch.cat([x, unit(x)], 1)
        return x


class Ermis(nn.Module):
    """Ermis et al. 2020, Table 1: a dense 2D network."""

    def __init__(self) -> None:
        super().__init__()
        skips = (96, 144, 192, 240)
        self.stem = nn.Conv2d(4, 48, 3, 1, 1)
        self.encode = nn.ModuleList(DenseBlock(n - 48) for n in (*skips, 288))
        self.down = nn.ModuleList(
            nn.Sequential(nn.BatchNorm2d(n), nn.ReLU(), nn.Conv2d(n, n, 1), nn.MaxPool2d(2))
            for n in skips
        )
        self.up = nn.ModuleList(nn.ConvTranspose2d(48, 48, 3, 2) for _ in skips)
        self.decode = nn.ModuleList(DenseBlock(n + 48) for n in skips[::-1])
        self.head = nn.Conv2d(192, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        x, skips = self.stem(x), []
        for encode, down in zip(self.encode, self.down, strict=False):
            skips.append(encode(x))
            x = down(skips[-1])
        x = self.encode[-1](x)
        for up, decode, skip in zip(self.up, self.decode, skips[::-1], strict=True):
            x = decode(torch.cat([up(x[:, -48:])[..., : skip.shape[2], : skip.shape[3]], skip], 1))
        return self.head(x).softmax(1)


def standardised(
    paths: list[str], spacing: tuple[float, ...], size: tuple[int, ...] | None
) -> Tensor:
    """(channel, x, y, z) on a grid of `size`, or on all of the first image."""
    images = [
        sitk.ReadImage(
            sitk.ImageSeriesReader.GetGDCMSeriesFileNames(path) if Path(path).is_dir() else path
        )
        for path in paths
    ]
    first = images[0]
    size = size or tuple(
        np.round(np.multiply(first.GetSize(), first.GetSpacing()) / spacing).astype(int).tolist()
    )
    grid = (
        size,
        sitk.Transform(),
        sitk.sitkLinear,
        first.GetOrigin(),
        spacing,
        first.GetDirection(),
    )
    arrays = [
        sitk.GetArrayFromImage(sitk.Resample(image, *grid)).T.astype(np.float32) for image in images
    ]
    return torch.from_numpy(np.stack([(array - array.mean()) / array.std() for array in arrays]))


def wang(paths: list[str]) -> None:
    """At the paper's 0.8 x 0.8 x 0.75 mm for the public cohort, with 25% overlap."""
    image = standardised(paths, (0.82, 0.82, 0.75), None)
    sliding_window_inference(image[None], (128, 128, 96), 1, Wang().eval(), overlap=0.25)


def ermis(paths: list[str]) -> None:
    """200 slices of 200 x 200 in each of three planes."""
    image, network = standardised(paths, (1, 1, 1), (200, 200, 200)), Ermis().eval()
    for axis in (1, 2, 3):
        for batch in torch.split(image.movedim(axis, 0), 4):
            network(batch.contiguous())


def nnunet(paths: list[str]) -> None:
    """nnU-Net's default 3D network on a 1 mm brain: 8 windows of 128³, one fold, no mirroring."""
    strides = [1, 2, 2, 2, 2, 2]
    network = DynUNet(3, len(paths), 4, [3] * 6, strides, strides[1:], [32, 64, 128, 256, 320, 320])
    image = standardised(paths, (1, 1, 1), (140, 176, 140))
    sliding_window_inference(
        image[None], (128,) * 3, 1, network.eval(), overlap=0.5, mode="gaussian"
    )


if __name__ == "__main__":
    with torch.no_grad():
        {"wang": wang, "ermis": ermis, "nnunet": nnunet}[sys.argv[1]](sys.argv[2:])
