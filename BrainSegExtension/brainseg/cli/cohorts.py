"""The commands that go through many cases: train, batch and evaluate."""

import argparse
import math
import re
from dataclasses import fields
from typing import TYPE_CHECKING

import brainseg
from brainseg.cli import arguments
from brainseg.cli.arguments import say
from brainseg.core.errors import BrainSegError
from brainseg.core.names import millimetres
from brainseg.core.pass_limits import PassLimit
from brainseg.core.structures import structure_key
from brainseg.learning.training.options import RECIPE_NAMES, Training
from brainseg.workflows.cases.case import Picks

if TYPE_CHECKING:
    from brainseg.workflows.batch import Outcome

_LIMIT_NOT_MET = 3


def add_commands(commands: arguments.Commands) -> None:
    command = _cohort_command(commands, "train", "train a model on your own cases")
    command.add_argument("--recipe", type=str.lower, choices=RECIPE_NAMES, default=RECIPE_NAMES[0])
    for name, kind in (("steps", int), ("batch-size", int), ("learning-rate", float)):
        command.add_argument(f"--{name}", type=kind, metavar="N", help="instead of the recipe's")
    command.add_argument("--seed", type=int, default=0, metavar="N")
    command.add_argument(
        "--minutes", type=float, default=math.inf, metavar="N", help="stop then; run again to go on"
    )
    command.add_argument(
        "--folds", type=int, nargs="?", const=6, default=0, metavar="N", help="cross-validate first"
    )
    command.add_argument("--inputs", nargs="+", default=[], metavar="NAME", help="only these")
    command.add_argument("--structures", nargs="+", default=[], metavar="KEY", help="only these")
    command.add_argument(
        "--start-from", metavar="MODEL", help="fine-tune this, not the bundled one"
    )
    command.add_argument("--name", help="the model's, on its card")
    command.add_argument("--check", dest="check_only", action="store_true", help="and do not train")
    command.add_argument("--skip-bad", action="store_true", help="go on without unusable cases")
    command.add_argument("--no-evaluation", dest="evaluate", action="store_false")
    papers = command.add_argument_group("for the papers' recipes")
    papers.add_argument(
        "--paper-models", nargs="+", default=[], metavar="N", help="rahmat2020: 1 to 16, or all"
    )
    papers.add_argument("--pathway-each", action="store_true", help="rahmat2020: of the inputs")
    for name in ("attention", "deep-supervision"):
        papers.add_argument(
            f"--no-{name}", dest=name.replace("-", "_"), action="store_false", help="wang2023"
        )
    command.set_defaults(command=_train)

    command = _cohort_command(commands, "batch", "segment a cohort", contours=False)
    arguments.add_model(command)
    command.add_argument("--shard", default="1/1", metavar="K/N", help="the K-th of N shares")
    arguments.add_extras(command, planning=False)
    command.set_defaults(command=_batch, roi=[], label=[])

    command = _cohort_command(commands, "evaluate", "hold models against a cohort's contours")
    for name, text in (
        ("model", "a model folder, or 'bundled'"),
        ("results", "what batch or serve wrote"),
    ):
        command.add_argument(
            f"--{name}",
            action="extend",
            nargs="+",
            default=[],
            metavar="PATH",
            help=f"{text}; give two to compare",
        )
    command.add_argument("--split", choices=("train", "validation", "test"), help="of a manifest")
    command.add_argument(
        "--tolerance",
        type=millimetres,
        metavar="MM",
        help="of the surface Dice and the added path",
    )
    arguments.add_pairs(command, "--limit", "KEY.FIGURE=VALUE", "as in schwannoma.worst_dice=0.8")
    command.add_argument(
        "--earlier", metavar="DIR", help="an evaluation to repeat and compare with"
    )
    arguments.add_targets(command)
    command.set_defaults(command=_evaluate)


