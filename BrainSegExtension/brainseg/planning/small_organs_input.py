"""What the network for the small organs is given, in training and in use."""

import torch
from torch import Tensor

from brainseg.anatomy import atlas

_BOX_CENTRE = (24.0, -35.0, 8.0)


def small_organs_input(relative_to_brain: Tensor, positions: Tensor, t2: bool) -> Tensor:
    """The left half of the skull base: a T1c or a T2 in its own channel, and each voxel's place."""
    image = 2.6 * (relative_to_brain.clamp(0, 5).sqrt() - 1)
    images = [torch.zeros_like(image), image / 1.5] if t2 else [image, torch.zeros_like(image)]
    offset = positions - positions.new_tensor(_BOX_CENTRE)[:, None, None, None]
    return torch.cat([torch.stack(images), offset / atlas.POSITION_UNIT_MM])
