"""The three papers' methods. docs/papers.md says where each had to be filled in."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.training.recipes.losses import judged
from brainseg.learning.training.recipes.recipe import Recipe
from brainseg.learning.training.stored_views import Patches, mirrored
from brainseg.networks.card import ModelCard
from brainseg.networks.deepmedic import CONTEXT, trimmed
from brainseg.networks.ermis import SLICE_PIXELS
from brainseg.networks.tensors import standardised_input
from brainseg.networks.wang import WINDOW

_SEGMENT = 9 + 2 * CONTEXT
_WANG_EPOCHS = 300
_ALL_TEN = ["p", "q", "flair", "t1c", "t2", "fa", "md", "adc", "baseline", "rcbv"]
_FOUR_TARGETS = ["p", "q", "flair", "core"]
RAHMAT_TABLE_1: dict[int, tuple[list[str], str]] = dict(
    enumerate(
        [
            *((_ALL_TEN, key) for key in _FOUR_TARGETS),
            *((_ALL_TEN[:4], key) for key in _FOUR_TARGETS),
            *((["p", "q"], key) for key in ("p", "q")),
            *((["flair", "t1c"], key) for key in ("flair", "core")),
            *(([name], key) for name, key in zip(_ALL_TEN, _FOUR_TARGETS, strict=False)),
        ],
        1,
    )
)
"""Each model's inputs and its one target."""


def _cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(*judged(logits, target))


def _with_network(card: ModelCard, spacing_mm: float, **settings: Any) -> ModelCard:
    return replace(card, network={"kind": card.kind, **settings}, spacing_mm=spacing_mm)


def _slice(patches: Patches, random: RandomSource) -> tuple[Tensor, Tensor]:
    view, axis = random.pick(patches.views), random.count(2)
    centre, size = (np.array(view.shape[::-1]) - 1) / 2, [SLICE_PIXELS] * 3
    centre[axis], size[axis] = view.place([], random)[axis], 1
    patch = patches.cut(view, centre, size, random)
    inputs = standardised_input(patch.channels, patch.inside)
    return inputs.movedim(3 - axis, 1), patch.targets.movedim(3 - axis, 1)


def ermis2020(card: ModelCard) -> Recipe[Patches]:
    return Recipe(
        _with_network(card, 1.0, inputs=len(card.inputs), outputs=len(card.outputs)),
        _slice,
        _cross_entropy,
        steps=100_000,
        batch_size=16,
        learning_rate=1e-4,
        optimiser="adam",
        schedule=lambda _step, _steps: 1.0,
        frozen_from=1,
    )


def _segment(patches: Patches, random: RandomSource) -> tuple[Tensor, Tensor]:
    """Half of them are centred on the target."""
    view = random.pick(patches.views)
    centre = view.place(patches.outputs if random.happens(0.5) else [], random)
    patch = patches.cut(view, centre, (_SEGMENT,) * 3, random)
    patch = mirrored(patch) if patches.augmented and random.happens(0.5) else patch
    return standardised_input(patch.channels, patch.inside), trimmed(patch.targets, CONTEXT)


def rahmat2020(card: ModelCard, pathway_each: bool = False) -> Recipe[Patches]:
    members = [list(range(len(card.inputs)))] * len(card.outputs)
    return Recipe(
        _with_network(card, 1.5, members=members, pathway_each=pathway_each),
        _segment,
        _cross_entropy,
        steps=70_000,
        batch_size=10,
        learning_rate=1e-3,
        optimiser="rmsprop",
        schedule=lambda step, steps: 0.5 ** sum(step >= s * steps for s in (0.5, 0.65, 0.8, 0.9)),
        frozen_from=1,
    )


def wang_patch(
    patches: Patches, random: RandomSource, size: tuple[int, ...] = WINDOW[::-1]
) -> tuple[Tensor, Tensor]:
    view = random.pick(patches.views)
    on_target = random.happens(0.5) or not patches.augmented  # Dice says little of an empty patch
    place = view.place(patches.outputs if on_target else [], random)
    askew = patches.augmented and random.happens(0.5)
    patch = (patches.cut_askew if askew else patches.cut)(
        view, view.kept_inside(place, size), size, random
    )
    inputs = standardised_input(patch.channels, patch.inside)
    if patches.augmented and random.happens(0.3):
        low, span = inputs.min(), (inputs.max() - inputs.min()).clamp_min(1e-6)
        inputs = ((inputs - low) / span) ** random.log_uniform(0.7, 1.5) * span + low
    if patches.augmented and random.happens(0.3):
        inputs = inputs + random.uniform(0, 0.1) * random.noise(inputs.shape)
    return inputs, patch.targets


def _dice_loss(logits: Tensor, target: Tensor) -> Tensor:
    """At the logits' own resolution. An attention map is held against all structures at once."""
    target = functional.avg_pool3d(target, target.shape[-1] // logits.shape[-1])
    if logits.shape[1] < target.shape[1]:
        undrawn = target.isnan().all(1, keepdim=True)
        target = target.nan_to_num().amax(1, keepdim=True).masked_fill(undrawn, torch.nan)
    logits, target = judged(logits, target)
    probability, axes = logits.sigmoid(), (2, 3, 4)
    shared, both = (probability * target).sum(axes), (probability + target).sum(axes)
    return (1 - (2 * shared + 1e-5) / (both + 1e-5)).mean()


def wang2023(
    card: ModelCard, cases: int, attention: bool = True, deep_supervision: bool = True
) -> Recipe[Patches]:
    sizes = {"inputs": len(card.inputs), "outputs": len(card.outputs)}
    return Recipe(
        _with_network(card, 0.8, **sizes, attention=attention, deep_supervision=deep_supervision),
        wang_patch,
        _dice_loss,
        steps=_WANG_EPOCHS * cases,
        batch_size=1,
        learning_rate=3e-3,
        optimiser="adam-l2",
        schedule=lambda step, steps: (
            0.5 ** sum(step * _WANG_EPOCHS >= epoch * steps for epoch in (100, 200, 250))
        ),
        frozen_from=1,
        keeps_best=True,
    )
