"""A file is replaced whole or not at all."""

import glob
import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path


@contextmanager
def replacing(path: Path, durably: bool = False) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once the block has succeeded.

    With `durably`, it then also survives a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    for left in path.parent.glob(f".{'[0-9a-f]' * 8}-{glob.escape(path.name)}"):
        with suppress(OSError):  # what a killed run left; a younger one may still be in use
            if left.is_file() and time.time() - left.stat().st_mtime > 600:
                left.unlink()
    temporary = path.with_name(f".{secrets.token_hex(4)}-{path.name}")
    try:
        yield temporary
        if durably:
            _flush(temporary)
        temporary.replace(path)
        for folder in path.parents[:2] if durably else ():
            _flush(folder)
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary)
        temporary.unlink(missing_ok=True)


def flush_to_disk(folder: Path) -> None:
    for path in (*folder.rglob("*"), folder, folder.parent):
        _flush(path)


def _flush(path: Path) -> None:
    if path.is_dir() and sys.platform == "win32":  # which has no call for a folder
        return
    handle = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def unused_path(folder: Path, stem: str, suffix: str = "") -> Path:
    """The first of `stem-0001`, `stem-0002`, ... that does not exist."""
    return next(path for n in count(1) if not (path := folder / f"{stem}-{n:04}{suffix}").exists())
