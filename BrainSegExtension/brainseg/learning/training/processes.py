"""The processes that torchrun starts for one run. Without torchrun, there is one."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import distributed, nn


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader writes and reports."""
        return self.rank == 0

    def sharing(self, network: nn.Module) -> nn.Module:
        """The network, with its gradients averaged over all processes."""
        if self.size == 1:
            return network
        devices = [self.device] if self.device.type == "cuda" else None
        return nn.parallel.DistributedDataParallel(network, devices)

    def is_true_in_any(self, condition: bool) -> bool:
        """Waits for every process, and tells each whether the condition held in any of them."""
        if self.size == 1:
            return condition
        vote = torch.tensor(float(condition), device=self.device)
        distributed.all_reduce(vote)
        return bool(vote)

    def wait_for_all(self) -> None:
        self.is_true_in_any(False)


@contextmanager
def joined_processes(device: torch.device) -> Iterator[ProcessGroup]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ProcessGroup(device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    # The others wait while the leader evaluates a fold.
    backend, patience = "nccl" if device.type == "cuda" else "gloo", timedelta(hours=24)
    distributed.init_process_group(backend, timeout=patience)
    try:
        yield ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
        distributed.barrier()  # or the first to leave can abort another's last exchange
    finally:
        gc.collect()  # a shared network that outlived the group could abort the exit
        distributed.destroy_process_group()
