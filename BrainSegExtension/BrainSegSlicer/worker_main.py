"""The worker process: `python -m BrainSegSlicer.worker_main FOLDER SLICER_PID`."""

import faulthandler
import gc
import importlib
import os
import shutil
import sys
import tempfile
import threading
import time
import traceback
from functools import partial
from pathlib import Path

from brainseg.errors import BrainSegError, explain
from BrainSegSlicer import messages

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
    from BrainSegSlicer.worker_jobs import JOBS

    gc.freeze()
    gc.enable()
    idle_since = time.monotonic()
    while time.monotonic() - idle_since < _IDLE_LIMIT_S:
        for path in sorted(folder.glob(f"*/{messages.REQUEST}")):
            job = path.parent
            answer: messages.Message
            try:
                text = path.read_text()
                path.unlink()
                importlib.invalidate_caches()  # Slicer may have just installed a package
                request = messages.decode(text, job)
                answer = {"result": JOBS[request.pop("job")](partial(_report, job), **request)}
            except Exception as error:
                answer = {"error": explain(error)}
                if not isinstance(error, BrainSegError):
                    answer["details"] = traceback.format_exc()
            messages.append_event(job, answer)
            request = answer = {}
            idle_since = time.monotonic()
        time.sleep(0.02)
    _leave(folder)


def _report(job: Path, share: float, doing: str) -> None:
    messages.append_event(job, {"share": share, "doing": doing})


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


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
