"""What the schwannoma network is given, in training and in use."""

import torch
from torch import Tensor

from brainseg.anatomy import atlas

_BRIGHTEST = 5.0


def canal_input(relative_to_brain: Tensor, positions: Tensor, t2: bool = False) -> Tensor:
    """The image, with air at 0 and brain at 1, and each voxel's offset from the left canal."""
    offset = positions - positions.new_tensor(atlas.CANAL_OPENING)[:, None, None, None]
    if t2:  # fluid is from two to seven times as bright as brain
        image = 2 * (relative_to_brain.clamp(0, 2 * _BRIGHTEST).sqrt() - 1)
    else:
        image = relative_to_brain.clamp(0, _BRIGHTEST) - 1
    return torch.cat([image[None], offset / atlas.POSITION_UNIT_MM])
