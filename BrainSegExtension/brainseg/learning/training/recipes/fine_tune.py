"""The default recipe: go on from a U-Net that already works, gently."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from brainseg.core import geometry
from brainseg.core.errors import BrainSegError
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.training.recipes.losses import overlap_loss, pooled_overlap_loss
from brainseg.learning.training.recipes.recipe import Recipe
from brainseg.learning.training.stored_views import Patches, mirrored
from brainseg.networks.card import ModelCard
from brainseg.networks.model import Model, build_network
from brainseg.networks.tensors import grid_points
from brainseg.tasks.glioma_inputs import STANDS_IN_FOR
from brainseg.tasks.task import Task

_UNSEEN_LOGIT = -5.0
_PULL = 0.1
_WARMING_STEPS = 50  # however short the run, so that a very short one hardly moves


def widened(start: Model, task: Task, inputs: list[str], outputs: list[str]) -> Model:
    """The starting model with further inputs and outputs, which leave its own as they are."""
    card = start.card
    if card.kind != "unet":
        raise BrainSegError(f"Only BrainSeg's own U-Nets can be fine-tuned, not '{card.name}'.")
    new_inputs = [name for name in inputs if name not in card.inputs]
    new_outputs = [key for key in outputs if key not in card.outputs]
    if new_inputs and not task.takes_more_inputs:
        raise BrainSegError(
            f"The {task.bundled_model} U-Net takes one sequence. wang2023 takes more."
        )
    weights, at = dict(start.network.state_dict()), len(card.inputs)
    stem, head, bias = (weights[name] for name in ("stem.0.weight", "head.weight", "head.bias"))
    unweighted = stem.new_zeros(len(stem), len(new_inputs), *stem.shape[2:])
    weights["stem.0.weight"] = torch.cat([stem[:, :at], unweighted, stem[:, at:]], 1)
    weights["head.weight"] = torch.cat([head, head.new_zeros(len(new_outputs), *head.shape[1:])])
    weights["head.bias"] = torch.cat([bias, bias.new_full((len(new_outputs),), _UNSEEN_LOGIT)])
    for row, key in enumerate(new_outputs, len(head)):
        if (like := STANDS_IN_FOR.get(key, "")) in card.outputs:
            for name in ("head.weight", "head.bias"):
                weights[name][row] = weights[name][card.outputs.index(like)]
    sizes = {"inputs": stem.shape[1] + len(new_inputs), "outputs": len(head) + len(new_outputs)}
    card = replace(
        card,
        task=task.key
        if new_inputs or any(s.key in new_outputs for s in task.structures)
        else card.task,
        network=card.network | sizes,
        inputs=card.inputs + new_inputs,
        optional_inputs=card.optional_inputs + new_inputs,
        outputs=card.outputs + new_outputs,
    )
    network = build_network(card.network)
    network.load_state_dict(weights)
    return Model(card, network.eval())


def _example(
    task: Task, card: ModelCard, patches: Patches, random: RandomSource
) -> tuple[Tensor, Tensor]:
    view, size = random.pick(patches.views), task.patches.size
    if not any(view.array("places")[1:, 0, 0] >= 0):  # a second try, as half the canals are empty
        view = random.pick(patches.views)
    place = view.place(patches.outputs if random.happens(0.75) else [], random)
    centre = view.kept_inside(random.near(place, 8), size)
    askew = patches.augmented and random.happens(0.3)
    patch = (patches.cut_askew if askew else patches.cut)(view, centre, size, random)
    if patches.augmented and task.patches.may_be_mirrored and random.happens(0.5):
        patch = mirrored(patch)
    channels, targets, believed = patch.channels, patch.targets, patch.to_standard
    if patches.augmented:
        believed = geometry.affine(random.rotation(2), random.near((0, 0, 0), 1.5)) @ believed
        noise = random.uniform(0, 0.05) * random.noise(channels.shape[1:])
        for name, values in zip(card.inputs, channels, strict=True):
            if (
                name in ("t1", "t2", "flair")
                and name in card.optional_inputs
                and random.happens(0.12)
            ):
                values.fill_(torch.nan)  # so that it still works when a sequence is missing
            else:
                contrast, gain = random.log_uniform(0.85, 1.18), random.log_uniform(0.94, 1.06)
                values.mul_(contrast * gain).add_(noise).add_(gain * (1 - contrast))
    for key, shown_by in (("flair", ("t2", "flair")), ("p", ("p",)), ("q", ("q",))):
        rows = [row for row, name in enumerate(card.inputs) if name in shown_by]
        if key in card.outputs and rows:
            targets[card.outputs.index(key)].masked_fill_(channels[rows].isnan().all(0), torch.nan)
    positions = grid_points(patch.inside.shape, believed, random.device)
    return task.network_input(card, channels, patch.inside, positions, view.operated), targets


def _loss(small_lesions: bool, finds_new: bool, logits: Tensor, target: Tensor) -> Tensor:
    """A new output starts near 0 everywhere, where Dice has next to no gradient.

    The few voxels of a small structure then lose to the background, and the output sinks for good.
    So each structure is also pulled up, as hard whatever its size, until its voxels reach a half.
    """
    loss = (
        overlap_loss(logits, target, 10) if small_lesions else pooled_overlap_loss(logits, target)
    )
    if not finds_new:
        return loss
    inside, axes = target > 0.5, (0, 2, 3, 4)
    missed = (-logits).relu().where(inside, 0).sum(axes) / inside.sum(axes).clamp_min(1)
    return loss + _PULL * missed.mean()


def fine_tuning(task: Task, card: ModelCard, learns_anew: bool) -> Recipe[Patches]:
    """A new input or output needs larger steps than a refinement does."""
    return Recipe(
        card,
        partial(_example, task, card),
        partial(_loss, task.patches.lesions_are_small, learns_anew),
        steps=1000,
        batch_size=task.patches.batch_size,
        learning_rate=2e-3 if learns_anew else 4e-4,
        schedule=lambda step, steps: min((step + 1) / _WARMING_STEPS, 1.5 * (1 - step / steps), 1),
        frozen_from=0,
        keeps_best=True,
    )
