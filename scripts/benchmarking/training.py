"""`TASK RECIPE DATA SCRATCH` times a recipe's steps, and the share that goes to its examples."""

import statistics
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import torch

import brainseg
from brainseg.core.own_process import tune_process
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.training import fit
from brainseg.learning.training.design import design_of
from brainseg.learning.training.optimiser import Optimiser
from brainseg.learning.training.recipes.recipe import Recipe
from brainseg.learning.training.stored_views import Patches, stored_views
from brainseg.networks.device import choose_device
from brainseg.networks.model import build_network
from brainseg.tasks.registry import get_task
from brainseg.workflows.cases.case import Cohort
from brainseg.workflows.cases.find import find_cohort

_BUDGET_S, _EXAMPLE_BATCHES = 4.0, 20


def seconds_a_step(
    recipe: Recipe[Patches], patches: Patches, device: torch.device
) -> tuple[float, float]:
    """For making a batch, and for learning from it."""

    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    start = now()
    for number in range(_EXAMPLE_BATCHES):
        batch = fit.draw_batch(recipe, patches, RandomSource([number], device))
    drawing = (now() - start) / _EXAMPLE_BATCHES
    network = build_network(recipe.card.network).to(device).train(recipe.frozen_from > 0)
    optimiser, learning = Optimiser(network, recipe.optimiser), list[float]()
    while len(learning) < 2 or sum(learning) < _BUDGET_S:
        start = now()
        optimiser.descend(fit.loss_of(recipe, network, batch), 1e-5)
        learning.append(now() - start)
    return drawing, statistics.median(learning[1:])


def main(task: str, name: str, data: str, scratch: str) -> None:
    options, device = brainseg.Training(recipe=name, check_only=True), choose_device("auto")
    cases, start = find_cohort(get_task(task), data).cases, time.perf_counter()
    brainseg.train(task, data, scratch, options, report=lambda _: None)
    preparing = (time.perf_counter() - start) / len(cases)
    design = design_of(get_task(task), Cohort(cases), options, brainseg.Picks())
    recipe = design.recipe(next(iter(design.members)), len(cases), "")
    views = [view for case in Path(scratch, "prepared").iterdir() for view in stored_views(case)]
    patches = Patches(views, recipe.card.inputs, recipe.card.outputs, frozenset(design.held))
    drawing, learning = seconds_a_step(recipe, patches, device)
    line = f"{drawing + learning:.3f} s a step, {drawing / (drawing + learning):.0%} on examples"
    if device.type == "cuda":
        with mock.patch.object(fit, "mixed_precision", nullcontext):
            in_float32 = sum(seconds_a_step(recipe, patches, device))
        line += f"; {in_float32 / (drawing + learning):.1f}x the steps of float32"
    print(f"{line}; {preparing:.1f} s to prepare a case", end="")


if __name__ == "__main__":
    tune_process()  # as the command does
    main(*sys.argv[1:])
