"""The commands that run no model: maps, structure sets, and the models' cards."""

import argparse

import brainseg
from brainseg.cli.arguments import Commands, add_b_table, add_pairs, add_same_frame, say
from brainseg.core.structures import ALGORITHMS


def add_commands(commands: Commands) -> None:
    command = commands.add_parser("dti", help="make p, q, FA, MD, ADC and S0 maps")
    _add_series_to_maps(command, "dwi")
    add_b_table(command)
    command.add_argument(
        "--no-correction", action="store_true", help="of motion, eddy currents and lost slices"
    )
    command.set_defaults(command=_dti)

    command = commands.add_parser("perfusion", help="make baseline and rCBV maps from a DSC series")
    _add_series_to_maps(command, "dsc")
    command.set_defaults(command=_perfusion)

    command = commands.add_parser("export-rtstruct", help="write masks as an RT Structure Set")
    _add_images(command)
    add_pairs(command, "--mask", "NAME=FILE", "a binary mask and its ROI name", required=True)
    add_pairs(command, "--type", "NAME=TYPE", "an ROI's interpreted type, such as GTV or ORGAN")
    command.add_argument("--algorithm", type=str.upper, choices=ALGORITHMS, default="SEMIAUTOMATIC")
    command.add_argument("--holes", choices=("keyhole", "nested"), default="keyhole")
    add_same_frame(command)
    command.add_argument("--label", default="BrainSeg", help="the structure set's label")
    command.add_argument("--out", required=True, metavar="FILE")
    command.set_defaults(command=_export)

    command = commands.add_parser("import-rtstruct", help="write each ROI as a mask")
    _add_images(command)
    command.add_argument("--rtstruct", required=True, metavar="FILE")
    command.add_argument("--out", required=True, metavar="DIR")
    command.set_defaults(command=_import)

    command = commands.add_parser("models", help="show what the bundled models learned from")
    command.set_defaults(command=_models)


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


def _dti(options: argparse.Namespace) -> None:
    correct = not options.no_correction
    maps = brainseg.dti(
        options.dwi,
        options.out,
        bval=options.bval,
        bvec=options.bvec,
        reversed_b0=options.reversed_b0,
        correct=correct,
        series=options.series,
    )
    say(f"Wrote {', '.join(maps)} to {options.out}.")


def _perfusion(options: argparse.Namespace) -> None:
    maps = brainseg.perfusion(options.dsc, options.out, series=options.series)
    say(f"Wrote {', '.join(maps)} to {options.out}.")


def _export(options: argparse.Namespace) -> None:
    empty = brainseg.export_rtstruct(
        options.images,
        options.mask,
        options.out,
        types=dict(options.type),
        algorithms={name: options.algorithm for name, _ in options.mask},
        label=options.label,
        holes=options.holes,
        same_frame=options.same_frame,
        report=say,
        series=options.series,
    )
    for name in empty:
        say(f"{name}: empty, left out")
    say(f"Wrote {options.out}")


def _import(options: argparse.Namespace) -> None:
    for name, file in brainseg.import_rtstruct(
        options.images, options.rtstruct, options.out, series=options.series
    ):
        say(f"{name!r}: {file or 'not drawn on these images, so no mask was written'}")


def _models(_: argparse.Namespace) -> None:
    from brainseg.networks.card import BUNDLED_MODELS, CARD_FILE, read_card

    for card in (read_card(path.parent) for path in sorted(BUNDLED_MODELS.glob(f"*/{CARD_FILE}"))):
        say(f"{card.name}\n{card.describe()}\n")
