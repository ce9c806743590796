"""The `brainseg` command. Heavy modules load only inside the command that needs them."""

import argparse
import faulthandler
import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import brainseg
from brainseg.cli import clinic, cohorts, exams, files
from brainseg.cli.arguments import clear_progress
from brainseg.errors import BrainSegError, explain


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
        clear_progress()
        print(f"Error: {explain(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        clear_progress()
        print("Cancelled.", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("brainseg", description=brainseg.__doc__)
    parser.add_argument("--version", action="version", version=f"brainseg {brainseg.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    for group in (exams, clinic, cohorts, files):
        group.add_commands(commands)
    return parser
