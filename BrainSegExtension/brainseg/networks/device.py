"""One code path for the CPU, CUDA and Apple MPS."""

import logging
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor, nn

from brainseg.core.errors import BrainSegError
from brainseg.networks.unet import UNet

T = TypeVar("T")
_log = logging.getLogger(__name__)


def choose_device(name: str) -> torch.device:
    available = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if name == "auto":
        # PyTorch has reports of silently wrong 3D convolutions on MPS, so that must be asked for.
        return torch.device("cuda" if available["cuda"] and _agrees_with_cpu("cuda") else "cpu")
    if not available.get(name):
        raise BrainSegError(f"This computer has no '{name}' device. Choose auto or cpu.")
    if name != "cpu" and not _agrees_with_cpu(name):
        raise BrainSegError(
            f"The '{name}' device gives other results than the CPU on a test. Choose auto or cpu."
        )
    return torch.device(name)


@cache
def _agrees_with_cpu(name: str) -> bool:
    """On a small network of the bundled models' kind and memory layout.

    A device that raises an error instead is left to the runner, which then goes on with the CPU.
    """
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        network = UNet(3, 2, (16, 32, 48)).to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
        inputs = torch.randn(1, 3, 24, 32, 40)
        expected = network.eval()(inputs)
        try:
            with mixed_precision(device := torch.device(name)):
                found = network.to(device)(inputs.to(device)).float().cpu()
        except (RuntimeError, AssertionError):
            return True
    agrees = bool((found - expected).abs().max() < 0.15 * expected.std((2, 3, 4)).min() + 0.004)
    if not agrees:
        _log.warning("The %s device differs from the CPU on a test, and is not used", name)
    return agrees


def mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """bfloat16 where the hardware has it. Emulated, it is several times slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_available() and torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    wanted = native and not os.environ.get("BRAINSEG_FLOAT32")
    return torch.autocast(device.type, torch.bfloat16) if wanted else nullcontext()


class Runner:
    """Runs networks on the chosen device, and on the CPU from the moment that device fails."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.fallback_reason: str | None = None

    def __call__(self, network: nn.Module, inputs: Tensor) -> Tensor:
        """(channel, z, y, x) in and out, both on the CPU."""

        def forward(device: torch.device) -> Tensor:
            with torch.no_grad(), mixed_precision(device):
                output: Tensor = network.to(device)(inputs[None].to(device))
                return output[0].float().cpu()

        return self.with_fallback(forward)

    def with_fallback(self, work: Callable[[torch.device], T]) -> T:
        try:
            return work(self.device)
        except RuntimeError as error:  # out of memory, or an operator that MPS lacks
            if self.device.type == "cpu":
                raise
            self.fallback_reason = f"{self.device.type}: {str(error).partition('. ')[0]}"
            _log.warning("Going on with the CPU after an error on %s", self.fallback_reason)
            self.device = torch.device("cpu")
            return work(self.device)
