"""A model's description. Reading it needs no torch, so a panel can list models at once."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from brainseg.core.errors import BrainSegError

CARD_FILE = "model.json"
# A card is written in the oldest format that holds it. Format 3 adds `knows_operation`.
FORMAT_VERSION, NEWEST_FORMAT_VERSION = 2, 3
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
    # Left out of the repr, by which a checkpoint of format 2 knows its run.
    knows_operation: bool = field(default=False, repr=False)
    """The network is also told whether there was an operation, and sees the skull."""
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

    def as_json(self) -> dict[str, Any]:
        if self.knows_operation:
            return vars(self) | {"format_version": NEWEST_FORMAT_VERSION}
        return {name: value for name, value in vars(self).items() if name != "knows_operation"}

    def describe(self) -> str:
        accuracy = [f"{cases}: {figure}" for cases, figure in self.accuracy.items()]
        return "\n".join([f"Learned from: {self.learned_from}", *accuracy, f"Terms: {self.terms}"])


def read_card(folder: Path) -> ModelCard:
    path = folder / CARD_FILE
    with reading_description(path):
        description = json.loads(path.read_bytes())
        if description["format_version"] > NEWEST_FORMAT_VERSION:
            raise BrainSegError(f"The model in {folder} needs a newer BrainSeg. Update BrainSeg.")
        return ModelCard(**description)


@contextmanager
def reading_description(path: Path) -> Iterator[None]:
    """Turns whatever is wrong with a model's description into one message."""
    try:
        yield
    except OSError as error:
        raise BrainSegError(
            f"{path.parent} is not a model: cannot read its {path.name}."
        ) from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise BrainSegError(f"{path} is not a valid model description: {error}.") from error
