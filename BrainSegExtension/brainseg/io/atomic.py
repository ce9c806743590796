"""A file is replaced whole or not at all."""

import glob
import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path


@contextmanager
def replacing(path: Path, durably: bool = False) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once the block has succeeded.

    With `durably`, it then also survives a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_leftovers(path)
    temporary = path.with_name(f".{secrets.token_hex(4)}-{path.name}")
    try:
        yield temporary
        if durably:
            _flush(temporary)
        patiently(lambda: temporary.replace(path))
        for folder in path.parents[:2] if durably else ():
            _flush(folder)
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary)
        temporary.unlink(missing_ok=True)


def _remove_leftovers(path: Path) -> None:
    """What a killed run left, also under an earlier number. A young one may still be in use."""
    name = re.sub(r"-\d{4}$", "-" + "[0-9]" * 4, glob.escape(path.name))
    for left in path.parent.glob(f".{'[0-9a-f]' * 8}-{name}"):
        with suppress(OSError):
            if time.time() - left.stat().st_mtime > 600:
                shutil.rmtree(left) if left.is_dir() else left.unlink()


def patiently(change: Callable[[], object]) -> None:
    """On Windows, a virus scanner or a process that is ending holds a file for a moment."""
    for _ in range(10 if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            change()
            return
        time.sleep(0.1)
    change()


def flush_to_disk(folder: Path) -> None:
    for path in (*folder.rglob("*"), folder, folder.parent):
        _flush(path)


def _flush(path: Path) -> None:
    if path.is_dir() and sys.platform == "win32":  # which has no call for a folder
        return
    handle = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(handle)
        if sys.platform == "darwin":  # where fsync leaves the data in the drive's cache
            import fcntl

            with suppress(OSError):  # a network disk has no such call
                fcntl.fcntl(handle, fcntl.F_FULLFSYNC)
    finally:
        os.close(handle)


def unused_path(folder: Path, stem: str, suffix: str = "") -> Path:
    """The first of `stem-0001`, `stem-0002`, ... that does not exist."""
    return next(path for n in count(1) if not (path := folder / f"{stem}-{n:04}{suffix}").exists())
