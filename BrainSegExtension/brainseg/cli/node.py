"""The commands of a DICOM node: serve and queue."""

import argparse
import logging
import signal
import sys
import threading
from dataclasses import replace

import brainseg
from brainseg.cli import arguments
from brainseg.cli.arguments import say
from brainseg.core.destinations import OWN_AE_TITLE
from brainseg.core.errors import BrainSegError
from brainseg.core.extras import Extras
from brainseg.core.names import decimal_number
from brainseg.core.node_settings import Route
from brainseg.core.settings import load_site
from brainseg.tasks.registry import TASKS
from brainseg.tasks.task import DEVICES


def add_commands(commands: arguments.Commands) -> None:
    command = commands.add_parser(
        "serve",
        help="receive exams over DICOM, contour them and send the drafts on",
        description="What is not given here comes from [serve] in the site settings.",
    )
    command.add_argument(
        "--task", type=str.lower, choices=TASKS, help=f"of exams sent to {OWN_AE_TITLE}"
    )
    command.add_argument("--port", type=int, metavar="N")
    command.add_argument("--out", metavar="DIR", help="gets a folder for each exam's result")
    command.add_argument(
        "--to", metavar="NODE", help="AETITLE@HOST:PORT, or a name in the site settings"
    )
    command.add_argument(
        "--quiet",
        dest="quiet_seconds",
        type=decimal_number,
        metavar="SECONDS",
        help="how long no image must come before an exam is contoured",
    )
    command.add_argument("--device", choices=DEVICES)
    arguments.add_model(command)
    arguments.add_operated(command)
    arguments.add_extras(command, planning=False, confirmations=False)
    command.set_defaults(command=_serve)

    command = commands.add_parser("queue", help="show what has become of a node's exams")
    command.add_argument("out", nargs="?", metavar="DIR", help="by default, the site's")
    command.add_argument("--name-patient", action="store_true", help="show names and IDs")
    command.set_defaults(command=_queue)


def _serve(options: argparse.Namespace) -> None:
    given = {name: getattr(options, name) for name in ("port", "out", "quiet_seconds", "device")}
    settings = replace(load_site().node, **{k: v for k, v in given.items() if v is not None})
    route = Route(
        options.task, options.to, options.model, options.operated, arguments.extras_of(options)
    )
    if options.task:
        settings = replace(settings, routes={OWN_AE_TITLE: route})
    elif route != Route(options.task, extras=Extras()):
        raise BrainSegError(
            "Options for the contours and --to need --task. A site's routes have their own."
        )
    log, stop = logging.getLogger("brainseg.workflows.serving"), threading.Event()
    if not log.isEnabledFor(logging.INFO):
        log.setLevel(logging.INFO)
        log.addHandler(logging.StreamHandler(sys.stderr))
    for ending in {signal.SIGTERM, getattr(signal, "SIGBREAK", signal.SIGTERM)}:
        signal.signal(ending, lambda *_: stop.set())
    brainseg.serve(settings, stop, say)


def _queue(options: argparse.Namespace) -> None:
    if not (out := options.out or load_site().node.out):
        raise BrainSegError("Give the node's folder.")
    entries = brainseg.queue_entries(out, options.name_patient)
    for entry in entries:
        say(
            "  ".join(
                filter(None, (entry.received, entry.exam, entry.route, entry.patient, entry.state))
            )
        )
        for line in [*filter(None, [entry.folder]), *entry.message.splitlines()]:
            say(f"    {line}")
    if not entries:
        say("No exam has come yet.")
