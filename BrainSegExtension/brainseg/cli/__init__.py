"""The `brainseg` command. Heavy modules load only inside the command that needs them."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import brainseg
from brainseg.cli import clinic, cohorts, exams, files, node
from brainseg.cli.arguments import clear_progress
from brainseg.core.errors import BrainSegError, DoubtfulPatientError, explain
from brainseg.core.names import printable
from brainseg.core.native_output import native_output_logged
from brainseg.core.own_process import tune_process
from brainseg.core.version import VERSION
from brainseg.io.archives import opening_archives


def run() -> NoReturn:
    tune_process(will_segment="segment" in sys.argv[1:3])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    # ITK's own complaints would bury the one message that explains.
    with native_output_logged():
        status = main()
    # Everything is written and closed. Taking torch apart would cost another tenth of a second.
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status)


def main(arguments: Sequence[str] | None = None) -> int:
    given = list(sys.argv[1:] if arguments is None else arguments)
    options = _parser().parse_args([word for word in given if word != "--verbose"])
    _start_log("--verbose" in given)
    try:
        with opening_archives():
            status = options.command(options)
    except (BrainSegError, OSError, MemoryError) as error:
        clear_progress()
        print(f"Error: {printable(explain(error))}", file=sys.stderr)
        if isinstance(error, DoubtfulPatientError) and hasattr(options, "patient_confirmed"):
            print(
                f"{error.names} If they are one patient, give --confirm-patient.", file=sys.stderr
            )
        return 1
    except KeyboardInterrupt:
        clear_progress()
        print("Cancelled.", file=sys.stderr)
        return 130
    return int(status or 0)


class _TerminalLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        clear_progress()
        print(f"{record.name}: {record.getMessage()}", file=sys.stderr)


def _start_log(verbose: bool) -> None:
    log = logging.getLogger("brainseg")
    log.handlers = [_TerminalLog() if verbose else logging.NullHandler()]
    log.setLevel(logging.INFO if verbose else logging.NOTSET)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("brainseg", description=brainseg.__doc__)
    parser.add_argument("--version", action="version", version=f"brainseg {VERSION}")
    parser.add_argument("--verbose", action="store_true", help="log each step; with any command")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    for group in (exams, clinic, node, cohorts, files):
        group.add_commands(commands)
    return parser
