"""Folders for unfinished work. They hold patient data, so none may outlive its run.

A signal to stop unwinds the run, which removes them. The next run removes what a hard kill left.
"""

import os
import secrets
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_TEMPORARY = "brainseg-scratch-"
_ABANDONED_AFTER_S = 24 * 3600  # where the file system has no locks to tell


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private folder among the system's temporary files."""
    with held_folder(Path(tempfile.gettempdir()), _TEMPORARY, 0o700) as folder:
        yield folder


@contextmanager
def held_folder(home: Path, prefix: str, mode: int = 0o777) -> Iterator[Path]:
    """A new folder, which is locked so that another run can tell that this one is alive."""
    remove_abandoned(home, prefix)
    with ExitStack() as stack:
        stack.enter_context(stopping_cleanly())
        while True:
            folder = home / f"{prefix}{secrets.token_hex(4)}"
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            folder.mkdir(mode)
            # Another run may have taken it for abandoned in the instant before it was locked.
            if stack.enter_context(_locked(folder)) is not False and folder.exists():
                break
        yield folder


def remove_abandoned(home: Path, prefix: str) -> None:
    for folder in home.glob(f"{prefix}*"):
        with suppress(OSError), _locked(folder) as is_free:
            is_old = time.time() - folder.stat().st_mtime > _ABANDONED_AFTER_S
            if is_free or (is_free is None and is_old):
                shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(folder: Path) -> Iterator[bool | None]:
    """Whether the lock was won. It is None where there are no locks."""
    won: bool | None = None
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            try:
                stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                won = True
            except BlockingIOError:
                won = False
            except OSError:
                pass
        yield won


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """By default these signals end Python at once. A program's own handler is left in place."""

    def stop(number: int, _frame: object) -> None:
        raise SystemExit(128 + number)

    taken = [
        number
        for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM))
        if threading.current_thread() is threading.main_thread()
        and signal.getsignal(number) is signal.SIG_DFL
    ]
    for number in taken:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
