"""Everything that a run needs to go on, in one safetensors file."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import safetensors.torch
from torch import Tensor, nn

from brainseg.core.errors import BrainSegError
from brainseg.io.atomic import replacing
from brainseg.learning.training.optimiser import Optimiser

CHECKPOINT_FILE = "checkpoint.safetensors"
_FORMAT_VERSION = 2


@dataclass
class Progress:
    step: int = 0
    curve: list[tuple[int, float | None, float | None]] = field(default_factory=list)
    """The step, the mean training loss since the last entry, and the validation loss."""
    losses: list[float] = field(default_factory=list)
    best: dict[str, Tensor] = field(default_factory=dict)
    best_step: int = 0


class Checkpoint:
    """`run` is what must not change between a run and its resumption."""

    def __init__(self, path: Path, network: nn.Module, optimiser: Optimiser, run: object) -> None:
        self._path, self._network, self._optimiser = path, network, optimiser
        self._run = json.dumps(run)

    def save(self, progress: Progress) -> None:
        groups = {"network": self._network.state_dict(), "best": progress.best}
        tensors = {
            f"{group}/{name}": value.cpu().contiguous()
            for group, named in (groups | self._optimiser.state()).items()
            for name, value in named.items()
        }
        history = {name: getattr(progress, name) for name in ("curve", "losses", "best_step")}
        metadata = {
            "format_version": str(_FORMAT_VERSION),
            "run": self._run,
            "step": str(progress.step),
            "history": json.dumps(history),
        }
        with replacing(self._path) as temporary:
            temporary.write_bytes(safetensors.torch.save(tensors, metadata))

    def restore(self) -> Progress:
        if not self._path.exists():
            return Progress()
        groups: dict[str, dict[str, Tensor]] = {}
        try:
            with safetensors.safe_open(self._path, "pt") as file:
                metadata = file.metadata()
                for key in file.keys():  # noqa: SIM118 (not a dict)
                    group, name = key.split("/")
                    groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
            version, run = int(metadata["format_version"]), metadata["run"]
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise BrainSegError(f"{self._path} is damaged. Remove it to start again.") from error
        if version > _FORMAT_VERSION:
            raise BrainSegError(f"{self._path} needs a newer BrainSeg. Update BrainSeg.")
        if run != self._run:
            raise BrainSegError(
                f"{self._path.parent} holds a run with {_difference(run, self._run)}. To go on, "
                "give the same command as then. To build on its model, use --start-from and "
                "another folder."
            )
        self._network.load_state_dict(groups.pop("network"))
        best = groups.pop("best", {})
        self._optimiser.restore(groups)
        history = json.loads(metadata.get("history", "{}"))  # format 1 has none
        return Progress(int(metadata["step"]), best=best, **history)


def _difference(then: str, now: str) -> str:
    before, after = (json.loads(run)[1] for run in (then, now))
    changed = [name for name in ("steps", "batch_size", "seed") if before[name] != after[name]]
    told = ", ".join(
        f"{name.replace('_', ' ')} {before[name]}, not {after[name]}" for name in changed
    )
    return f"other settings: {told}" if told else "other settings or cases"
