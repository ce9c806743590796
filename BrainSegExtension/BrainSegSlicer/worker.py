"""Slicer's side of the worker process: start it, give it a job, poll it, end it."""

import logging
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from subprocess import Popen
from typing import Any

import qt
import slicer

from brainseg.core.errors import BrainSegError, explain
from brainseg.core.progress import ProgressCallback
from brainseg.io.atomic import patiently
from BrainSegSlicer import messages
from BrainSegSlicer.dependencies import private_folder
from BrainSegSlicer.protocol import Answer, Failure, LogLine, Progress, Request
from BrainSegSlicer.resources import EXTENSION

_POLL_MS = 10
_log = logging.getLogger("brainseg")


class Job:
    """Work in progress. Once `done`, it has a `result` or an `error`, or was `cancelled`."""

    def __init__(self, folder: Path, finish: Callable[[Any], Any]) -> None:
        self.done = self.cancelled = False
        self.result: Any = None
        self.error: str | None = None
        self.details = ""
        self.on_progress: ProgressCallback = lambda _share, _doing: None
        self.on_done: Callable[[Job], None] = lambda _job: None
        self.folder, self.finish, self.events_seen = folder, finish, 0

    @staticmethod
    def finished(result: Any) -> "Job":
        """For work that had to be done in Slicer itself."""
        job = Job(Path(), lambda answer: answer)
        job.done, job.result = True, result
        return job

    def wait(self) -> Any:
        """For scripts: keep the window live until the job ends; return its result or raise."""
        while not self.done:
            slicer.app.processEvents()
            time.sleep(0.005)
        if self.error or self.cancelled:
            raise BrainSegError(self.error or "Cancelled.")
        return self.result


class Worker:
    """Runs one job at a time, and stays alive between jobs so that imports are paid once."""

    def __init__(self) -> None:
        self.job: Job | None = None
        self.kept_exam: str | None = None
        """The ID of the aligned exam that the process holds."""
        self._process: Popen[str] | None = None
        self._folder = Path()
        self._timer = qt.QTimer()
        self._timer.interval = _POLL_MS
        self._timer.connect("timeout()", self._poll)
        slicer.app.connect("aboutToQuit()", self.stop)
        slicer.mrmlScene.AddObserver(slicer.mrmlScene.StartCloseEvent, self._on_scene_closing)

    @property
    def pid(self) -> int | None:
        """Of the worker itself; the process that Slicer starts is only its launcher."""
        with suppress(OSError, ValueError):
            if self._process and self._process.poll() is None:
                return int((self._folder / messages.WORKER_PID).read_text())
        return None

    def start(self) -> None:
        if self._process and self._process.poll() is None:
            return
        self._end_process()
        python = shutil.which("PythonSlicer")
        if not python:
            raise BrainSegError(
                "Slicer's PythonSlicer program was not found, so the worker cannot start."
            )
        self._folder = Path(tempfile.mkdtemp(prefix="brainseg-"))
        arguments = [self._folder, os.getpid(), *filter(None, [private_folder()])]
        self._process = slicer.util.launchConsoleProcess(
            [python, "-m", "BrainSegSlicer.worker_start", *map(str, arguments)],
            useStartupEnvironment=False,
            cwd=str(EXTENSION),
        )

    def submit(self, request: Request[Answer], finish: Callable[[Answer], Any]) -> Job:
        """`finish` turns the worker's answer into the job's result, on Slicer's thread."""
        if self.job:
            raise BrainSegError("BrainSeg is still busy. Wait, or cancel the running job.")
        self.start()
        job = Job(Path(tempfile.mkdtemp(dir=self._folder)), finish)
        messages.write_request(job.folder, request)
        self.job = job
        self._timer.start()
        return job

    def cancel(self) -> None:
        if self.job:
            self.stop()

    def stop(self) -> None:
        self._end_process()
        if self.job:
            self.job.cancelled = True
            self._conclude(self.job)

    def _on_scene_closing(self, *_: Any) -> None:
        self.cancel()

    def _end_process(self) -> None:
        self.kept_exam = None
        if not self._process:
            return
        if pid := self.pid:
            with suppress(OSError):
                os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        self._process.kill()
        self._process.wait()
        if self._process.stdout:
            self._process.stdout.close()
        self._process = None
        # A worker that was still starting finds its folder gone, and ends.
        with suppress(OSError):
            patiently(lambda: shutil.rmtree(self._folder))
        shutil.rmtree(self._folder, ignore_errors=True)

    def _poll(self) -> None:
        job = self.job
        if not (job and self._process):
            return
        exit_code = self._process.poll()
        try:
            for event in messages.read_events(job.folder, job.events_seen):
                job.events_seen += 1
                if isinstance(event, Progress):
                    job.on_progress(event.share, event.doing)
                elif isinstance(event, LogLine):
                    _log.log(event.level, "BrainSeg: %s", event.text)
                elif isinstance(event, Failure):
                    job.error, job.details = event.message, event.details
                    break
                else:
                    self._timer.stop()  # `finish` may process events
                    job.result = job.finish(event)
                    break
            else:
                if exit_code is None:
                    return
                job.error, job.details = self._describe_crash(exit_code)
        except Exception as error:
            job.error = explain(error)
        self._conclude(job)

    def _describe_crash(self, exit_code: int) -> tuple[str, str]:
        log = self._folder / messages.WORKER_LOG
        pipe = self._process and self._process.stdout  # holds what went wrong before the log began
        output = log.read_text(errors="replace") if log.exists() else pipe.read() if pipe else ""
        errors = [line for line in output.splitlines() if "error" in line.lower()]
        cause = errors[-1].strip() if errors else "It may have run out of memory."
        return f"The worker process ended unexpectedly (exit code {exit_code}). {cause}", output

    def _conclude(self, job: Job) -> None:
        if job.done:
            return
        self._timer.stop()
        shutil.rmtree(job.folder, ignore_errors=True)
        self.job, job.done = None, True
        job.on_done(job)


shared_worker = cache(Worker)

Start = Callable[[Callable[[], Job], Callable[[Any], str]], None]
"""How a part of the panel starts a job, and says what to show when it has succeeded."""
