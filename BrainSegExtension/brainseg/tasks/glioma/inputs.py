"""What the glioma networks are given, in training and in use."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from brainseg.anatomy import atlas
from brainseg.core import geometry
from brainseg.core.geometry import Vector
from brainseg.networks.card import ModelCard
from brainseg.networks.tensors import grid_points

_CLICK_REACH_VOXELS = 4.5
CLICKABLE_KINDS = 4


def brain_input(relative_to_brain: Tensor, inside: Tensor, positions: Tensor) -> Tensor:
    """How each sequence departs from normal brain within the skull, and where each voxel lies.

    Air is 0 and brain is 1 in `relative_to_brain`; NaN, for a sequence that is missing or out of
    view, becomes "as normal brain". That keeps the statistics of a batch steady.
    """
    departure = 2 * (relative_to_brain.clamp(0, 4) - 1).nan_to_num()
    x, y, z = positions / atlas.POSITION_UNIT_MM
    context = 0.3 * torch.stack([torch.ones_like(x), x.abs() - 1, y, z - 1])
    return torch.cat([departure, context]) * inside


def operation_input(t1c: Tensor, inside: Tensor, operated: bool) -> Tensor:
    """The skull and scalp, where a bone flap shows, and whether there was an operation."""
    return torch.stack([t1c.nan_to_num().clamp(0, 3) * (1 - inside), 0.6 * operated * inside])


def click_input(
    structure: int, mask: Tensor, added: Sequence[Vector], removed: Sequence[Vector]
) -> Tensor:
    """The mask as it stands, in the channel of its kind of structure, and the clicks on it.

    Clicks are (x, y, z) voxel indices, and each fades with the distance from it.
    """
    channels = mask.new_zeros(CLICKABLE_KINDS + 2, *mask.shape)
    channels[structure] = 2 * mask - 0.7
    for channel, clicks in zip(channels[-2:], (added, removed), strict=True):
        for click in clicks:
            offset = grid_points(
                mask.shape, geometry.affine(np.eye(3), -np.array(click)), mask.device
            )
            distance = (offset[0].square() + offset[1].square() + offset[2].square()).sqrt()
            torch.maximum(channel, 3 * torch.exp(-distance / _CLICK_REACH_VOXELS), out=channel)
    return channels


def glioma_input(
    card: ModelCard, channels: Tensor, inside: Tensor, positions: Tensor, operated: bool = False
) -> Tensor:
    brain = brain_input(channels, inside, positions)
    if not card.knows_operation:
        return brain
    return torch.cat([brain, operation_input(channels[card.inputs.index("t1c")], inside, operated)])
