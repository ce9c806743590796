"""The commands that contour one exam: segment, plan and demo."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import brainseg
from brainseg.cli import arguments
from brainseg.cli.arguments import say
from brainseg.core.errors import BrainSegError
from brainseg.core.extras import PLANNING
from brainseg.core.findings import Finding
from brainseg.core.sequences import REVERSED_B0, title_of
from brainseg.tasks.registry import TASKS
from brainseg.workflows.cases.case import Picks

if TYPE_CHECKING:
    from brainseg.io.scan import Source
    from brainseg.tasks.result import Result

_IMAGE_HELP = "An image is a DICOM folder, or a NIfTI, NRRD or MetaImage file."
_SERIES_HELP = "the series number or UID, if a folder has several"


def add_commands(commands: arguments.Commands) -> None:
    segment = commands.add_parser("segment", help="draw a task's structures on an exam")
    tasks = segment.add_subparsers(required=True, dest="task")
    for task in TASKS.values():
        command = tasks.add_parser(
            task.key, help=task.title, description=_IMAGE_HELP, allow_abbrev=False
        )
        for sequence in task.sequences:
            command.add_argument(f"--{sequence}", metavar="IMG", help=title_of(sequence))
        command.add_argument(
            "--exam", metavar="DIR", help="find every sequence in this folder or zip"
        )
        arguments.add_pairs(command, "--input", "NAME=IMG", "any input that the model takes")
        arguments.add_pairs(command, "--series", "NAME=NUMBER", _SERIES_HELP)
        arguments.add_model(command)
        if "dwi" in task.sequences:
            arguments.add_b_table(command)
            arguments.add_thresholds(command)
        if task.usually_operated is not None:
            arguments.add_operated(command)
        arguments.add_clicks(command)
        arguments.add_run_options(command)
        arguments.add_extras(command, task.presets)
        command.set_defaults(command=_segment, bval=None, bvec=None, operated=None)

    command = commands.add_parser(
        "plan", help="make targets and exports from edited structures", description=_IMAGE_HELP
    )
    arguments.add_task(command)
    command.add_argument("--t2", metavar="IMG", help="for vs: alone, or beside the T1c")
    image = command.add_mutually_exclusive_group()
    image.add_argument("--t1c", metavar="IMG", help="the image that they are drawn on")
    image.add_argument("--exam", metavar="DIR", help="or the folder to find it in")
    command.add_argument(
        "--masks", metavar="PATH", help="a result, its masks/, a .seg.nrrd, an RTSTRUCT or a SEG"
    )
    arguments.add_pairs(command, "--mask", "KEY=FILE", "or each structure by itself")
    arguments.add_pairs(command, "--series", "NAME=NUMBER", _SERIES_HELP)
    arguments.add_run_options(command)
    arguments.add_same_frame(command)
    arguments.add_extras(command)
    command.set_defaults(command=_plan, model=None)

    command = commands.add_parser("demo", help="segment a simulated exam, from DICOM to RTSTRUCT")
    arguments.add_run_options(command)
    command.set_defaults(command=_demo)


def _segment(options: argparse.Namespace) -> None:
    task = TASKS[options.task]
    names = (*task.sequences, REVERSED_B0)
    pairs = [(name, image) for name in names if (image := getattr(options, name, None))]
    inputs: dict[str, Source] = {name.lower(): image for name, image in pairs + options.input}
    if len(inputs) < len(pairs + options.input):
        raise BrainSegError("An input is given twice.")
    series = arguments.by_name(options.series, "A series")
    if options.exam:
        inputs = {**_found_in_exam(options, series, list(inputs)), **inputs}
    result = brainseg.segment(
        task.key,
        inputs,
        options.out,
        model=options.model,
        device=options.device,
        series=series,
        bval=options.bval,
        bvec=options.bvec,
        operated=options.operated,
        clicks=options.clicks,
        extras=arguments.extras_of(options),
        progress=arguments.show_progress,
    )
    _print_result(result, options.out)


def _found_in_exam(
    options: argparse.Namespace, series: dict[str, str], elsewhere: Sequence[str]
) -> Mapping[str, "Source"]:
    """Takes the choices that it has followed out of `series`."""
    from brainseg.workflows.cases.find import exam_inputs

    chosen = {name: series.pop(name) for name in list(series) if name not in (PLANNING, *elsewhere)}
    picks = Picks(chosen, elsewhere=elsewhere)
    return exam_inputs(
        TASKS[options.task],
        Path(options.exam),
        options.model,
        picks,
        options.device,
        arguments.extras_of(options),
    )


def _plan(options: argparse.Namespace) -> None:
    if bool(options.masks) == bool(options.mask):
        raise BrainSegError("Give the structures with either --masks or --mask.")
    series = arguments.by_name(options.series, "A series")
    task = TASKS[options.task]
    images: dict[str, Source] = {
        n: getattr(options, n) for n in ("t1c", "t2") if getattr(options, n)
    }
    if options.exam:
        unused = [name for name in task.sequences if name not in task.references]
        found = _found_in_exam(options, series, [*images, *unused])
        images |= {name: found[name] for name in task.references if name in found}
    if not images:
        raise BrainSegError("Give the image with --t1c, or its folder with --exam.")
    result = brainseg.plan(
        options.task,
        images,
        options.masks or arguments.by_name(options.mask, "A mask"),
        options.out,
        device=options.device,
        series=series,
        same_frame=options.same_frame,
        extras=arguments.extras_of(options),
        progress=arguments.show_progress,
    )
    _print_result(result, options.out)


def _demo(options: argparse.Namespace) -> None:
    from brainseg.workflows.demo import run_demo

    say("This exam is simulated. It shows no patient.")
    _print_result(run_demo(Path(options.out), options.device, arguments.show_progress), options.out)


def _print_result(result: "Result", out: str) -> None:
    from brainseg.core.lesion_text import measures_in_words
    from brainseg.core.proximity import proximity_lines

    arguments.clear_progress()
    scans = result.scans | ({PLANNING: result.planning.scan} if result.planning else {})
    for name, scan in scans.items():
        if scan.series:
            say(f"{title_of(name)}: {scan.series}")
    for structure in result.structures:
        say(f"{structure.title}: {result.describe(structure.key)}")
        for lesion in result.lesions[structure.key]:
            for title, text in measures_in_words(lesion).items():
                say(f"  {title}, {lesion.side}: {text}")
    for name, cm3 in result.measures.items():
        say(f"{result.task.measure_titles[name]}: {cm3:.2f} cm³")
    for target, near in proximity_lines(result.proximities).items():
        say(f"{target} and the organs: {near}")
    for line in dict.fromkeys(map(_review_line, result.findings)):
        say(line)
    if result.found and not (result.reference.series or Path(out, "rtstruct.dcm").exists()):
        say("No RTSTRUCT was written, since the input is not DICOM. See export-rtstruct.")
    say(f"Wrote {out}. Contours are drafts for a clinician's review.")


def _review_line(finding: Finding) -> str:
    if finding.is_candidate and finding.place_lps_mm:
        point = ",".join(f"{mm:.1f}" for mm in finding.place_lps_mm)
        return f"Review: {finding.message} (--add {finding.structure}={point})"
    return f"Review: {finding.message}"
