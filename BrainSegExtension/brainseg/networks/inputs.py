"""How images become network inputs. Training and prediction both call these."""

import torch
from torch import Tensor

from brainseg import atlas
from brainseg.networks.card import ModelCard

_BRIGHTEST = 5.0


def grid_points(shape: tuple[int, ...], to_mm: atlas.Matrix, device: torch.device) -> Tensor:
    """The (3, z, y, x) positions of a grid's voxels; `to_mm` takes an (x, y, z) index."""
    matrix = torch.tensor(to_mm[:3], dtype=torch.float32, device=device)[..., None, None, None]
    z, y, x = (torch.arange(size, device=device) for size in shape)
    return (
        matrix[:, 3]
        + matrix[:, 0] * x
        + matrix[:, 1] * y[:, None]
        + matrix[:, 2] * z[:, None, None]
    )


def head_input(image: Tensor) -> Tensor:
    """Scale a whole head without knowing where the brain is: air to 0, soft tissue near 1."""
    sample = image[::2, ::2, ::2].flatten()
    floor = sample.kthvalue(1 + len(sample) // 50).values
    sample = sample - floor
    level = sample.mean()
    for share in (1.0, 0.4, 0.4):  # settles on the tissue, however much air surrounds it
        level = sample[sample >= share * level].mean()
    return ((image - floor) / level.clamp_min(1e-30)).clamp(0, _BRIGHTEST)[None]


def canal_input(relative_to_brain: Tensor, positions: Tensor) -> Tensor:
    """The image, with air at 0 and brain at 1, and each voxel's offset from the left canal."""
    offset = positions - positions.new_tensor(atlas.CANAL_OPENING)[:, None, None, None]
    image = relative_to_brain.clamp(0, _BRIGHTEST)[None] - 1
    return torch.cat([image, offset / atlas.POSITION_UNIT_MM])


def organs_input(relative_to_brain: Tensor, positions: Tensor) -> Tensor:
    """The whole head, with air at 0 and brain at 1, and each voxel's standard position."""
    image = 1.5 * (relative_to_brain.clamp(0, 3)[None] - 1)
    return torch.cat([image, positions / (2 * atlas.POSITION_UNIT_MM)])


def brain_input(relative_to_brain: Tensor, inside: Tensor, positions: Tensor) -> Tensor:
    """How each sequence departs from normal brain within the skull, and where each voxel lies.

    Air is 0 and brain is 1 in `relative_to_brain`; NaN, for a sequence that is missing or out of
    view, becomes "as normal brain". That keeps the statistics of a batch steady.
    """
    departure = 2 * (relative_to_brain.clamp(0, 4) - 1).nan_to_num()
    x, y, z = positions / atlas.POSITION_UNIT_MM
    context = 0.3 * torch.stack([torch.ones_like(x), x.abs() - 1, y, z - 1])
    return torch.cat([departure, context]) * inside


def standardised_input(channels: Tensor, inside: Tensor) -> Tensor:
    return channels.nan_to_num() * inside


def network_input(card: ModelCard, channels: Tensor, inside: Tensor, positions: Tensor) -> Tensor:
    """What a task's model is given for a view, or for a patch of one."""
    if card.kind != "unet":
        return standardised_input(channels, inside)
    if card.task == "vs":
        return canal_input(channels[0], positions)
    return brain_input(channels, inside, positions)
