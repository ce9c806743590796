"""What the schwannoma network is given, in training and in use."""

import torch
from torch import Tensor

from brainseg.anatomy import atlas

_BRIGHTEST = 5.0


def canal_input(relative_to_brain: Tensor, positions: Tensor) -> Tensor:
    """The image, with air at 0 and brain at 1, and each voxel's offset from the left canal."""
    offset = positions - positions.new_tensor(atlas.CANAL_OPENING)[:, None, None, None]
    image = relative_to_brain.clamp(0, _BRIGHTEST)[None] - 1
    return torch.cat([image, offset / atlas.POSITION_UNIT_MM])
