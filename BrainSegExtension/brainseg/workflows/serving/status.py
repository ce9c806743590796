"""What has become of each exam in a node's queue."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from brainseg.core.errors import BrainSegError
from brainseg.core.sources import StrPath
from brainseg.workflows.serving.queue import QUEUE_FOLDER, Queue, QueuedDraft, QueuedExam


@dataclass(frozen=True)
class QueueEntry:
    """One result, or an exam that is waiting for one. `message` holds its findings or errors."""

    exam: str
    received: str
    route: str
    state: str
    message: str = ""
    folder: Path | None = None
    patient: str = ""


def queue_entries(out: StrPath, name_patient: bool = False) -> list[QueueEntry]:
    """List a node's exams, from the oldest on. The node may be running.

    Args:
        out: The node's folder.
        name_patient: Adds each patient's name and ID, which are read from the DICOM files.

    Raises:
        BrainSegError: If no node has served that folder.

    Example:
        >>> [entry.state for entry in brainseg.queue_entries("node/")]
    """
    if not Path(out, QUEUE_FOLDER).is_dir():
        raise BrainSegError(f"No node has served {out}.")
    with closing(Queue(Path(out))) as queue:
        return [each for exam in queue.exams() for each in _entries(queue, exam, name_patient)]


def _entries(queue: Queue, exam: QueuedExam, name_patient: bool) -> Iterator[QueueEntry]:
    drafts = queue.drafts_of(exam)
    folders = [*(queue.out / draft.folder for draft in drafts), queue.images_of(exam.id)]
    about = exam.id[:8], time.strftime("%Y-%m-%d %H:%M", time.localtime(exam.first_at)), exam.route
    patient = _patient_in(folders) if name_patient else ""
    for draft, folder in zip(drafts, folders, strict=False):
        message = f"{draft.message} {draft.failure}".strip()
        yield QueueEntry(*about, _state_of(draft), message, folder, patient)
    if exam.has_mr and exam.arrivals > exam.handled:
        state = "contouring" if exam.starts else "receiving" if exam.unfinished else "waiting"
        yield QueueEntry(*about, state, exam.delay, patient=patient)
    elif not drafts:
        state = "CT, kept for an MR of its patient" if exam.has_ct else "no MR to contour"
        yield QueueEntry(*about, state, patient=patient)


def _state_of(draft: QueuedDraft) -> str:
    if draft.unsent:
        return f"{draft.outcome}, not sent yet" + (
            f" (tries: {draft.tries})" if draft.tries else ""
        )
    return f"{draft.outcome}, sent" if draft.tries else draft.outcome


def _patient_in(folders: list[Path]) -> str:
    from brainseg.io.dicom.series import read_dataset

    for file in (file for folder in folders for file in folder.glob("[!.]*.dcm")):
        with suppress(Exception):  # it may have been deleted meanwhile
            header = read_dataset(file, stop_before_pixels=True)
            return f"{header.get('PatientName', '')} ({header.get('PatientID', '')})"
    return "not known"
