"""The dense 2D network of Ermis et al. 2020, Table 1."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from brainseg.networks.network import Network, Run, two_class_logits

SLICE_PIXELS = 200
_GROWTH, _UNITS = 12, 4
_BLOCK = _GROWTH * _UNITS
_DROPOUT = 0.2
_SLICES_A_PASS = 4


def _unit(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.BatchNorm2d(inputs),
        nn.ReLU(inplace=True),
        nn.Conv2d(inputs, outputs, 3, padding=1),
        nn.Dropout(_DROPOUT),
    )


class _DenseBlock(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.units = nn.ModuleList(_unit(inputs + n * _GROWTH, _GROWTH) for n in range(_UNITS))

    def forward(self, features: Tensor) -> Tensor:
        for unit in self.units:
            features = torch.cat([features, unit(features)], 1)
        return features


class DenseSlices(Network):
    """Sees each z slice of its input by itself."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        skips = [_BLOCK * level for level in (2, 3, 4, 5)]
        self.stem = nn.Sequential(nn.Conv2d(inputs, _BLOCK, 3, padding=1), nn.Dropout(_DROPOUT))
        self.encode = nn.ModuleList(_DenseBlock(width - _BLOCK) for width in skips)
        self.down = nn.ModuleList(nn.Sequential(*_unit(n, n), nn.MaxPool2d(2)) for n in skips)
        self.bottom = _DenseBlock(skips[-1])
        self.up = nn.ModuleList(nn.Conv2d(_BLOCK, _BLOCK, 3, padding=1) for _ in skips)
        self.decode = nn.ModuleList(_DenseBlock(width + _BLOCK) for width in skips[::-1])
        self.head = nn.Conv2d(skips[0] + 2 * _BLOCK, 2 * outputs, 1)

    def forward(self, image: Tensor) -> Tensor:
        slices = image.movedim(2, 1).flatten(0, 1).contiguous(memory_format=torch.channels_last)
        features, skips = self.stem(slices), []
        for encode, down in zip(self.encode, self.down, strict=True):
            skips.append(encode(features))
            features = down(skips[-1])
        features = self.bottom(features)
        for up, decode, skip in zip(self.up, self.decode, skips[::-1], strict=True):
            new = functional.interpolate(features[:, -_BLOCK:], skip.shape[2:], mode="bilinear")
            features = decode(torch.cat([up(new), skip], 1))
        logits = two_class_logits(self.head(features))
        return logits.unflatten(0, (len(image), -1)).movedim(1, 2)  # type: ignore[no-untyped-call]

    def logits_of(self, view: Tensor, run: Run) -> Tensor:
        """The probabilities of the axial, coronal and sagittal slices are averaged."""

        def along(axis: int) -> Tensor:
            stacks = torch.split(view.movedim(axis, 1), _SLICES_A_PASS, 1)
            return torch.cat([run(self, stack) for stack in stacks], 1).movedim(1, axis).sigmoid()

        return ((along(1) + along(2) + along(3)) / 3).logit(1e-6)
