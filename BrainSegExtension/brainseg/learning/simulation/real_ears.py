"""One side of a real thin T2: with its own tumour, or as the background for a simulated one."""

from dataclasses import dataclass

import torch
from torch import Tensor

from brainseg.core.geometry import Matrix
from brainseg.learning.simulation.canvas import Canvas, move
from brainseg.learning.simulation.schwannoma import (
    Tumour,
    place_tumour,
    pushed_aside,
    with_tumour_on_t2,
)
from brainseg.networks.tensors import sample


@dataclass(frozen=True)
class RealEar:
    """It lies as a left one. `volumes` are the image, with the hindbrain at 1, and the tumour."""

    volumes: Tensor
    atlas_to_index: Matrix
    fluid: float
    has_tumour: bool


def paint_real_ear(ear: RealEar, tumour: Tumour | None, canvas: Canvas) -> tuple[Tensor, Tensor]:
    """The image and the tumour's share of each voxel. `tumour` goes only into a healthy ear."""
    random = canvas.random
    anatomy = canvas.warped(random.uniform(0.3, 1.6), random.uniform(12, 25))
    depth = None
    if tumour and not ear.has_tumour:
        depth, centre = place_tumour(tumour, anatomy, random.near((0, 0, 0), 0.4))
        anatomy = pushed_aside(anatomy, centre, tumour)
    image, share = sample(ear.volumes, move(ear.atlas_to_index, anatomy.points))
    stretch = random.log_uniform(0.7, 1.9)
    image = torch.where(image > 1, 1 + (image - 1) * stretch, image ** random.uniform(0.9, 1.8))
    if tumour and depth is not None:
        image = with_tumour_on_t2(image, depth, tumour, 1 + (ear.fluid - 1) * stretch, canvas)
        return image, canvas.filled(depth)
    return image * (1 - random.uniform(0, 0.5) * share), share
