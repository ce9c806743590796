"""A recipe says what a model is, what it sees in training, and what counts as wrong."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import Tensor
from torch.nn import functional

from brainseg.learning.simulation.randomness import RandomSource
from brainseg.networks.card import ModelCard

Data = TypeVar("Data")


def warm_then_fade(step: int, steps: int) -> float:
    return min((step + 1) / 100, 1, (1 - step / steps) / 0.7)


@dataclass(frozen=True)
class Recipe(Generic[Data]):
    card: ModelCard
    example: Callable[[Data, RandomSource], tuple[Tensor, Tensor]]
    loss: Callable[[Tensor, Tensor], Tensor]
    steps: int
    batch_size: int
    pack_kinds: tuple[str, ...] = ()
    """What a bundled model's simulation draws on."""
    learning_rate: float = 4e-3
    optimiser: str = "adamw"
    schedule: Callable[[int, int], float] = warm_then_fade
    """The share of the learning rate, at a step of so many."""
    frozen_from: float = 0.8
    """From this share of the run on, normalisation uses fixed statistics, as prediction does."""
    keeps_best: bool = False
    """The model is the best one on validation, and not the last."""


HEADS_CREDIT = (
    "SynthSeg label maps (Billot et al. 2023, Apache-2.0) and IXI T1 scans "
    "(brain-development.org/ixi-dataset, CC BY-SA 3.0, model-labelled by CBICA NiChart)"
)
HEADS_TERMS = "CC BY-SA 3.0, following IXI; keep the credits."


def judged(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """A target of NaN means "not drawn": there the pair is made to agree, with no gradient."""
    return logits.masked_fill(target.isnan(), -30), target.nan_to_num()


def overlap_loss(logits: Tensor, target: Tensor, smallest_voxels: float) -> Tensor:
    """Dice an example at a time, so that the smallest lesions weigh as much as the largest.

    The squared form is least where the output equals the share of the voxel inside the lesion,
    which keeps boundaries finer than the grid.
    """
    logits, target = judged(logits, target)
    probability, axes = logits.sigmoid(), (2, 3, 4)
    difference = (probability - target).square().sum(axes)
    size = (probability.square() + target.square()).sum(axes)
    crossed = functional.binary_cross_entropy_with_logits(logits, target)
    return (difference / (size + smallest_voxels)).mean() + 3 * crossed


def pooled_overlap_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Dice over the whole batch, since most patches of a brain lack some structure."""
    logits, target = (t.movedim(1, 0).flatten(1)[None, :, :, None, None] for t in (logits, target))
    return overlap_loss(logits, target, 1500)
