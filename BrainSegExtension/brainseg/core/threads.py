"""Most steps of a run fill only one core, so independent ones are done two at a time."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def for_each(items: Iterable[Item], work: Callable[[Item], Outcome]) -> dict[Item, Outcome]:
    """The outcome for each item, in their order. If any fails, the first one's error is raised."""
    items = list(items)
    with ThreadPoolExecutor(2) as pool:
        return dict(zip(items, pool.map(work, items), strict=True))
