"""The `brainseg` command. Heavy modules load only inside the command that needs them."""

import argparse
import faulthandler
import gc
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import brainseg
from brainseg.errors import BrainSegError, explain
from brainseg.tasks import ALGORITHMS, DEVICES, MEASURE_TITLES, TASKS, title_of

if TYPE_CHECKING:
    from brainseg.result import Result

_IMAGE_HELP = "An image is a DICOM folder, or a NIfTI, NRRD or MetaImage file."


def run() -> NoReturn:
    # Collecting garbage while torch is imported, and again at exit, would take a fifth of a run.
    gc.set_threshold(500_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    _silence_native_libraries()
    status = main()
    gc.freeze()
    sys.exit(status)


def _silence_native_libraries() -> None:
    """ITK's readers print their own complaints, which would bury the one message that explains."""
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    faulthandler.enable(sys.stderr)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        options.command(options)
    except (BrainSegError, OSError, MemoryError) as error:
        _clear_progress()
        print(f"Error: {explain(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        _clear_progress()
        print("Cancelled.", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("brainseg", description=brainseg.__doc__)
    parser.add_argument("--version", action="version", version=f"brainseg {brainseg.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    segment = commands.add_parser("segment", help="draw a task's structures on an exam")
    tasks = segment.add_subparsers(required=True, dest="task")
    for task in TASKS.values():
        command = tasks.add_parser(
            task.key, help=task.title, description=_IMAGE_HELP, allow_abbrev=False
        )
        for sequence in task.sequences:
            command.add_argument(f"--{sequence}", metavar="IMG", help=title_of(sequence))
        _add_pairs(command, "--input", "NAME=IMG", "any input that the model takes")
        _add_pairs(
            command, "--series", "NAME=NUMBER", "the series number or UID, if a folder has several"
        )
        command.add_argument(
            "--model", metavar="PATH", help="a model folder, instead of the bundled one"
        )
        if "dwi" in task.sequences:
            _add_b_table(command)
        _add_run_options(command)
        command.set_defaults(command=_segment, bval=None, bvec=None)

    command = commands.add_parser("dti", help="make p, q, FA, MD, ADC and S0 maps")
    _add_series_to_maps(command, "dwi")
    _add_b_table(command)
    command.add_argument("--no-correction", action="store_true", help="of motion and eddy currents")
    command.set_defaults(command=_dti)

    command = commands.add_parser("perfusion", help="make baseline and rCBV maps from a DSC series")
    _add_series_to_maps(command, "dsc")
    command.set_defaults(command=_perfusion)

    command = commands.add_parser("export-rtstruct", help="write masks as an RT Structure Set")
    _add_images(command)
    _add_pairs(command, "--mask", "NAME=FILE", "a binary mask and its ROI name", required=True)
    _add_pairs(command, "--type", "NAME=TYPE", "an ROI's interpreted type, such as GTV or ORGAN")
    command.add_argument("--algorithm", type=str.upper, choices=ALGORITHMS, default="SEMIAUTOMATIC")
    command.add_argument("--holes", choices=("keyhole", "nested"), default="keyhole")
    command.add_argument("--label", default="BrainSeg", help="the structure set's label")
    command.add_argument("--out", required=True, metavar="FILE")
    command.set_defaults(command=_export)

    command = commands.add_parser("import-rtstruct", help="write each ROI as a mask")
    _add_images(command)
    command.add_argument("--rtstruct", required=True, metavar="FILE")
    command.add_argument("--out", required=True, metavar="DIR")
    command.set_defaults(command=_import)

    command = commands.add_parser("demo", help="segment a simulated exam, from DICOM to RTSTRUCT")
    _add_run_options(command)
    command.set_defaults(command=_demo)

    command = commands.add_parser("models", help="show what the bundled models learned from")
    command.set_defaults(command=_models)
    return parser


def _add_pairs(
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


def _add_images(
    parser: argparse.ArgumentParser, option: str = "--images", kind: str = "DICOM_DIR"
) -> None:
    parser.add_argument(option, required=True, metavar=kind)
    parser.add_argument(
        "--series", metavar="NUMBER", help="the series number or UID, if there are several"
    )


def _add_series_to_maps(parser: argparse.ArgumentParser, sequence: str) -> None:
    _add_images(parser, f"--{sequence}", "IMG")
    parser.add_argument("--out", required=True, metavar="DIR")


def _add_b_table(parser: argparse.ArgumentParser) -> None:
    for name in ("bval", "bvec"):
        parser.add_argument(f"--{name}", metavar="FILE", help="if it is not beside the NIfTI file")


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=DEVICES, default="auto")
    parser.add_argument("--out", required=True, metavar="DIR")


def _segment(options: argparse.Namespace) -> None:
    given = [(name, getattr(options, name)) for name in TASKS[options.task].sequences]
    pairs = [(name.lower(), image) for name, image in given + options.input if image]
    if len(dict(pairs)) < len(pairs):
        raise BrainSegError("An input is given twice.")
    result = brainseg.segment(
        options.task,
        dict(pairs),
        options.out,
        model=options.model,
        device=options.device,
        series={name.lower(): number.strip() for name, number in options.series},
        bval=options.bval,
        bvec=options.bvec,
        progress=_show_progress,
    )
    _print_result(result, options.out)


def _dti(options: argparse.Namespace) -> None:
    correct = not options.no_correction
    maps = brainseg.dti(
        options.dwi,
        options.out,
        bval=options.bval,
        bvec=options.bvec,
        correct=correct,
        series=options.series,
    )
    print(f"Wrote {', '.join(maps)} to {options.out}.")


def _perfusion(options: argparse.Namespace) -> None:
    maps = brainseg.perfusion(options.dsc, options.out, series=options.series)
    print(f"Wrote {', '.join(maps)} to {options.out}.")


def _demo(options: argparse.Namespace) -> None:
    from brainseg.demo import run_demo

    print("This exam is simulated. It shows no patient.")
    _print_result(run_demo(Path(options.out), options.device, _show_progress), options.out)


def _export(options: argparse.Namespace) -> None:
    empty = brainseg.export_rtstruct(
        options.images,
        options.mask,
        options.out,
        types=dict(options.type),
        algorithms={name: options.algorithm for name, _ in options.mask},
        label=options.label,
        holes=options.holes,
        series=options.series,
    )
    for name in empty:
        print(f"{name}: empty, left out")
    print(f"Wrote {options.out}")


def _import(options: argparse.Namespace) -> None:
    for name, file in brainseg.import_rtstruct(
        options.images, options.rtstruct, options.out, series=options.series
    ):
        print(f"{name!r}: {file or 'not drawn on these images, so no mask was written'}")


def _models(_: argparse.Namespace) -> None:
    from brainseg.networks.card import BUNDLED_MODELS, CARD_FILE, read_card

    for card in (read_card(path.parent) for path in sorted(BUNDLED_MODELS.glob(f"*/{CARD_FILE}"))):
        print(f"{card.name}\n{card.describe()}\n")


def _print_result(result: "Result", out: str) -> None:
    _clear_progress()
    for name, scan in result.scans.items():
        if scan.series:
            print(f"{title_of(name)}: {scan.series}")
    for structure in result.structures:
        print(f"{structure.title}: {result.describe(structure.key)}")
    for name, cm3 in result.measures.items():
        print(f"{MEASURE_TITLES[name]}: {cm3:.2f} cm³")
    for finding in result.findings:
        print(f"Review: {finding.message}")
    if not result.reference.series and any(result.lesions.values()):
        print("No RTSTRUCT was written, since the input is not DICOM. See export-rtstruct.")
    print(f"Wrote {out}. Contours are drafts for a clinician's review.")


def _show_progress(share: float, doing: str) -> None:
    if sys.stderr.isatty():
        print(f"\r[{'#' * round(20 * share):20}] {doing:40}", end="", file=sys.stderr, flush=True)


def _clear_progress() -> None:
    if sys.stderr.isatty():
        print(f"\r{'':63}\r", end="", file=sys.stderr)
