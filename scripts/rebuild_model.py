"""Rebuild a bundled model from a data folder. Run it again to resume; see docs/models.md."""

import argparse
import math
import os
import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

# A bare GPU machine gets the checkout and the pack, and installs nothing.
sys.path.insert(0, str(Path(__file__).parents[1] / "BrainSegExtension"))

from brainseg.core.errors import BrainSegError
from brainseg.core.own_process import tune_process
from brainseg.learning.simulation.pack import Pack
from brainseg.learning.training.fit import Run, fit
from brainseg.learning.training.processes import joined_processes
from brainseg.learning.training.recipes import RECIPES
from brainseg.learning.training.replay import replayed
from brainseg.networks.device import choose_device
from brainseg.networks.model import load_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=RECIPES)
    parser.add_argument("--data", type=Path, help="needed until WORK/MODEL/pack.npz exists")
    parser.add_argument("--work", type=Path, default=Path("work"))
    parser.add_argument("--steps", type=int)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--learning-rate", type=float)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--start-from", type=Path, metavar="MODEL", help="instead of from scratch")
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop after this long")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--simulators", type=int, default=0, help="CPU processes that feed a GPU")
    options = parser.parse_args()
    tune_process()

    pack = options.work / options.model / "pack.npz"
    if not pack.exists():
        if not options.data:
            parser.error(f"{pack} does not exist yet, so --data is needed")
        if "WORLD_SIZE" in os.environ:
            parser.error(f"{pack} does not exist yet. Make it in one process, with --minutes 0")
        from brainseg.learning.training.prepare import prepare

        prepare(options.data, pack, RECIPES[options.model].pack_kinds)
    given = {name: getattr(options, name) for name in ("steps", "batch_size", "learning_rate")}
    recipe = replace(RECIPES[options.model], **{k: v for k, v in given.items() if v is not None})
    out = options.work / options.model
    start = load_model(options.start_from) if options.start_from else None
    with joined_processes(choose_device(options.device)) as processes, ExitStack() as stack:
        device = processes.device
        if options.simulators:
            torch.backends.cudnn.benchmark = True
            training = Pack(pack, "train", torch.device("cpu"))
            batches = stack.enter_context(replayed(recipe, training, options.simulators, device))
            run = Run(recipe, training, [], options.seed, start, batches=batches)
        else:
            training, validation = (Pack(pack, split, device) for split in ("train", "validation"))
            run = Run(recipe, training, [validation], options.seed, start)
        progress = fit(run, out, processes, options.minutes * 60, partial(print, flush=True))
    if processes.leads:
        done = progress.step == recipe.steps
        print(f"The model is in {out / 'model'}." if done else "Out of time. Run again to resume.")


if __name__ == "__main__":
    try:
        main()
    except BrainSegError as error:
        sys.exit(str(error))
