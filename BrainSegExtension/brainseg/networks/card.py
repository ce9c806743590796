"""A model's description. Reading it needs no torch, so a panel can list models at once."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from brainseg.errors import BrainSegError
from brainseg.tasks import Task

CARD_FILE = "model.json"
FORMAT_VERSION = 1
BUNDLED_MODELS = Path(__file__).parents[1] / "models"


@dataclass(frozen=True)
class ModelCard:
    name: str
    task: str
    network: dict[str, Any]
    inputs: list[str]
    outputs: list[str]
    spacing_mm: float
    normalisation: str
    learned_from: str
    terms: str
    optional_inputs: list[str] = field(default_factory=list)
    training: dict[str, Any] = field(default_factory=dict)
    accuracy: dict[str, str] = field(default_factory=dict)
    weights_sha256: str = ""
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        for names in (self.inputs, self.outputs, self.optional_inputs):
            if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
                raise ValueError("inputs and outputs must be lists of names")
        if not 0.3 <= self.spacing_mm <= 6:
            raise ValueError("spacing_mm must lie between 0.3 and 6")

    @property
    def required_inputs(self) -> list[str]:
        return [name for name in self.inputs if name not in self.optional_inputs]

    def describe(self) -> str:
        accuracy = [f"{cases}: {figure}" for cases, figure in self.accuracy.items()]
        return "\n".join([f"Learned from: {self.learned_from}", *accuracy, f"Terms: {self.terms}"])

    def check_task(self, task: Task) -> None:
        if self.task != task.key:
            raise BrainSegError(
                f"The model '{self.name}' is for the task '{self.task}', not '{task.key}'."
            )
        if missing := [s.key for s in task.structures if s.key not in self.outputs]:
            raise BrainSegError(f"The model '{self.name}' does not draw {', '.join(missing)}.")


def read_card(folder: Path) -> ModelCard:
    path = folder / CARD_FILE
    try:
        description = json.loads(path.read_bytes())
        if description["format_version"] > FORMAT_VERSION:
            raise BrainSegError(f"The model in {folder} needs a newer BrainSeg. Update BrainSeg.")
        card = ModelCard(**description)
    except OSError as error:
        raise BrainSegError(f"{folder} is not a model: cannot read its {CARD_FILE}.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise BrainSegError(f"{path} is not a valid model description: {error}.") from error
    return card
