"""A file is replaced whole or not at all."""

import glob
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for left in path.parent.glob(f".{'[0-9a-f]' * 8}-{glob.escape(path.name)}"):
        with suppress(OSError):  # what a killed run left; a younger one may still be in use
            if left.is_file() and time.time() - left.stat().st_mtime > 600:
                left.unlink()
    temporary = path.with_name(f".{secrets.token_hex(4)}-{path.name}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary)
        temporary.unlink(missing_ok=True)


def unused_path(folder: Path, stem: str, suffix: str = "") -> Path:
    """The first of `stem-0001`, `stem-0002`, ... that does not exist."""
    return next(path for n in count(1) if not (path := folder / f"{stem}-{n:04}{suffix}").exists())
