"""How Slicer and its worker talk: through files in a private folder.

A pipe would need a thread to read, which Slicer's Python does not run reliably. A job's folder
holds its request, its arrays, and a log of events to which the worker appends.
"""

import json
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brainseg.atlas import Matrix, affine
from brainseg.write.atomic import replacing

Message = dict[str, Any]

REQUEST = "request.json"
EVENTS = "events.jsonl"
WORKER_PID = "worker.pid"
WORKER_LOG = "worker.log"


@dataclass(frozen=True)
class Voxels:
    """A (z, y, x) array and the matrix from its (x, y, z) indices to LPS.

    A diffusion volume has a last axis of components, and their NRRD fields in `header`.
    """

    array: NDArray[Any]
    to_lps: Matrix
    header: dict[str, str] = field(default_factory=dict)

    def cropped(self) -> "Voxels":
        """A mask's own box. An empty one keeps a single voxel."""
        spans = [np.flatnonzero(self.array.any(others)) for others in ((1, 2), (0, 2), (0, 1))]
        box = [slice(span[0], span[-1] + 1) if len(span) else slice(0, 1) for span in spans]
        shift = affine(np.eye(3), np.array([part.start for part in box[::-1]]))
        return Voxels(self.array[tuple(box)], self.to_lps @ shift)


def encode(message: Message, folder: Path) -> str:
    """JSON in which each `Voxels` names an array that is saved into `folder`."""

    def save(voxels: Voxels) -> Message:
        name = f"{secrets.token_hex(8)}.npy"
        np.save(folder / name, voxels.array)
        return {"__voxels__": name, "to_lps": voxels.to_lps.tolist(), "header": voxels.header}

    return json.dumps(message, default=save)


def decode(text: str, folder: Path) -> Message:
    def load(entry: Message) -> Message | Voxels:
        if entry.keys() != {"__voxels__", "to_lps", "header"}:
            return entry
        return Voxels(
            np.load(folder / entry["__voxels__"]), np.array(entry["to_lps"]), entry["header"]
        )

    return dict(json.loads(text, object_hook=load))


def write_request(folder: Path, request: Message) -> None:
    with replacing(folder / REQUEST) as temporary:
        temporary.write_text(encode(request, folder))


def append_event(folder: Path, event: Message) -> None:
    with (folder / EVENTS).open("a") as file:
        file.write(encode(event, folder) + "\n")


def read_events(folder: Path, skip: int) -> list[Message]:
    """The complete lines after the first `skip`."""
    path = folder / EVENTS
    lines = path.read_text().split("\n")[skip:-1] if path.exists() else []
    return [decode(line, folder) for line in lines]
