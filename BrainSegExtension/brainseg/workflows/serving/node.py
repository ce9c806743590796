"""Run the node: receive, contour each exam once it is quiet, forward, and clear old images away."""

import logging
import sqlite3
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from brainseg.core.destinations import Destination
from brainseg.core.errors import BrainSegError, explain
from brainseg.core.node_settings import NodeSettings, Route
from brainseg.core.settings import load_site
from brainseg.tasks.model_choice import model_folder, model_for
from brainseg.tasks.registry import get_task
from brainseg.workflows.segmenting import segment
from brainseg.workflows.sending import send
from brainseg.workflows.serving.drafting import Drafting
from brainseg.workflows.serving.queue import Queue, QueuedDraft, QueuedExam
from brainseg.workflows.serving.receiving import listening

_log = logging.getLogger(__name__)
_POLL_S, _CLEAR_EVERY_S, _WAIT_FOR_ROOM_S = 0.2, 5, 10
_FIRST_RETRY_S, _LONGEST_RETRY_S = 2, 600


def serve(
    settings: NodeSettings,
    stop: threading.Event | None = None,
    report: Callable[[str], None] = lambda _: None,
) -> None:
    """Run a DICOM node until `stop` is set, or the process is ended.

    Args:
        settings: Its routes, folder and limits, as under [serve] in the site settings.
        stop: Ends it after the exam in hand.
        report: Is told when it is listening.

    Raises:
        BrainSegError: If a route, the folder or the port cannot be used.

    Example:
        >>> routes = {"BRAINSEG": brainseg.Route("vs")}
        >>> brainseg.serve(brainseg.NodeSettings(out="node/", routes=routes))
    """
    if not (settings.routes and settings.out):
        raise BrainSegError(
            "A node needs a task and a folder: give --task and --out, or set routes."
        )
    stop, site = stop or threading.Event(), load_site()
    warnings.filterwarnings("ignore", module="pydicom")  # they quote values, which may be names
    destinations = {title: site.destination(r.to) for title, r in settings.routes.items() if r.to}
    for route in settings.routes.values():
        _check(route)
    with (
        closing(Queue(Path(settings.out).resolve())) as queue,
        queue.held(),
        listening(settings, queue),
    ):
        report(f"Listening on {settings.address}:{settings.port} as {', '.join(settings.routes)}.")
        senders = [
            threading.Thread(target=_forward, args=(queue, title, to, stop), daemon=True)
            for title, to in destinations.items()
        ]
        for thread in senders:
            thread.start()
        try:
            _warm_up(settings)
            _contour(queue, settings, stop)
        finally:
            stop.set()
            for thread in senders:
                thread.join(5)


def _check(route: Route) -> None:
    task = get_task(route.task)
    task.checked_extras(route.extras)
    task.was_operated(route.operated)
    model_for(task, model_folder(task, route.model))


def _warm_up(settings: NodeSettings) -> None:
    """The first run of the networks is slow, and no patient should wait for it."""
    for task in map(get_task, {route.task for route in settings.routes.values()}):
        if task.sample_sequences:
            inputs = {name: task.sample(name) for name in (task.references[0], *task.required)}
            segment(task.key, inputs, device=settings.device)


def _contour(queue: Queue, settings: NodeSettings, stop: threading.Event) -> None:
    cleared_at = 0.0
    while not stop.is_set():
        try:
            if time.monotonic() > cleared_at + _CLEAR_EVERY_S:
                queue.delete_images(24 * 3600 * settings.keep_images_days)
                cleared_at = time.monotonic()
            ready = queue.ready(settings.quiet_seconds)
            if ready and not _handle(queue, ready[0], settings):
                stop.wait(_WAIT_FOR_ROOM_S)
        except (OSError, sqlite3.Error):
            _log.error("The queue cannot be written. The disk may be full")
            stop.wait(_WAIT_FOR_ROOM_S)
        else:
            stop.wait(0 if ready else _POLL_S)


def _handle(queue: Queue, exam: QueuedExam, settings: NodeSettings) -> bool:
    """False if its result could not be written."""
    queue.start(exam)
    try:
        draft = Drafting(queue, exam, settings.routes.get(exam.route), settings.device).run()
    except BrainSegError as error:
        _log.error("Exam %s: its result cannot be written, and it will be tried again", exam.id[:8])
        queue.postpone(exam, str(error))
        return False
    queue.conclude(exam, draft)
    _log.info("Exam %s: %s", exam.id[:8], draft.outcome if draft else "unchanged by its new images")
    return True


def _forward(queue: Queue, route: str, to: Destination, stop: threading.Event) -> None:
    """Each destination has a thread, so that a dead one holds up nothing else."""
    while not stop.wait(_POLL_S):
        try:
            for draft in queue.due_to_send(route)[:1]:
                _send(queue, draft, to)
        except sqlite3.Error:
            stop.wait(_WAIT_FOR_ROOM_S)


def _send(queue: Queue, draft: QueuedDraft, to: Destination) -> None:
    images = [queue.out / name for name in draft.images.splitlines()]
    try:
        send([queue.out / draft.folder, *images], to)
    except Exception as error:  # whatever it is, the draft must be tried again
        wait_s = min(_FIRST_RETRY_S * 2 ** min(draft.tries, 20), _LONGEST_RETRY_S)
        _log.warning("Exam %s: not sent to %s; next try in %d s", draft.exam[:8], to, wait_s)
        queue.mark_unsent(draft, explain(error), wait_s)
    else:
        _log.info("Exam %s: sent to %s", draft.exam[:8], to)
        queue.mark_sent(draft)
