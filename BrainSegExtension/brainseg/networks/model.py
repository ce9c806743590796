"""A model is a folder: safetensors weights and a JSON description. Neither can run code."""

import hashlib
import json
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from brainseg.core.errors import BrainSegError
from brainseg.io.atomic import replacing
from brainseg.networks.card import BUNDLED_MODELS, CARD_FILE, ModelCard, read_card
from brainseg.networks.deepmedic import DeepMedics
from brainseg.networks.ermis import DenseSlices
from brainseg.networks.network import Network
from brainseg.networks.nnunet import NnUNet
from brainseg.networks.unet import UNet
from brainseg.networks.wang import AttentionUNet

WEIGHTS_FILE = "weights.safetensors"


@dataclass(frozen=True)
class Model:
    card: ModelCard
    network: Network


_ARCHITECTURES: dict[str, Callable[..., Network]] = {
    "unet": UNet,
    "ermis2020": DenseSlices,
    "rahmat2020": DeepMedics,
    "wang2023": AttentionUNet,
}
_KEPT_LOADED = 10
_loading = threading.Lock()
_loaded: dict[str, Model] = {}


def build_network(settings: dict[str, Any]) -> Network:
    arguments = dict(settings)
    network = _ARCHITECTURES[arguments.pop("kind", "unet")](**arguments)
    layout = torch.channels_last if isinstance(network, DenseSlices) else torch.channels_last_3d
    return network.to(memory_format=layout)  # type: ignore[call-overload]


def load_model(folder: Path, card: ModelCard | None = None) -> Model:
    """The last few stay loaded, so that a batch or a second click does not pay again."""
    card = card or read_card(folder)
    identity = repr([folder.resolve(), card])
    with _loading:
        model = _loaded.pop(identity, None) or _load(folder, card)
        _loaded[identity] = model
        if len(_loaded) > _KEPT_LOADED:
            del _loaded[next(iter(_loaded))]
    return model


def bundled_model(name: str) -> Model:
    return load_model(BUNDLED_MODELS / name)


def _load(folder: Path, card: ModelCard) -> Model:
    if card.kind == "nnunet" and not (folder / CARD_FILE).exists():
        published = NnUNet(card.network)
        return Model(replace(card, weights_sha256=published.sha256), published)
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
        _check_channels(card)
    except (
        ValueError,
        KeyError,
        IndexError,
        TypeError,
        RuntimeError,
        safetensors.SafetensorError,
    ) as error:
        raise BrainSegError(
            f"The weights in {folder} do not fit the network in {CARD_FILE}."
        ) from error
    return Model(card, network.float().eval().requires_grad_(False))


def _check_channels(card: ModelCard) -> None:
    settings, inputs = card.network, len(card.inputs)
    if members := settings.get("members"):
        fits = len(members) == len(card.outputs) and all(
            0 <= n < inputs for m in members for n in m
        )
    else:
        # A U-Net is given more than its images, and only its task knows how much.
        takes_images = (
            settings["inputs"] >= inputs if card.kind == "unet" else settings["inputs"] == inputs
        )
        fits = takes_images and settings["outputs"] == len(card.outputs)
    if not fits:
        raise ValueError("the channels differ")


def save_model(folder: Path, card: ModelCard, tensors: Mapping[str, torch.Tensor]) -> None:
    # Kernels are nearly all of the size and lose nothing that matters in half precision.
    weights = safetensors.torch.save({
        name: (tensor.half() if tensor.ndim > 1 else tensor).cpu().contiguous()
        for name, tensor in tensors.items()
    })  # fmt: skip
    description = card.as_json() | {"weights_sha256": hashlib.sha256(weights).hexdigest()}
    with (
        replacing(folder / CARD_FILE) as card_file,
        replacing(folder / WEIGHTS_FILE) as weights_file,
    ):
        weights_file.write_bytes(weights)
        card_file.write_text(json.dumps(description, indent=2, ensure_ascii=False) + "\n", "utf-8")
