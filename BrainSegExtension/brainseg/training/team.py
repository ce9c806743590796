"""The processes that torchrun starts for one run. Alone, a process is a team of one."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import distributed, nn


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader writes and reports."""
        return self.rank == 0

    def sharing(self, network: nn.Module) -> nn.Module:
        """The network, with its gradients averaged over the team."""
        if self.size == 1:
            return network
        devices = [self.device] if self.device.type == "cuda" else None
        return nn.parallel.DistributedDataParallel(network, devices)

    def anyone(self, says: bool) -> bool:
        """Also waits for all of the team."""
        if self.size == 1:
            return says
        vote = torch.tensor(float(says), device=self.device)
        distributed.all_reduce(vote)
        return bool(vote)


@contextmanager
def joined_team(device: torch.device) -> Iterator[Team]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Team(device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    # The others wait while the leader evaluates a fold.
    backend, patience = "nccl" if device.type == "cuda" else "gloo", timedelta(hours=24)
    distributed.init_process_group(backend, timeout=patience)
    try:
        yield Team(device, distributed.get_rank(), distributed.get_world_size())
        distributed.barrier()  # or the first to leave can abort another's last exchange
    finally:
        gc.collect()  # a shared network that outlived the group could abort the exit
        distributed.destroy_process_group()
