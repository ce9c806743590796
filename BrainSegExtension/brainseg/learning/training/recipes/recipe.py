"""A recipe says what a model is, what it sees in training, and what counts as wrong."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import Tensor

from brainseg.learning.simulation.randomness import RandomSource
from brainseg.networks.card import ModelCard

Data = TypeVar("Data")
Example = tuple[Tensor, Tensor]
"""The inputs and the targets."""


def unvaried(example: Example, _: RandomSource) -> Example:
    return example


def warm_then_fade(step: int, steps: int) -> float:
    return min((step + 1) / 100, 1, (1 - step / steps) / 0.7)


@dataclass(frozen=True)
class Recipe(Generic[Data]):
    card: ModelCard
    example: Callable[[Data, RandomSource], Example]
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
    varied: Callable[[Example, RandomSource], Example] = unvaried
    """A cheap change to a finished example, which is made anew each time that it is drawn."""


HEADS_CREDIT = (
    "SynthSeg label maps (Billot et al. 2023, Apache-2.0) and IXI T1 scans "
    "(brain-development.org/ixi-dataset, CC BY-SA 3.0, model-labelled by CBICA NiChart)"
)
HEADS_TERMS = "CC BY-SA 3.0, following IXI; keep the credits."
