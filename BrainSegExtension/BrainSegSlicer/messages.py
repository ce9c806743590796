"""How Slicer and its worker talk: through files in a private folder.

A pipe would need a thread to read, which Slicer's Python does not run reliably. A job's folder
holds its request, its arrays, and a log of events to which the worker appends.
"""

import json
import secrets
from pathlib import Path

import numpy as np

from brainseg.core.record import Rows
from brainseg.core.typed_json import from_json, to_json
from brainseg.io.atomic import replacing
from BrainSegSlicer import protocol
from BrainSegSlicer.voxels import Voxels

REQUEST = "request.json"
EVENTS = "events.jsonl"
WORKER_PID = "worker.pid"
WORKER_LOG = "worker.log"


def encode(message: object, folder: Path) -> str:
    """JSON that names the message's type. Each array is saved into `folder`."""

    def save(voxels: Voxels) -> object:
        name = f"{secrets.token_hex(8)}.npy"
        # A strided box would be written voxel by voxel.
        np.save(folder / name, np.ascontiguousarray(voxels.array))
        return [name, voxels.to_lps.tolist(), voxels.header]

    return json.dumps([type(message).__name__, to_json(message, {Voxels: save})])


def decode(text: str, folder: Path) -> object:
    def load(entry: tuple[str, Rows, dict[str, str]]) -> Voxels:
        name, to_lps, header = entry
        return Voxels(np.load(folder / name), np.array(to_lps), header)

    kind, content = json.loads(text)
    return from_json(getattr(protocol, kind), content, {Voxels: load})


def write_request(folder: Path, request: object) -> None:
    with replacing(folder / REQUEST) as temporary:
        temporary.write_text(encode(request, folder))


def append_event(folder: Path, event: object) -> None:
    with (folder / EVENTS).open("a") as file:
        file.write(encode(event, folder) + "\n")


def read_events(folder: Path, skip: int) -> list[object]:
    """The complete lines after the first `skip`."""
    path = folder / EVENTS
    lines = path.read_text().split("\n")[skip:-1] if path.exists() else []
    return [decode(line, folder) for line in lines]
