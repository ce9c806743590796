"""Find the model that a user means for a task. Reading its card needs no torch."""

from collections.abc import Container
from pathlib import Path
from typing import TYPE_CHECKING

from brainseg.core.errors import BrainSegError
from brainseg.core.sources import StrPath
from brainseg.networks.card import (
    BUNDLED_MODELS,
    CARD_FILE,
    ModelCard,
    read_card,
    reading_description,
)
from brainseg.tasks.nnunet_card import describe_results, results_folder
from brainseg.tasks.task import Task

if TYPE_CHECKING:
    from brainseg.networks.model import Model


def model_folder(task: Task, chosen: StrPath | None, given: Container[str] = ()) -> Path:
    """The chosen model: its folder, a file in it, or the run that made it.

    Without a choice, it is the bundled one that suits the given sequences.
    """
    usual, reference = BUNDLED_MODELS / task.bundled_model, task.reference_among(given)
    if not chosen or Path(chosen).resolve() == usual.resolve():
        return usual if reference == task.references[0] else Path(f"{usual}-{reference}")
    folder = Path(chosen).parent if Path(chosen).is_file() else Path(chosen)
    return folder / "model" if (folder / "model" / CARD_FILE).exists() else folder


def card_for(task: Task, folder: Path) -> ModelCard:
    """The folder may also be nnU-Net's. A model for another task is refused."""
    if not (folder / CARD_FILE).exists() and (results := results_folder(folder)):
        with reading_description(results / "dataset.json"):
            return ModelCard(**describe_results(results, task))
    card = read_card(folder)
    if card.task not in (task.key, task.shares_models_of):
        raise BrainSegError(
            f"The model '{card.name}' is for the task '{card.task}', not '{task.key}'."
        )
    return card


def model_for(task: Task, folder: Path) -> "Model":
    from brainseg.networks.model import load_model

    return load_model(folder, card_for(task, folder))
