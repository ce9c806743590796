"""The worker process, which takes each job from its folder and answers there."""

import faulthandler
import gc
import importlib
import logging
import os
import shutil
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from brainseg.core.errors import BrainSegError
from brainseg.core.native_output import log_native_output
from brainseg.core.progress import ProgressCallback
from BrainSegSlicer import messages
from BrainSegSlicer.protocol import Failure, LogLine, Progress, for_the_user

_IDLE_LIMIT_S = 1800


def main(folder: Path, slicer_pid: int) -> None:
    (folder / messages.WORKER_PID).write_text(str(os.getpid()))
    # Nobody reads the pipe that Slicer gave us, and a full pipe would block.
    log = os.open(folder / messages.WORKER_LOG, os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    faulthandler.enable()
    threading.Thread(target=_end_with_slicer, args=(folder, slicer_pid), daemon=True).start()

    tempfile.tempdir = str(folder)  # so that a killed job leaves no images behind
    gc.disable()
    from BrainSegSlicer.worker_jobs import answer_to

    gc.freeze()
    gc.enable()
    idle_since = time.monotonic()
    while time.monotonic() - idle_since < _IDLE_LIMIT_S:
        for path in sorted(folder.glob(f"*/{messages.REQUEST}")):
            _run(path, answer_to)
            idle_since = time.monotonic()
        time.sleep(0.01)
    _leave(folder)


class _EventLog(logging.Handler):
    """Passes the core's log on to Slicer's."""

    def __init__(self, job: Path) -> None:
        super().__init__()
        self._job = job

    def emit(self, record: logging.LogRecord) -> None:
        messages.append_event(self._job, LogLine(record.levelno, record.getMessage()))


def _run(request: Path, answer_to: Callable[[object, ProgressCallback], object]) -> None:
    job, log = request.parent, logging.getLogger("brainseg")
    log.handlers = [_EventLog(job)]
    log.setLevel(logging.INFO)
    printed = job.parent / messages.WORKER_LOG
    printed_before = printed.stat().st_size

    def progress(share: float, doing: str) -> None:
        messages.append_event(job, Progress(share, doing))

    try:
        text = request.read_text()
        request.unlink()
        importlib.invalidate_caches()  # Slicer may have just installed a package
        answer = answer_to(messages.decode(text, job), progress)
    except Exception as error:
        details = "" if isinstance(error, BrainSegError) else traceback.format_exc()
        answer = Failure(for_the_user(error), details)
    log_native_output(printed.read_bytes()[printed_before:])
    messages.append_event(job, answer)


def _end_with_slicer(folder: Path, slicer_pid: int) -> None:
    """Slicer removes the pid file to stop us. If it crashes, no images may stay behind."""
    while (folder / messages.WORKER_PID).exists() and _is_running(slicer_pid):
        time.sleep(0.2)
    _leave(folder)


def _is_running(pid: int) -> bool:
    if sys.platform == "win32":  # where signal 0 is not harmless; the idle limit ends the worker
        return True
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _leave(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)
