"""A zip of an export is unpacked into a private folder, which lasts as long as the command does."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

from brainseg.core import limits
from brainseg.core.errors import BrainSegError
from brainseg.io.scratch import scratch_folder

_open: ContextVar[tuple[ExitStack, dict[Path, Path]] | None] = ContextVar("archives", default=None)


@contextmanager
def opening_archives() -> Iterator[None]:
    """Within it, `unpacked` works. It also decorates a function."""
    if _open.get():
        yield
        return
    with ExitStack() as folders:
        folders.callback(_open.reset, _open.set((folders, {})))
        yield


def unpacked(path: Path) -> Path:
    """The folder that holds a zip's files. Any other path is returned as it is."""
    if not (path.suffix.lower() == ".zip" and path.is_file()):
        return path
    if not (scope := _open.get()):
        raise BrainSegError(f"{path} is a zip archive. Unpack it first.")
    folders, known = scope
    if path not in known:
        folder = folders.enter_context(scratch_folder()) / "archive"
        try:
            with zipfile.ZipFile(path) as archive:
                _check_limits(archive.infolist(), path)
                folder.mkdir()
                archive.extractall(folder)  # which keeps every name inside the folder
        except (zipfile.BadZipFile, RuntimeError, zlib.error, EOFError) as error:
            raise BrainSegError(
                f"Cannot unpack {path}: it is damaged, encrypted or unusually compressed."
            ) from error
        known[path] = folder
    return known[path]


def _check_limits(members: list[zipfile.ZipInfo], path: Path) -> None:
    size = sum(member.file_size for member in members)
    if len(members) > limits.MAX_FILES or size > limits.MAX_ARCHIVE_BYTES:
        raise BrainSegError(
            f"{path} is past the limit of {limits.MAX_FILES:,} files or "
            f"{limits.MAX_ARCHIVE_BYTES / 1e9:g} GB unpacked. Unpack one exam from it."
        )
