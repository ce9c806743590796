"""Faulty drafts of a known structure, and the clicks that a reviewer would make on them."""

import numpy as np
import torch
from torch import Tensor

from brainseg.core.geometry import Vector
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.networks.tensors import blur, distance_to

_UNIT: Vector = (1.0, 1.0, 1.0)  # every size here is in voxels


def other_reading(share: Tensor, likeness: Tensor, random: RandomSource) -> Tensor:
    """The structure as another reader might draw it: wider here, and narrower there.

    `likeness` is an image in which the structure is bright. The border tends to follow it.
    """
    inside, shape = share > 0.5, share.shape
    depth = blur(distance_to(~inside, 7) - distance_to(inside, 7), (0.8, 0.8, 0.8))
    border = depth.abs() < 1.5
    if not border.any():
        return share
    likeness = blur(likeness, (0.9, 0.9, 0.9))
    likeness = (likeness - likeness[border].median()) / (likeness[depth > -6].std() + 0.02)
    drift = random.uniform(0.2, 2) * random.field(shape, _UNIT, random.uniform(20, 60))
    drift += random.uniform(-3, 3) + random.uniform(0.5, 5) * likeness.clamp(-2, 1.2)
    return (depth + drift.clamp(-9, 6) + 0.5).clamp(0, 1)


def faulty_draft(
    truth: Tensor, likeness: Tensor, neighbour: Tensor, random: RandomSource
) -> Tensor:
    """Misses all or part of `truth`, or spills into what looks alike or into its `neighbour`."""
    draft = truth
    if random.happens(0.65):
        draft = other_reading(truth, likeness, random)
    elif random.happens(0.7):
        drift = random.uniform(0.05, 0.2) * random.field(truth.shape, _UNIT, 10)
        draft = (blur(truth, _UNIT) + drift.clamp(-0.4, 0.4) > 0.5).float()
    if random.happens(0.4):
        draft = draft * (1 - _lump_in(truth > 0.5, random))
    if random.happens(0.3):
        draft = torch.maximum(draft, neighbour * _lump_in(neighbour - truth > 0.5, random))
    if random.happens(0.35):
        smooth = blur(likeness, (0.8, 0.8, 0.8))
        level = smooth[truth > 0.5].quantile(0.3) if truth.max() > 0.5 else smooth.max()
        alike = smooth > level.clamp_max(smooth.flatten()[::17].quantile(0.93))
        draft = torch.maximum(draft, alike * _lump_in(alike & (truth < 0.5), random))
    return (blur(draft, (0.6, 0.6, 0.6)) > 0.5).float()


def _lump_in(region: Tensor, random: RandomSource) -> Tensor:
    """A rough ball around a voxel of `region`."""
    if not region.any():
        return torch.zeros_like(region, dtype=torch.float32)
    centre = _random_voxel(region, random)
    z, y, x = (
        (torch.arange(size, device=region.device) - at).square()
        for size, at in zip(region.shape, centre[::-1], strict=True)
    )
    distance = (x + y[:, None] + z[:, None, None]).sqrt()
    radius = random.log_uniform(5, 26) * (1 + 0.22 * random.field(region.shape, _UNIT, 12))
    return (distance < radius).float()


def _random_voxel(region: Tensor, random: RandomSource) -> Vector:
    voxels = region.nonzero()
    z, y, x = voxels[random.count(len(voxels) - 1)].tolist()
    return x, y, z


def reviewer_clicks(
    truth: Tensor, draft: Tensor, random: RandomSource
) -> tuple[list[Vector], list[Vector]]:
    """The (x, y, z) voxels to add and to remove: in the thickest errors, and on earlier ones."""
    wanted, drawn = truth > 0.5, draft > 0.5
    errors = torch.stack([wanted & ~drawn, drawn & ~wanted])
    # Averaging measures thickness, and zeros around the patch keep clicks from its edge.
    thickness = blur(errors.float(), (1.6, 1.6, 1.6)) * errors
    thickness = torch.nn.functional.pad(thickness[:, 3:-3, 3:-3, 3:-3], (3,) * 6)
    clicks: tuple[list[Vector], list[Vector]] = ([], [])
    for _ in range(random.weighted({1: 0.65, 2: 0.2, 3: 0.15})):
        if (peak := float(thickness.max())) < 0.15:
            break
        kind = int(thickness[1].max() > thickness[0].max())
        share = 0.95 if random.happens(0.5) else random.uniform(0.5, 0.9)
        clicks[kind].append(click := _random_voxel(thickness[kind] >= share * peak, random))
        x, y, z = (slice(max(0, int(at) - 8), int(at) + 9) for at in np.array(click))
        thickness[kind, z, y, x] = 0
    for kind, agreed in enumerate(
        (wanted & drawn, ~wanted & ~drawn & (blur(truth, (3,) * 3) > 0.1))
    ):
        if random.happens(0.15) and agreed.any():
            clicks[kind].append(_random_voxel(agreed, random))
    return clicks
