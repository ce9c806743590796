"""The default recipe: go on from a U-Net that already works, gently."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from brainseg import atlas
from brainseg.errors import BrainSegError
from brainseg.networks.card import ModelCard
from brainseg.networks.inputs import grid_points, network_input
from brainseg.networks.model import Model, build_network
from brainseg.simulation.chance import Chance
from brainseg.tasks import Task
from brainseg.training.recipes.recipe import Recipe, overlap_loss, pooled_overlap_loss
from brainseg.training.stored_views import Patches, mirrored

_UNSEEN_LOGIT = -5.0
_WARMING_STEPS = 50  # however short the run, so that a very short one hardly moves


def widened(start: Model, task: Task, inputs: list[str], outputs: list[str]) -> Model:
    """The starting model with further inputs and outputs, which at first change nothing."""
    card = start.card
    if card.kind != "unet":
        raise BrainSegError(f"Only BrainSeg's own U-Nets can be fine-tuned, not '{card.name}'.")
    new_inputs = [name for name in inputs if name not in card.inputs]
    new_outputs = [key for key in outputs if key not in card.outputs]
    if new_inputs and task.key == "vs":
        raise BrainSegError("The schwannoma U-Net takes only the T1c. wang2023 takes more.")
    weights, at = dict(start.network.state_dict()), len(card.inputs)
    stem, head, bias = (weights[name] for name in ("stem.0.weight", "head.weight", "head.bias"))
    unweighted = stem.new_zeros(len(stem), len(new_inputs), *stem.shape[2:])
    weights["stem.0.weight"] = torch.cat([stem[:, :at], unweighted, stem[:, at:]], 1)
    weights["head.weight"] = torch.cat([head, head.new_zeros(len(new_outputs), *head.shape[1:])])
    weights["head.bias"] = torch.cat([bias, bias.new_full((len(new_outputs),), _UNSEEN_LOGIT)])
    sizes = {"inputs": stem.shape[1] + len(new_inputs), "outputs": len(head) + len(new_outputs)}
    card = replace(
        card,
        task=task.key if new_inputs or "p" in new_outputs else card.task,
        network=card.network | sizes,
        inputs=card.inputs + new_inputs,
        optional_inputs=card.optional_inputs + new_inputs,
        outputs=card.outputs + new_outputs,
    )
    network = build_network(card.network)
    network.load_state_dict(weights)
    return Model(card, network.eval())


def _example(card: ModelCard, patches: Patches, chance: Chance) -> tuple[Tensor, Tensor]:
    view, at_canal = chance.pick(patches.views), card.task == "vs"
    size = (56, 56, 48) if at_canal else (64, 64, 48)
    if not any(
        view.array("places")[1:, 0, 0] >= 0
    ):  # a second try, since half the canals are empty
        view = chance.pick(patches.views)
    place = view.place(patches.outputs if chance.happens(0.75) else [], chance)
    centre = view.kept_inside(chance.near(place, 8), size)
    askew = patches.augmented and chance.happens(0.3)
    patch = (patches.cut_askew if askew else patches.cut)(view, centre, size, chance)
    if patches.augmented and not at_canal and chance.happens(0.5):
        patch = mirrored(patch)
    channels, targets, believed = patch.channels, patch.targets, patch.to_standard
    if patches.augmented:
        believed = atlas.affine(chance.rotation(2), chance.near((0, 0, 0), 1.5)) @ believed
        noise = chance.uniform(0, 0.05) * chance.noise(channels.shape[1:])
        for name, values in zip(card.inputs, channels, strict=True):
            if (
                name in ("t1", "t2", "flair")
                and name in card.optional_inputs
                and chance.happens(0.12)
            ):
                values.fill_(torch.nan)  # so that it still works when a sequence is missing
            else:
                contrast, gain = chance.log_uniform(0.85, 1.18), chance.log_uniform(0.94, 1.06)
                values.mul_(contrast * gain).add_(noise).add_(gain * (1 - contrast))
    for key, shown_by in (("flair", ("t2", "flair")), ("p", ("p",)), ("q", ("q",))):
        rows = [row for row, name in enumerate(card.inputs) if name in shown_by]
        if key in card.outputs and rows:
            targets[card.outputs.index(key)].masked_fill_(channels[rows].isnan().all(0), torch.nan)
    positions = grid_points(patch.inside.shape, believed, chance.device)
    return network_input(card, channels, patch.inside, positions), targets


def fine_tuning(card: ModelCard, learns_anew: bool) -> Recipe[Patches]:
    """A new input or output needs larger steps than a refinement does."""
    at_canal = card.task == "vs"
    return Recipe(
        card,
        partial(_example, card),
        partial(overlap_loss, smallest_voxels=10) if at_canal else pooled_overlap_loss,
        steps=1000,
        batch_size=4 if at_canal else 3,
        learning_rate=2e-3 if learns_anew else 4e-4,
        schedule=lambda step, steps: min((step + 1) / _WARMING_STEPS, 1.5 * (1 - step / steps), 1),
        frozen_from=0,
        keeps_best=True,
    )
