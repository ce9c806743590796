"""A recipe says what a model is, what it sees in training, and what counts as wrong."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from brainseg.networks.card import ModelCard
from brainseg.simulation.chance import Chance
from brainseg.training.pack import Pack


@dataclass(frozen=True)
class Recipe:
    card: ModelCard
    example: Callable[[Pack, Chance], tuple[Tensor, Tensor]]
    loss: Callable[[Tensor, Tensor], Tensor]
    pack_kinds: tuple[str, ...]
    steps: int
    batch_size: int
    learning_rate: float = 4e-3
    orthogonal_updates: bool = False
    """Muon for the inner kernels, which learns more from few steps. Needs torch 2.9."""


HEADS_CREDIT = (
    "SynthSeg label maps (Billot et al. 2023, Apache-2.0) and IXI T1 scans "
    "(brain-development.org/ixi-dataset, CC BY-SA 3.0, model-labelled by CBICA NiChart)"
)
HEADS_TERMS = "CC BY-SA 3.0, following IXI; keep the credits."


def overlap_loss(logits: Tensor, target: Tensor, smallest_voxels: float) -> Tensor:
    """Dice an example at a time, so that the smallest lesions weigh as much as the largest.

    The squared form is least where the output equals the share of the voxel inside the lesion,
    which keeps boundaries finer than the grid.
    """
    probability, axes = logits.sigmoid(), (2, 3, 4)
    difference = (probability - target).square().sum(axes)
    size = (probability.square() + target.square()).sum(axes)
    return (
        difference / (size + smallest_voxels)
    ).mean() + 3 * functional.binary_cross_entropy_with_logits(logits, target)
