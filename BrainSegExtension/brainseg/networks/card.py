"""A model's description. Reading it needs no torch, so a panel can list models at once."""

import json
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from brainseg.errors import BrainSegError
from brainseg.networks.nnunet_card import describe_results, results_folder
from brainseg.tasks import MAPS_OF, Task, leader_of, title_of

CARD_FILE = "model.json"
FORMAT_VERSION = 2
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
        if not (self.outputs and isinstance(self.network, dict)):
            raise ValueError("a model needs outputs and a network")
        if not 0.3 <= self.spacing_mm <= 6:
            raise ValueError("spacing_mm must lie between 0.3 and 6")

    @property
    def kind(self) -> str:
        """`unet`, a paper's recipe, or `nnunet`. Format 1 had only the first."""
        return str(self.network.get("kind", "unet"))

    def describe(self) -> str:
        accuracy = [f"{cases}: {figure}" for cases, figure in self.accuracy.items()]
        return "\n".join([f"Learned from: {self.learned_from}", *accuracy, f"Terms: {self.terms}"])

    def check_task(self, task: Task) -> None:
        if self.task not in (task.key, task.shares_models_of):
            raise BrainSegError(
                f"The model '{self.name}' is for the task '{self.task}', not '{task.key}'."
            )

    def check_inputs(self, task: Task, given: Collection[str]) -> None:
        made = {name for kind in given for name in MAPS_OF.get(kind, ())}
        if twice := made.intersection(given):
            raise BrainSegError(
                f"Give the raw series or its ready maps ({', '.join(sorted(twice))}), not both."
            )
        needed = [
            task.sequences[0],
            *task.required,
            *(n for n in self.inputs if n not in self.optional_inputs),
        ]
        needed += [leader_of(name) for name in given] + ["q"] * ("p" in given)
        if missing := dict.fromkeys(name for name in needed if name not in {*given, *made}):
            raise BrainSegError(
                f"Missing input: {', '.join(f'{title_of(name)} ({name})' for name in missing)}."
            )
        known = dict.fromkeys([*task.sequences, *self.inputs])
        known |= dict.fromkeys(map(leader_of, list(known)))
        if unused := [name for name in given if known.keys().isdisjoint(MAPS_OF.get(name, [name]))]:
            raise BrainSegError(
                f"The model '{self.name}' does not use {' or '.join(unused)}. It takes: "
                f"{', '.join(known)}."
            )


def model_folder(task: Task, chosen: str | os.PathLike[str] | None) -> Path:
    """The bundled model, or the chosen one: its folder, a file in it, or the run that made it."""
    if not chosen:
        return BUNDLED_MODELS / task.bundled_model
    folder = Path(chosen).parent if Path(chosen).is_file() else Path(chosen)
    return folder / "model" if (folder / "model" / CARD_FILE).exists() else folder


def read_card(folder: Path, task: Task | None = None) -> ModelCard:
    """With a task, the folder may also be nnU-Net's, and the model must be one for that task."""
    path = folder / CARD_FILE
    try:
        if task and not path.exists() and (results := results_folder(folder)):
            path = results / "dataset.json"
            return ModelCard(**describe_results(results, task))
        description = json.loads(path.read_bytes())
        if description["format_version"] > FORMAT_VERSION:
            raise BrainSegError(f"The model in {folder} needs a newer BrainSeg. Update BrainSeg.")
        card = ModelCard(**description)
    except OSError as error:
        raise BrainSegError(f"{folder} is not a model: cannot read its {path.name}.") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise BrainSegError(f"{path} is not a valid model description: {error}.") from error
    if task:
        card.check_task(task)
    return card