def _cohort_command(
    commands: arguments.Commands, name: str, text: str, contours: bool = True
) -> argparse.ArgumentParser:
    command = commands.add_parser(name, help=text, description=f"{text.capitalize()}.")
    arguments.add_task(command)
    command.add_argument(
        "--data",
        required=True,
        metavar="PATH",
        help="case folders, DICOM exports, BraTS, nnU-Net or a CSV manifest",
    )
    arguments.add_run_options(command)
    arguments.add_pairs(command, "--series", "NAME=PATTERN", "a sequence's series description")
    arguments.add_operated(command)
    if contours:
        arguments.add_pairs(command, "--roi", "KEY=PATTERN", "its ROI, as in 'schwannoma=GTV*,TV'")
        arguments.add_pairs(command, "--label", "KEY=NUMBERS", "its labels, as in core=1,4")
    return command


def _numbers(text: str) -> list[int]:
    if not re.fullmatch(r"[\d\s,;+]*\d[\d\s,;+]*", text):
        raise BrainSegError(f"'{text}' is not a list of whole numbers, such as 1,4.")
    return [int(number) for number in re.findall(r"\d+", text)]


def _picks(options: argparse.Namespace) -> Picks:
    labels = arguments.by_name(options.label, "A label")
    return Picks(
        arguments.by_name(options.series, "A series"),
        arguments.by_name(options.roi, "An ROI pattern"),
        {structure_key(key): _numbers(numbers) for key, numbers in labels.items()},
        operated=options.operated,
    )


def _train(options: argparse.Namespace) -> None:
    given = {field.name: getattr(options, field.name) for field in fields(Training)}
    for name in ("inputs", "structures"):
        given[name] = tuple(part for text in given[name] for part in text.split(",") if part)
    models = " ".join(options.paper_models)
    given["paper_models"] = tuple(range(1, 17) if models == "all" else models and _numbers(models))
    try:
        _run_training(options, Training(**given))
    except KeyboardInterrupt:
        say("The same command goes on from the last checkpoint.")
        raise


def _run_training(options: argparse.Namespace, training: Training) -> None:
    brainseg.train(
        options.task,
        options.data,
        options.out,
        training,
        picks=_picks(options),
        device=options.device,
        report=say,
    )


def _batch(options: argparse.Namespace) -> None:
    def report(outcome: "Outcome") -> None:
        volumes = ", ".join(f"{key} {cm3:.2f} cm³" for key, cm3 in outcome.volumes_cm3.items())
        say(f"{outcome.case}: {outcome.status}. {volumes or outcome.message}")

    if not (shard := re.fullmatch(r"(\d+)\s*(?:/|of)\s*(\d+)", options.shard.strip())):
        raise BrainSegError(f"'{options.shard}' is not a shard such as 2/8.")
    outcomes = brainseg.segment_cohort(
        options.task,
        options.data,
        options.out,
        model=options.model,
        device=options.device,
        shard=(int(shard[1]), int(shard[2])),
        picks=_picks(options),
        extras=arguments.extras_of(options),
        report=report,
    )
    if failed := sum(outcome.status == "failed" for outcome in outcomes):
        raise BrainSegError(
            f"{failed} of {len(outcomes)} cases failed. The rest are in {options.out}."
        )
    say(f"Wrote {options.out}.")


def _evaluate(options: argparse.Namespace) -> int:
    limits = []
    for name, value in options.limit:
        structure, _, figure = name.partition(".")
        limits.append(PassLimit.parse(structure, figure, value))
    evaluation = brainseg.evaluate(
        options.task,
        options.data,
        options.out,
        models=options.model,
        results=options.results,
        split=options.split,
        tolerance_mm=options.tolerance,
        limits=limits,
        earlier=options.earlier,
        extras=arguments.extras_of(options),
        picks=_picks(options),
        device=options.device,
        report=say,
    )
    say(f"{evaluation.summary_text()}\nWrote {options.out}.")
    return _LIMIT_NOT_MET if evaluation.passed is False else 0
