"""The optimisers by name. `muon` is AdamW with Muon for the inner kernels, and needs torch 2.9."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

_BY_NAME: dict[str, Callable[[list[nn.Parameter]], torch.optim.Optimizer]] = {
    "adamw": partial(torch.optim.AdamW, betas=(0.9, 0.98), weight_decay=0.02),
    "adam": torch.optim.Adam,
    "adam-l2": partial(
        torch.optim.Adam, weight_decay=2e-7
    ),  # the gradient of 1e-7 times the squares
    "rmsprop": partial(torch.optim.RMSprop, alpha=0.9, eps=1e-4, momentum=0.6),
}


class Optimiser:
    def __init__(self, network: nn.Module, kind: str) -> None:
        self._network, self._clips, orthogonal = network, kind in ("adamw", "muon"), kind == "muon"
        named = dict(network.named_parameters())
        self._kernels = [
            weights
            for name, weights in named.items()
            if orthogonal and weights.ndim == 5 and not name.startswith(("stem", "head"))
        ]
        others = [
            weights for weights in named.values() if all(weights is not k for k in self._kernels)
        ]
        self._parts: dict[str, torch.optim.Optimizer] = {
            "adam": _BY_NAME["adamw" if orthogonal else kind](others)
        }
        # Muon takes matrices; these share their memory with the channels-last kernels.
        self._matrices = [
            kernel.detach().movedim(1, -1).view(len(kernel), -1) for kernel in self._kernels
        ]
        if orthogonal:
            self._parts["muon"] = torch.optim.Muon(
                self._matrices, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"
            )

    def descend(self, loss: Tensor, learning_rate: float) -> None:
        self._network.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        if self._clips:
            nn.utils.clip_grad_norm_(self._network.parameters(), 1.0)
        for kernel, matrix in zip(self._kernels, self._matrices, strict=True):
            assert kernel.grad is not None
            matrix.grad = kernel.grad.movedim(1, -1).reshape(matrix.shape)
        for part in self._parts.values():
            part.param_groups[0]["lr"] = learning_rate
            part.step()

    def state(self) -> dict[str, dict[str, Tensor]]:
        return {
            f"{name}-{index}": tensors
            for name, part in self._parts.items()
            for index, tensors in part.state_dict()["state"].items()
        }

    def restore(self, state: dict[str, dict[str, Tensor]]) -> None:
        for name, part in self._parts.items():
            own = {
                int(key.split("-")[1]): value
                for key, value in state.items()
                if key.startswith(name)
            }
            part.load_state_dict(part.state_dict() | {"state": own})
