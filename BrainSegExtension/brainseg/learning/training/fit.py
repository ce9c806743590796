"""The training loop: seeded by step, so a resumed run equals an unbroken one."""

import copy
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic

import torch
from torch import Tensor, nn

from brainseg.core.errors import BrainSegError
from brainseg.io.tables import write_csv
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.training.checkpoint import CHECKPOINT_FILE, Checkpoint, Progress
from brainseg.learning.training.optimiser import Optimiser
from brainseg.learning.training.processes import ProcessGroup
from brainseg.learning.training.recipes.recipe import Data, Example, Recipe
from brainseg.networks.card import CARD_FILE
from brainseg.networks.device import mixed_precision
from brainseg.networks.model import Model, build_network, save_model
from brainseg.networks.network import Network

_MOST_STEPS_UNCHECKED = 250
_SAVE_EVERY_S = 120
_FEWEST_VALIDATION_BATCHES = 8
Batches = Callable[[RandomSource], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Run(Generic[Data]):
    recipe: Recipe[Data]
    training: Data
    validation: Sequence[Data]
    """Batches are drawn from each in turn."""
    seed: int = 0
    start: Model | None = None
    identity: str = ""
    """Of the data and any other settings, which a resumed run must share."""
    batches: Batches | None = None
    """Supplies the training batches, if the recipe is not to draw them itself."""


def fit(
    run: Run[Data],
    out: Path,
    processes: ProcessGroup,
    time_limit_s: float = math.inf,
    report: Callable[[str], None] = print,
) -> Progress:
    """Train into `out/model`, resuming from the checkpoint beside it."""
    recipe, saved_at = run.recipe, time.monotonic()
    deadline = saved_at + time_limit_s
    if (out / "model" / CARD_FILE).exists() and not (out / CHECKPOINT_FILE).exists():
        raise BrainSegError(f"{out / 'model'} holds a model of another run. Choose another folder.")
    torch.manual_seed(run.seed)
    network = build_network(recipe.card.network).to(processes.device)
    settings: dict[str, object] = {
        "steps": recipe.steps, "batch_size": recipe.batch_size * processes.size, "seed": run.seed
    }  # fmt: skip
    if run.start:
        network.load_state_dict(_fitted(run.start.network.state_dict(), network.state_dict()))
        settings["started_from"] = run.start.card.training
    optimiser = Optimiser(network, recipe.optimiser)
    identity = [recipe.card.name, settings, *filter(None, [run.identity])]
    checkpoint = Checkpoint(out / CHECKPOINT_FILE, network, optimiser, identity)
    progress, shared = checkpoint.restore(), processes.sharing(network)
    if processes.leads and recipe.keeps_best and run.start and not progress.step:
        _validate(run, network, progress, processes.device)  # so that the start can stay the best

    if processes.leads and progress.step:
        report(f"An earlier run did {progress.step} of the {recipe.steps} steps.")
    check_every, out_of_time = min(_MOST_STEPS_UNCHECKED, math.ceil(recipe.steps / 10)), False
    while progress.step < recipe.steps and not out_of_time:
        progress.losses.append(_descend(run, shared, optimiser, progress.step, processes))
        progress.step += 1
        out_of_time = processes.is_true_in_any(time.monotonic() > deadline)
        checks = progress.step % check_every == 0 or progress.step == recipe.steps
        if processes.leads and (
            checks or out_of_time or time.monotonic() > saved_at + _SAVE_EVERY_S
        ):
            news = f"step {progress.step} of {recipe.steps}: loss {_mean(progress.losses):.4f}"
            if (
                checks
                and (unseen := _validate(run, network, progress, processes.device)) is not None
            ):
                news += f", validation {unseen:.4f}"
            checkpoint.save(progress)
            _save_outcome(recipe, network, settings, progress, out)
            report(news)
            saved_at = time.monotonic()
    if processes.leads:  # an earlier run may have been killed between its checkpoint and its model
        _save_outcome(recipe, network, settings, progress, out)
    return progress


def _fitted(start: dict[str, Tensor], fresh: dict[str, Tensor]) -> dict[str, Tensor]:
    """The starting weights, with zeros for the inputs and outputs that the new network adds."""
    weights = dict(start)
    for name in {"stem.0.weight", "head.weight", "head.bias"} & start.keys():
        shared = tuple(map(slice, map(min, start[name].shape, fresh[name].shape)))
        weights[name] = torch.zeros_like(fresh[name])
        weights[name][shared] = start[name][shared]
    return weights


def _descend(
    run: Run[Data], network: nn.Module, optimiser: Optimiser, step: int, processes: ProcessGroup
) -> float:
    recipe = run.recipe
    random = RandomSource(
        (0, run.seed, step, *([processes.rank] if processes.rank else [])), processes.device
    )
    batch = run.batches(random) if run.batches else draw_batch(recipe, run.training, random)
    torch.manual_seed(random.count(2**62))  # for dropout
    network.train(step < recipe.frozen_from * recipe.steps)
    loss = loss_of(recipe, network, batch)
    optimiser.descend(loss, recipe.learning_rate * recipe.schedule(step, recipe.steps))
    if not math.isfinite(value := loss.item()):
        raise BrainSegError(
            f"Training diverged at step {step + 1}. Run it again to go on from its checkpoint. If "
            "it diverges again, lower the learning rate."
        )
    return value


def draw_batch(recipe: Recipe[Data], data: Data, random: RandomSource) -> tuple[Tensor, Tensor]:
    return as_batch(
        recipe, (recipe.example(data, random) for _ in range(recipe.batch_size)), random
    )


def as_batch(recipe: Recipe[Data], drawn: Iterable[Example], random: RandomSource) -> Example:
    examples = [recipe.varied(example, random) for example in drawn]
    return torch.stack([pair[0] for pair in examples]), torch.stack([pair[1] for pair in examples])


def loss_of(recipe: Recipe[Data], network: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
    inputs, targets = batch
    with mixed_precision(inputs.device):
        output = network(inputs)
    outputs = output if isinstance(output, list) else [output]
    return torch.stack([recipe.loss(logits.float(), targets) for logits in outputs]).sum()


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)


def _validate(
    run: Run[Data], network: Network, progress: Progress, device: torch.device
) -> float | None:
    """Adds a point to the learning curve, from the same held-out examples each time."""
    unseen, recipe = None, run.recipe
    if held_out := run.validation:
        count = max(len(held_out), min(_FEWEST_VALIDATION_BATCHES, recipe.steps))
        with torch.no_grad():
            batches = (
                draw_batch(recipe, held_out[n % len(held_out)], RandomSource((1, n), device))
                for n in range(count)
            )
            unseen = _mean([loss_of(recipe, network.eval(), batch).item() for batch in batches])
        earlier = [loss for _, _, loss in progress.curve if loss is not None]
        if recipe.keeps_best and unseen < min(earlier, default=math.inf):
            progress.best, progress.best_step = copy.deepcopy(network.state_dict()), progress.step
    progress.curve.append(
        (progress.step, _mean(progress.losses) if progress.losses else None, unseen)
    )
    progress.losses = []
    return unseen


def _save_outcome(
    recipe: Recipe[Data],
    network: Network,
    settings: dict[str, object],
    progress: Progress,
    out: Path,
) -> None:
    training = recipe.card.training | settings | {"steps": progress.step}
    if progress.best:
        training["kept_step"] = progress.best_step
    card = replace(recipe.card, training=training)
    save_model(out / "model", card, progress.best or network.state_dict())
    write_csv(out / "learning-curve.csv", ("step", "training", "validation"), progress.curve)
