"""What the organs network is given, in training and in use."""

import torch
from torch import Tensor

from brainseg.anatomy import atlas


def organs_input(relative_to_brain: Tensor, positions: Tensor) -> Tensor:
    """The whole head, with air at 0 and brain at 1, and each voxel's standard position."""
    image = 1.5 * (relative_to_brain.clamp(0, 3)[None] - 1)
    return torch.cat([image, positions / (2 * atlas.POSITION_UNIT_MM)])
