"""Options that several commands share, and what they become."""

import argparse
import re
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from brainseg.core.clicks import Click
from brainseg.core.dates import MOST_DAYS_APART
from brainseg.core.errors import BrainSegError
from brainseg.core.extras import PRESETS, Extras
from brainseg.core.names import millimetres, percent, printable, yes_or_no
from brainseg.tasks.registry import TASKS
from brainseg.tasks.task import DEVICES

Commands = Any
"""What `add_subparsers` returns, which argparse does not name."""


def add_pairs(
    parser: argparse.ArgumentParser, option: str, form: str, text: str, required: bool = False
) -> None:
    def pair(value: str) -> tuple[str, str]:
        name, _, rest = value.partition("=")
        if not (name.strip() and rest):
            raise argparse.ArgumentTypeError(f"expected {form}, got '{value}'")
        return name.strip(), rest

    parser.add_argument(
        option,
        type=pair,
        action="extend",
        nargs="+",
        default=[],
        metavar=form,
        help=text,
        required=required,
    )


def add_task(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", type=str.lower, choices=TASKS)


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", metavar="PATH", help="a model or nnU-Net results folder, instead of the bundled"
    )


def add_b_table(parser: argparse.ArgumentParser) -> None:
    for name in ("bval", "bvec"):
        parser.add_argument(f"--{name}", metavar="FILE", help="if it is not beside the NIfTI file")
    parser.add_argument("--reversed-b0", metavar="IMG", help="with the opposite phase encoding")


def add_thresholds(parser: argparse.ArgumentParser) -> None:
    for name, way in (("p", "above"), ("q", "below")):
        parser.add_argument(
            f"--{name}-threshold",
            dest=f"{name}_threshold_percent",
            type=percent,
            metavar="PERCENT",
            help=f"how far {way} the other side {name} must lie",
        )


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=DEVICES, default="auto")
    parser.add_argument("--out", required=True, metavar="DIR")


def add_name_patient(parser: Any) -> None:
    parser.add_argument("--name-patient", action="store_true", help="in report.html")


def add_operated(parser: argparse.ArgumentParser) -> None:
    def answer(text: str) -> bool:
        try:
            return yes_or_no(text)
        except BrainSegError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    text = "whether there was a resection; by default, only for cavity"
    parser.add_argument("--operated", type=answer, metavar="yes|no", help=text)


def add_same_frame(parser: argparse.ArgumentParser) -> None:
    text = "masks on another grid lie in these images' frame of reference"
    parser.add_argument("--same-frame", action="store_true", help=text)


def add_clicks(parser: argparse.ArgumentParser) -> None:
    for option, adds, text in (("--add", True, "draw or extend"), ("--remove", False, "take away")):
        parser.add_argument(
            option,
            dest="clicks",
            type=partial(_click, adds),
            action="extend",
            nargs="+",
            default=[],
            metavar="KEY=X,Y,Z",
            help=f"{text} a structure at this point, in LPS millimetres",
        )


def _click(adds: bool, text: str) -> Click:
    key, _, point = text.partition("=")
    try:
        x, y, z = map(float, re.split(r"\s*[,;]\s*|\s+", point.strip(" ()[]")))
        return Click(key.strip(), (x, y, z), adds)
    except (ValueError, BrainSegError) as error:
        raise argparse.ArgumentTypeError(f"expected KEY=X,Y,Z, got '{text}'") from error


def add_targets(parser: Any, presets: Sequence[str] = tuple(PRESETS)) -> None:
    parser.add_argument("--targets", type=str.lower, choices=presets, help="GTV, CTV and PTV")
    for volume in ("ctv", "ptv"):
        parser.add_argument(
            f"--{volume}-margin",
            dest=f"{volume}_margin_mm",
            type=millimetres,
            metavar="MM",
            help="instead of the preset's",
        )


def add_extras(
    parser: argparse.ArgumentParser,
    presets: Sequence[str] = tuple(PRESETS),
    planning: bool = True,
    confirmations: bool = True,
) -> None:
    group = parser.add_argument_group("for a plan")
    add_targets(group, presets)
    text = "around the brainstem, optic pathway, lenses and cochleae"
    group.add_argument(
        "--prv-margin", dest="prv_margin_mm", type=millimetres, metavar="MM", help=text
    )
    group.add_argument("--dti-guided", action="store_true", help="add a research CTV from p")
    group.add_argument("--organs", action="store_true", help="add the organs at risk")
    if planning:
        group.add_argument(
            "--planning-image", metavar="IMG", help="write the RTSTRUCT on this CT or MR"
        )
    group.add_argument(
        "--axial-reformat", action="store_true", help="of the T1c, with its RTSTRUCT"
    )
    group.add_argument("--seg", action="store_true", help="write a DICOM SEG too")
    add_name_patient(group)
    if confirmations:
        add_confirmations(parser)


def add_confirmations(parser: argparse.ArgumentParser) -> None:
    for what, text in (
        ("dates", f"use images taken over {MOST_DAYS_APART} days from the T1c"),
        ("contrast", "contrast agent was given, even if none shows"),
        ("patient", "two names under one patient ID are of one person"),
    ):
        parser.add_argument(
            f"--confirm-{what}", dest=f"{what}_confirmed", action="store_true", help=text
        )


def extras_of(options: argparse.Namespace) -> Extras:
    return Extras(**{name: value for name, value in vars(options).items() if hasattr(Extras, name)})


def by_name(pairs: list[tuple[str, str]], what: str) -> dict[str, str]:
    named = {name.lower(): value.strip() for name, value in pairs}
    if len(named) < len(pairs):
        raise BrainSegError(f"{what} is given twice.")
    return named


def say(text: object) -> None:
    """Text from files and folders stays text in a terminal."""
    print(printable(text), flush=True)


def show_progress(share: float, doing: str) -> None:
    if sys.stderr.isatty():
        print(f"\r[{'#' * round(20 * share):20}] {doing:40}", end="", file=sys.stderr, flush=True)


def clear_progress() -> None:
    if sys.stderr.isatty():
        print(f"\r{'':63}\r", end="", file=sys.stderr)
