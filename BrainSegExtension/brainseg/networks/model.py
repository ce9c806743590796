"""A model is a folder: safetensors weights and a JSON description. Neither can run code."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from brainseg.errors import BrainSegError
from brainseg.networks.card import CARD_FILE, ModelCard, read_card
from brainseg.networks.unet import UNet
from brainseg.write.atomic import replacing

WEIGHTS_FILE = "weights.safetensors"


@dataclass(frozen=True)
class Model:
    card: ModelCard
    network: UNet


def build_network(settings: dict[str, Any]) -> UNet:
    network = UNet(settings["inputs"], settings["outputs"], settings["widths"])
    return network.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]


def load_model(folder: Path) -> Model:
    card = read_card(folder)
    try:
        weights = (folder / WEIGHTS_FILE).read_bytes()
    except OSError as error:
        raise BrainSegError(
            f"Cannot read the weights of the model in {folder}: {error.strerror}."
        ) from error
    if hashlib.sha256(weights).hexdigest() != card.weights_sha256:
        raise BrainSegError(
            f"The weights in {folder} are truncated or altered. Copy the model again."
        )
    try:
        # Built without memory, so that a description cannot ask for more than its weights hold.
        with torch.device("meta"):
            network = build_network(card.network)
        network.load_state_dict(safetensors.torch.load(weights), assign=True)
    except (KeyError, IndexError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
        raise BrainSegError(
            f"The weights in {folder} do not fit the network in {CARD_FILE}."
        ) from error
    return Model(card, network.float().eval().requires_grad_(False))


def save_model(folder: Path, card: ModelCard, network: UNet) -> None:
    # Kernels are nearly all of the size and lose nothing that matters in half precision.
    weights = safetensors.torch.save({
        name: (tensor.half() if tensor.ndim > 1 else tensor).cpu().contiguous()
        for name, tensor in network.state_dict().items()
    })  # fmt: skip
    description = vars(card) | {"weights_sha256": hashlib.sha256(weights).hexdigest()}
    with (
        replacing(folder / CARD_FILE) as card_file,
        replacing(folder / WEIGHTS_FILE) as weights_file,
    ):
        weights_file.write_bytes(weights)
        card_file.write_text(json.dumps(description, indent=2, ensure_ascii=False) + "\n", "utf-8")
