"""One received exam becomes a result folder: a draft, or a notice that says why there is none."""

import errno
import hashlib
import re
import shutil
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from brainseg.core.errors import BrainSegError, explain
from brainseg.core.findings import Finding
from brainseg.core.limits import MIN_SLICES
from brainseg.core.node_settings import Route
from brainseg.io.dicom.folder import files_under, find_series
from brainseg.io.dicom.hints import is_own_reformat
from brainseg.io.dicom.notice import write_notice
from brainseg.io.dicom.series import DicomSeries, read_dataset
from brainseg.io.output_folder import replacing_folder
from brainseg.io.scan import Scan, Source
from brainseg.tasks.model_choice import card_for, model_folder
from brainseg.tasks.registry import get_task
from brainseg.tasks.result import Result
from brainseg.workflows.cases.case import Picks
from brainseg.workflows.cases.find import series_inputs
from brainseg.workflows.exam_series import mr_volumes
from brainseg.workflows.pipeline import Request
from brainseg.workflows.segmenting import segment_request
from brainseg.workflows.serving.queue import (
    FREE_BYTES_KEPT,
    Outcome,
    Queue,
    QueuedDraft,
    QueuedExam,
)

# An exam that has brought the node down this often is refused, so that the others get their turn.
_MOST_STARTS = 5
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


class NoRoomError(BrainSegError):
    """The exam is not at fault, and must be tried again."""


class Drafting:
    def __init__(self, queue: Queue, exam: QueuedExam, route: Route | None, device: str) -> None:
        self._queue, self._exam, self._route, self._device = queue, exam, route, device
        self._earlier = queue.drafts_of(exam)
        # The name is the same after a restart, so an interrupted run replaces its own result.
        received = time.strftime("%Y%m%d-%H%M%S", time.gmtime(exam.first_at))
        again = f"-{len(self._earlier) + 1}" if self._earlier else ""
        self._out = queue.out / f"{received}-{exam.id[:8]}{again}"

    def run(self) -> QueuedDraft | None:
        """None if the images that came since an earlier result would change nothing."""
        try:
            return self._draft()
        except Exception as error:  # whatever it is, people must hear of it
            is_full = shutil.disk_usage(self._queue.out).free < FREE_BYTES_KEPT / 10
            causes = (getattr(each, "errno", None) for each in (error, error.__cause__))
            if is_full or any(cause in _NO_ROOM for cause in causes):
                raise NoRoomError("There is no room on the disk for its result.") from error
            reason = self._in_words(error)
        if self._earlier and self._earlier[-1].made_from == reason:
            return None
        return self._notice("refused", "BrainSeg: exam refused", reason, reason)

    def _in_words(self, error: Exception) -> str:
        """Without the queue's own paths, and options that only the command has."""
        images = re.escape(str(self._queue.images_of("")))
        text = re.sub(rf"{images}\S*\w", "that was received", explain(error))
        return re.sub(r"Choose one with --series [^:]*:", "It has:", text)

    def _files_of(self, exam: QueuedExam) -> list[Path]:
        return [f for f in files_under(self._queue.images_of(exam.id)) if f.name[0] != "."]

    def _draft(self) -> QueuedDraft | None:
        if not (route := self._route):
            raise BrainSegError(f"There is no longer a route for {self._exam.route}.")
        if self._exam.starts >= _MOST_STARTS:
            raise BrainSegError(
                "The node stopped each time it tried this exam. It may be too large."
            )
        task = get_task(route.task)
        found = [
            s for s in find_series(self._files_of(self._exam)) if not is_own_reformat(s.header)
        ]
        card = card_for(task, model_folder(task, route.model))
        inputs = series_inputs(
            task, mr_volumes(found), card.inputs, Picks(), self._device, route.extras
        )
        ct, findings = self._planning_ct()
        used = [*map(_series_of, inputs.values()), ct]
        made_from = _digest(file for series in used if series for file in series.files)
        if self._earlier and self._earlier[-1].made_from == made_from:
            return None
        request = Request(
            task=task,
            inputs=inputs,
            out=self._out,
            device=self._device,
            extras=replace(route.extras, planning_image=ct.files if ct else None),
            findings=findings,
            same_case=True,
        )
        result = self._segmented(request, route)
        review = " ".join(dict.fromkeys(finding.message for finding in result.findings))
        if not (self._out / "rtstruct.dcm").exists():
            title, text = "BrainSeg: nothing found", f"{task.title}: nothing was found. {review}"
            if result.found:
                title, text = "BrainSeg: no structure set", review
            self._write_notice(self._out, title, text)
        drawn_on = (result.planning.scan if result.planning else result.reference).series
        images = drawn_on.files if drawn_on and route.send_images else ()
        return QueuedDraft(
            self._out.name,
            self._exam.id,
            "drafted" if result.found else "nothing found",
            review,
            made_from,
            "\n".join(file.relative_to(self._queue.out).as_posix() for file in images),
            bool(route.to),
        )

    def _segmented(self, request: Request, route: Route) -> Result:
        """A CT that cannot be used costs the exam only its planning image."""
        shutil.rmtree(self._out, ignore_errors=True)  # what an interrupted run left was never sent
        try:
            return segment_request(request, route.model, route.operated)
        except BrainSegError as error:
            if request.extras.planning_image is None:
                raise
            finding = _ct_not_used(self._in_words(error))
        on_mr = replace(request, extras=route.extras, findings=[finding])
        return segment_request(on_mr, route.model, route.operated)

    def _planning_ct(self) -> tuple[DicomSeries | None, list[Finding]]:
        try:
            cts = [
                series
                for exam in self._queue.cts_with(self._exam)
                for series in find_series(self._files_of(exam))
                if series.modality == "CT" and series.size[2] >= MIN_SLICES
            ]
        except BrainSegError as error:
            return None, [_ct_not_used(self._in_words(error))]
        if len(cts) > 1:
            return None, [_ct_not_used(f"{len(cts)} came, and the plan could be on any of them.")]
        return next(iter(cts), None), []

    def _notice(self, outcome: Outcome, title: str, text: str, made_from: str) -> QueuedDraft:
        shutil.rmtree(self._out, ignore_errors=True)
        with replacing_folder(self._out, "serve") as folder:
            (folder / "refusal.txt").write_text(f"{text}\n", "utf-8", "replace")
            has_notice = self._write_notice(folder, title, text)
        is_due = has_notice and bool(self._route and self._route.to)
        return QueuedDraft(self._out.name, self._exam.id, outcome, text, made_from, "", is_due)

    def _write_notice(self, folder: Path, title: str, text: str) -> bool:
        for file in self._files_of(self._exam)[:1]:
            write_notice(
                folder / "notice.dcm", read_dataset(file, stop_before_pixels=True), title, text
            )
        return (folder / "notice.dcm").exists()


def _ct_not_used(reason: str) -> Finding:
    return Finding("ct_not_used", f"The contours are on the MR, and not on a CT. {reason}")


def _series_of(source: Source) -> DicomSeries | None:
    series = source.series if isinstance(source, Scan) else source
    return series if isinstance(series, DicomSeries) else None


def _digest(files: Iterable[Path]) -> str:
    return hashlib.sha256(" ".join(sorted(file.name for file in files)).encode()).hexdigest()
