"""The commands that come after contouring: send and followup."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

import brainseg
from brainseg.cli import arguments
from brainseg.cli.arguments import say
from brainseg.core.settings import load_site
from brainseg.workflows.cases.case import Picks
from brainseg.workflows.followup.table import CAUTION

if TYPE_CHECKING:
    from brainseg.workflows.sending import Delivery


def add_commands(commands: arguments.Commands) -> None:
    command = commands.add_parser("send", help="store DICOM files on a planning system or archive")
    command.add_argument(
        "paths", nargs="*", metavar="PATH", help="without any, only a C-ECHO is sent"
    )
    command.add_argument(
        "--to",
        required=True,
        metavar="NODE",
        help="AETITLE@HOST:PORT, or a name in the site settings",
    )
    command.add_argument("--timeout", type=float, default=30, metavar="SECONDS")
    command.set_defaults(command=_send)

    command = commands.add_parser("followup", help="measure one patient's lesions over time")
    arguments.add_task(command)
    command.add_argument(
        "exams",
        nargs="+",
        metavar="[DATE=]PATH",
        help="an exam's folder, a T1c, a result, or an RTSTRUCT",
    )
    command.add_argument(
        "--contours",
        action="extend",
        nargs="+",
        default=[],
        metavar="FILE",
        help="an RTSTRUCT or SEG of an exam, to measure instead of segmenting it",
    )
    arguments.add_model(command)
    arguments.add_run_options(command)
    arguments.add_pairs(command, "--series", "NAME=PATTERN", "a sequence's series description")
    arguments.add_operated(command)
    arguments.add_name_patient(command)
    arguments.add_confirmations(command)
    command.set_defaults(command=_followup)


def _send(options: argparse.Namespace) -> None:
    from brainseg.workflows.sending import SendError, echo, send

    def show(deliveries: list["Delivery"]) -> None:
        arguments.clear_progress()
        for delivery in deliveries:
            say(f"{delivery.path}: {delivery.status}")

    destination = load_site().destination(options.to)
    if not options.paths:
        echo(destination, options.timeout)
        say(f"{destination} answers.")
        return
    try:
        show(send(options.paths, destination, options.timeout, arguments.show_progress))
    except SendError as error:
        show(error.deliveries)
        raise


def _followup(options: argparse.Namespace) -> None:
    from brainseg.workflows.followup.rano import RANO_CAUTION
    from brainseg.workflows.followup.visits import with_contours

    exams = []
    for text in options.exams:
        date, _, path = text.partition("=")
        dated = path and not Path(text).exists()
        exams.append(brainseg.Exam(path, date) if dated else brainseg.Exam(text))
    course = brainseg.followup(
        options.task,
        with_contours(exams, options.contours),
        options.out,
        model=options.model,
        device=options.device,
        picks=Picks(arguments.by_name(options.series, "A series"), operated=options.operated),
        name_patient=options.name_patient,
        dates_confirmed=options.dates_confirmed,
        contrast_confirmed=options.contrast_confirmed,
        patient_confirmed=options.patient_confirmed,
        progress=arguments.show_progress,
    )
    arguments.clear_progress()
    for sentence in course.summary:
        say(sentence)
    rows = course.rows if course.tracks else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in [[], *rows]:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=False)).rstrip())
    for note in course.notes:
        say(f"Review: {note}")
    if course.rano:
        say(RANO_CAUTION)
    say(f"{CAUTION}\nWrote {options.out}.")
