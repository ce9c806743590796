"""What the glioma network and the refiner are given, in training and in use."""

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
# The networks have not learned p and q. p holds the FLAIR abnormality, and q the core.
STANDS_IN_FOR = {"p": "flair", "q": "core"}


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
    """How each sequence departs from normal brain within the skull, and where each voxel lies.

    Air is 0 and brain is 1 in `channels`; NaN, for a sequence that is missing or out of view,
    becomes "as normal brain". That keeps the statistics of a batch steady. A model that knows of
    operations also sees the skull and scalp, where a bone flap shows. All is worked out in place,
    since a whole brain's copies would take as long as the network.
    """
    count = len(channels)
    inputs = channels.new_empty(count + 4 + 2 * card.knows_operation, *inside.shape)
    torch.clamp(channels, 0, 4, out=inputs[:count]).sub_(1).mul_(2).nan_to_num_()
    inputs[count] = 0.3
    x, _, z = torch.mul(positions, 0.3 / atlas.POSITION_UNIT_MM, out=inputs[count + 1 : count + 4])
    x.abs_().sub_(0.3)
    z.sub_(0.3)
    inputs[: count + 4] *= inside
    if card.knows_operation:
        t1c = channels[card.inputs.index("t1c")]
        torch.clamp(t1c, 0, 3, out=inputs[-2]).nan_to_num_().mul_(1 - inside)
        torch.mul(inside, 0.6 * operated, out=inputs[-1])
    return inputs
