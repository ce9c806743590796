"""A published nnU-Net v2 model, run by `nnunetv2`, and loaded so that it cannot run code."""

import hashlib
import io
import json
import pickle
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from brainseg.core.errors import BrainSegError, require
from brainseg.networks.network import Network

# nnU-Net imports and calls whatever plans.json names.
_ARCHITECTURES = r"dynamic_network_architectures\.architectures\.\w+\.(PlainConv|Residual\w*)UNet"
_LAYERS = r"torch\.nn\.(modules\.\w+\.)?(Conv|\w+Norm|Dropout|\w*LU)([123]d)?"
_OF_NNUNET = {
    "preprocessor_name": r"DefaultPreprocessor",
    "resampling_fn_data": r"(no_)?resampl\w+",
    "resampling_fn_seg": r"(no_)?resampl\w+",
    "resampling_fn_probabilities": r"(no_)?resampl\w+",
}


def _numpy_scalars() -> list[Any]:
    """A checkpoint's log holds NumPy scalars, under the module name of NumPy 1 or 2."""
    scalar = np.float64(0).__reduce__()[0]
    types = (np.float16, np.float32, np.float64, np.int32, np.int64, np.bool_)
    names = ("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar")
    return [*((scalar, name) for name in names), np.dtype, *(type(np.dtype(t)) for t in types)]


def _read_checkpoint(path: Path) -> dict[str, Any]:
    if torch.__version__ < "2.6":
        raise BrainSegError("nnU-Net models need torch 2.6 or newer, which reads them safely.")
    try:
        with torch.serialization.safe_globals(_numpy_scalars()):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        return {
            "weights": dict(checkpoint["network_weights"]),
            "configuration": str(checkpoint["init_args"]["configuration"]),
            "mirror_axes": checkpoint.get("inference_allowed_mirroring_axes"),
            "trainer": str(checkpoint["trainer_name"]),
        }
    except pickle.UnpicklingError as error:
        raise BrainSegError(
            f"{path} is damaged, or holds more than weights and numbers. Loading it could run "
            "code, so it is refused."
        ) from error
    except Exception as error:  # torch has no one error for a damaged file
        raise BrainSegError(f"{path} is truncated, or is not an nnU-Net checkpoint.") from error


def _check_plans(plans: Any, configuration: Any, folder: Path) -> None:
    architecture = configuration.configuration["architecture"]
    named = [(architecture["network_class_name"], _ARCHITECTURES)]
    named += [
        (architecture["arch_kwargs"][k], _LAYERS) for k in architecture["_kw_requires_import"]
    ]
    named += [(configuration.configuration[key], allowed) for key, allowed in _OF_NNUNET.items()]
    named += [(name, r"\w+Normalization") for name in configuration.normalization_schemes]
    named += [(plans.plans.get("label_manager"), "LabelManager")]
    for name, allowed in named:
        if name is not None and not re.fullmatch(allowed, str(name)):
            raise BrainSegError(
                f"The plans in {folder} ask for '{name}', which is not one of nnU-Net's standard "
                "parts. It could run code, so it is refused."
            )
    if configuration.previous_stage_name:
        raise BrainSegError(f"{folder} is the second stage of a cascade, which is not supported.")


@contextmanager
def _quietly() -> Iterator[None]:
    with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        yield


class NnUNet(Network):
    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__()
        require("nnunetv2", "nnU-Net models", extra="nnunet")
        paths = [Path(path) for path in settings["checkpoints"]]
        self._mirroring, folder = settings["mirroring"], paths[0].parents[1]
        self._checkpoints = [_read_checkpoint(path) for path in paths]
        self.sha256 = hashlib.sha256(b"".join(_digest(path) for path in paths)).hexdigest()
        try:
            with _quietly():
                self._parts = self._build(folder)
        except ImportError as error:
            raise BrainSegError(f"nnunetv2 is not installed properly: {error}.") from error
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise BrainSegError(
                f"The weights in {folder} do not fit its plans.json. A trainer with a network of "
                "its own is not supported."
            ) from error
        self.trained_stripped = any(self._parts[2].use_mask_for_norm)

    def _build(self, folder: Path) -> tuple[Any, ...]:
        from nnunetv2.utilities.get_network_from_plans import get_network_from_plans
        from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

        dataset, described = (
            json.loads((folder / name).read_bytes()) for name in ("dataset.json", "plans.json")
        )
        plans, first = PlansManager(described), self._checkpoints[0]
        configuration = plans.get_configuration(first["configuration"])
        _check_plans(plans, configuration, folder)
        arguments = dict(configuration.network_arch_init_kwargs)
        if any(name.endswith("running_mean") for name in first["weights"]):
            # nnUNetTrainerBN changes the norm as it builds the network, and not in the plans.
            arguments["norm_op"] = f"torch.nn.BatchNorm{arguments['conv_op'][-2:]}"
            arguments["norm_op_kwargs"] = {"eps": 1e-5, "affine": True}
        with torch.device("meta"):  # so that plans cannot ask for more than the weights hold
            network = get_network_from_plans(
                # Where nnU-Net looks for this network of older plans, it no longer is.
                configuration.network_arch_class_name.replace(".residual_unet.", ".unet."),
                arguments,
                configuration.network_arch_init_kwargs_req_import,
                len(dataset.get("channel_names") or dataset["modality"]),
                plans.get_label_manager(dataset).num_segmentation_heads,
                allow_init=False,
                deep_supervision=False,
            )
        weights = [checkpoint["weights"] for checkpoint in self._checkpoints]
        for fold in weights:
            network.load_state_dict({k: v.float().clone() for k, v in fold.items()}, assign=True)
        return (
            network,
            plans,
            configuration,
            weights,
            dataset,
            first["trainer"],
            first["mirror_axes"],
        )

    def labels_of(
        self, channels: NDArray[np.float32], spacing: list[float], device: torch.device
    ) -> NDArray[np.uint8]:
        """`channels` is (channel, z, y, x), and `spacing` is (z, y, x)."""
        with _quietly():
            from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

            predictor = nnUNetPredictor(
                use_mirroring=self._mirroring, device=device, allow_tqdm=False
            )
            predictor.manual_initialization(*self._parts)
            return predictor.predict_single_npy_array(channels, {"spacing": spacing})


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
