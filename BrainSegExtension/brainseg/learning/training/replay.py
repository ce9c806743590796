"""Feeds a GPU from simulations on the CPU's cores.

A GPU learns from an example much sooner than a core simulates one, so it keeps the latest examples
and draws each several times. Which ones it draws depends on timing, so no two runs are the same.
"""

import itertools
import secrets
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from brainseg.learning.simulation.pack import Pack
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.training.fit import Batches, as_batch, draw_batch
from brainseg.learning.training.recipes.recipe import Example, Recipe, unvaried

_EXAMPLES_A_PARCEL = 4
_MOST_PARCELS = 1000  # about 17 GB of the glioma model's
Parcel = tuple[Tensor, Tensor]


@dataclass
class _Parcels(Dataset[Parcel]):
    recipe: Recipe[Pack]
    pack: Pack
    seed: int

    def __getitem__(self, index: int) -> Parcel:
        random = RandomSource((5, self.seed, index), self.pack.device)
        inputs, targets = draw_batch(self.recipe, self.pack, random)
        return inputs.half(), targets.half()


def _one_of(parcel: Parcel, random: RandomSource) -> Example:
    index = random.count(_EXAMPLES_A_PARCEL - 1)
    return parcel[0][index], parcel[1][index]


@contextmanager
def replayed(
    recipe: Recipe[Pack], pack: Pack, simulators: int, device: torch.device
) -> Iterator[Batches]:
    """Batches on `device`, from a pack on the CPU."""
    seed = secrets.randbits(62)  # so that a resumed run does not see the same examples again
    parcels = _Parcels(replace(recipe, batch_size=_EXAMPLES_A_PARCEL, varied=unvaried), pack, seed)
    arriving = iter(
        DataLoader(parcels, None, sampler=itertools.count(), num_workers=simulators, in_order=False)
    )
    kept: deque[Parcel] = deque(maxlen=_MOST_PARCELS)
    in_use: list[Parcel] = []
    done, backend = threading.Event(), torch.get_device_module(device)

    def keep_next() -> None:
        inputs, targets = next(arriving)
        kept.append((inputs.to(device), targets.to(device)))

    def keep_all() -> None:
        with backend.stream(backend.Stream()):  # or each copy would wait for a step to end
            while not done.is_set():
                keep_next()

    def batch(random: RandomSource) -> Parcel:
        if keeping.done():
            keeping.result()
        # A parcel that was dropped could be overwritten while the GPU still reads it.
        in_use[:] = kept
        shape = random.pick(in_use)[0].shape
        alike = [parcel for parcel in in_use if parcel[0].shape == shape]
        drawn = (_one_of(random.pick(alike), random) for _ in range(recipe.batch_size))
        inputs, targets = as_batch(recipe, drawn, random)
        return inputs.float(), targets.float()

    for _ in range(recipe.batch_size):
        keep_next()
    with ThreadPoolExecutor(1) as thread:
        keeping = thread.submit(keep_all)
        try:
            yield batch
        finally:
            done.set()
