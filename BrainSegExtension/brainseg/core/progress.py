"""Progress reports and step timings."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

ProgressCallback = Callable[[float, str], None]
"""Gets the share done, from 0 to 1, and what happens now. Raising from it cancels the run."""


_log = logging.getLogger(__name__)


class Steps:
    def __init__(self, callback: ProgressCallback | None) -> None:
        self.report: ProgressCallback = callback or (lambda _share, _doing: None)
        self.seconds: dict[str, float] = {}

    @contextmanager
    def step(self, name: str, share_done: float, doing: str) -> Iterator[None]:
        self.report(share_done, doing)
        start = time.perf_counter()
        yield
        self.seconds[name] = time.perf_counter() - start
        _log.info("%s took %.2f s", doing, self.seconds[name])
