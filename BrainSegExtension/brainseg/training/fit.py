"""The training loop: seeded by step, so a resumed run equals an unbroken one."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from brainseg.errors import BrainSegError
from brainseg.networks.model import build_network, load_model, save_model
from brainseg.networks.unet import UNet
from brainseg.predict.device import mixed_precision
from brainseg.simulation.chance import Chance
from brainseg.training.optimiser import Optimiser
from brainseg.training.pack import Pack
from brainseg.training.recipes.recipe import Recipe
from brainseg.write.atomic import replacing

_REPORT_EVERY = 250
_VALIDATION_BATCHES = 8
# The last part of a run uses fixed normalisation statistics, as prediction does.
_FROZEN_FROM = 0.8


def fit(
    recipe: Recipe,
    pack: Path,
    out: Path,
    device: torch.device,
    *,
    seed: int = 0,
    start_from: Path | None = None,
    time_limit_s: float = math.inf,
    report: Callable[[str], None] = print,
) -> bool:
    """Train into `out/model`, resuming from `out/checkpoint.safetensors`. True once finished."""
    deadline = time.monotonic() + time_limit_s
    torch.manual_seed(seed)
    network = build_network(recipe.card.network).to(device)
    run: dict[str, object] = {"steps": recipe.steps, "batch_size": recipe.batch_size, "seed": seed}
    if start_from:
        start = load_model(start_from)
        network.load_state_dict(start.network.state_dict())
        run["started_from"] = start.card.training
    optimiser = Optimiser(network, recipe.orthogonal_updates)
    checkpoint = _Checkpoint(
        out / "checkpoint.safetensors", network, optimiser, [recipe.card.name, run]
    )
    step = checkpoint.restore()
    training, validation = (Pack(pack, split, device) for split in ("train", "validation"))
    held_out = [_batch(recipe, validation, (1, index)) for index in range(_VALIDATION_BATCHES)]

    losses, out_of_time = [], False
    while step < recipe.steps and not out_of_time:
        network.train(step < _FROZEN_FROM * recipe.steps)
        rate = min((step + 1) / 100, 1, (1 - step / recipe.steps) / 0.7)
        loss = _loss(recipe, network, _batch(recipe, training, (0, seed, step)))
        optimiser.descend(loss, recipe.learning_rate * rate)
        losses.append(loss.detach())
        step += 1
        out_of_time = time.monotonic() > deadline
        if step % _REPORT_EVERY == 0 or step == recipe.steps or out_of_time:
            with torch.no_grad():
                unseen = torch.stack([_loss(recipe, network.eval(), batch) for batch in held_out])
            checkpoint.save(step)
            save_model(out / "model", replace(recipe.card, training=run | {"steps": step}), network)
            report(
                f"step {step} of {recipe.steps}: loss {torch.stack(losses).mean():.4f}, "
                f"validation {unseen.mean():.4f}"
            )
            losses.clear()
    return step == recipe.steps


def _batch(recipe: Recipe, pack: Pack, seed: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    chance = Chance(seed, pack.device)
    inputs, targets = zip(
        *(recipe.example(pack, chance) for _ in range(recipe.batch_size)), strict=True
    )
    return torch.stack(inputs), torch.stack(targets)


def _loss(recipe: Recipe, network: UNet, batch: tuple[Tensor, Tensor]) -> Tensor:
    inputs, targets = batch
    with mixed_precision(inputs.device):
        output = network(inputs)
    return recipe.loss(output.float(), targets)


class _Checkpoint:
    """Weights, optimiser state and step in one safetensors file."""

    def __init__(self, path: Path, network: UNet, optimiser: Optimiser, run: object) -> None:
        self._path, self._network, self._optimiser = path, network, optimiser
        self._run = json.dumps(run)

    def save(self, step: int) -> None:
        tensors = {f"network/{name}": value for name, value in self._network.state_dict().items()}
        for index, state in self._optimiser.state().items():
            tensors |= {f"{index}/{name}": value for name, value in state.items()}
        tensors = {name: value.cpu().contiguous() for name, value in tensors.items()}
        metadata = {"format_version": "1", "run": self._run, "step": str(step)}
        with replacing(self._path) as temporary:
            temporary.write_bytes(safetensors.torch.save(tensors, metadata))

    def restore(self) -> int:
        if not self._path.exists():
            return 0
        groups: dict[str, dict[str, Tensor]] = {}
        with safetensors.safe_open(self._path, "pt") as file:
            metadata = file.metadata()
            for key in file.keys():  # noqa: SIM118 (not a dict)
                group, name = key.split("/")
                groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
        if metadata["run"] != self._run:
            raise BrainSegError(
                f"{self._path} belongs to a run with other settings: {metadata['run']}. "
                "Use those, or another folder."
            )
        self._network.load_state_dict(groups.pop("network"))
        self._optimiser.restore(groups)
        return int(metadata["step"])
