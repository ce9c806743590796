"""Options that several commands share, and what they become."""

import argparse
import re
import sys
from typing import Any

from brainseg.errors import BrainSegError
from brainseg.extras import PRESETS, Extras
from brainseg.tasks import DEVICES, TASKS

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


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=DEVICES, default="auto")
    parser.add_argument("--out", required=True, metavar="DIR")


def add_name_patient(parser: Any) -> None:
    parser.add_argument("--name-patient", action="store_true", help="in report.html")


def millimetres(text: str) -> float:
    return float(re.sub(r"(?i)\s*mm$", "", text).replace(",", "."))


def add_extras(
    parser: argparse.ArgumentParser, targets: bool = True, planning: bool = True
) -> None:
    group = parser.add_argument_group("for a plan")
    if targets:
        group.add_argument("--targets", type=str.lower, choices=PRESETS, help="GTV, CTV and PTV")
        for volume in ("ctv", "ptv"):
            group.add_argument(
                f"--{volume}-margin",
                dest=f"{volume}_margin_mm",
                type=millimetres,
                metavar="MM",
                help="instead of the preset's",
            )
        group.add_argument("--dti-guided", action="store_true", help="add a research CTV from p")
    group.add_argument("--organs", action="store_true", help="brain, brainstem and eyes")
    if planning:
        group.add_argument(
            "--planning-image", metavar="IMG", help="write the RTSTRUCT on this CT or MR"
        )
    group.add_argument(
        "--axial-reformat", action="store_true", help="of the T1c, with its RTSTRUCT"
    )
    group.add_argument("--seg", action="store_true", help="write a DICOM SEG too")
    add_name_patient(group)


def extras_of(options: argparse.Namespace) -> Extras:
    return Extras(**{name: value for name, value in vars(options).items() if hasattr(Extras, name)})


def by_name(pairs: list[tuple[str, str]], what: str) -> dict[str, str]:
    named = {name.lower(): value.strip() for name, value in pairs}
    if len(named) < len(pairs):
        raise BrainSegError(f"{what} is given twice.")
    return named


def show_progress(share: float, doing: str) -> None:
    if sys.stderr.isatty():
        print(f"\r[{'#' * round(20 * share):20}] {doing:40}", end="", file=sys.stderr, flush=True)


def clear_progress() -> None:
    if sys.stderr.isatty():
        print(f"\r{'':63}\r", end="", file=sys.stderr)
