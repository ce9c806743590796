"""The node's memory: received images on disk, and what has become of each exam.

An exam is one study of one patient, sent to one AE title. The database knows it by keyed digests,
so it names nobody, and nothing that a sender supplies becomes a path.
"""

import errno
import hmac
import os
import secrets
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from brainseg.core.errors import BrainSegError
from brainseg.io.atomic import flush_to_disk, replacing

QUEUE_FOLDER = ".queue"
FREE_BYTES_KEPT = 500_000_000
_FORMAT_VERSION = 1
_CT_COMES_WITHIN_S = 24 * 3600
# A sender that broke off will probably try again, so its exam gets this many quiet times.
_QUIET_TIMES_IF_UNFINISHED = 10
_TABLES = """
CREATE TABLE IF NOT EXISTS secret (value TEXT);
CREATE TABLE IF NOT EXISTS exams (
    id TEXT PRIMARY KEY, route TEXT, patient TEXT, first_at REAL, last_at REAL,
    has_mr INT DEFAULT 0, has_ct INT DEFAULT 0, unfinished INT DEFAULT 0, bytes INT DEFAULT 0,
    arrivals INT DEFAULT 0, handled INT DEFAULT 0, starts INT DEFAULT 0, delay TEXT DEFAULT ''
);
CREATE INDEX IF NOT EXISTS by_patient ON exams (patient);
CREATE TABLE IF NOT EXISTS objects (exam TEXT, id TEXT, PRIMARY KEY (exam, id)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS drafts (
    folder TEXT PRIMARY KEY, exam TEXT, outcome TEXT, message TEXT, made_from TEXT, images TEXT,
    unsent INT, tries INT DEFAULT 0, next_try_at REAL DEFAULT 0, failure TEXT DEFAULT ''
);
CREATE INDEX IF NOT EXISTS by_exam ON drafts (exam);
"""
Kind = Literal["mr", "ct", "other"]
Outcome = Literal["drafted", "nothing found", "refused"]


@dataclass(frozen=True)
class Arrival:
    """What identifies a received object. A patient without an ID is known only within a study."""

    route: str
    patient: tuple[str, str]
    study: str
    instance: str
    kind: Kind


@dataclass(frozen=True)
class QueuedExam:
    id: str
    route: str
    patient: str
    first_at: float
    last_at: float
    has_mr: int
    has_ct: int
    unfinished: int
    bytes: int
    arrivals: int
    """The number of images that could change its draft. `handled` of them have been seen to."""
    handled: int
    starts: int
    delay: str


@dataclass(frozen=True)
class QueuedDraft:
    folder: str
    exam: str
    outcome: Outcome
    message: str
    made_from: str
    """A digest of the images used, by which a late series that changes nothing is known."""
    images: str
    """The files that go to the destination with it, one a line."""
    unsent: int
    tries: int = 0
    next_try_at: float = 0
    failure: str = ""


class Queue:
    """Any thread may use it. Whatever a method has returned from is on the disk."""

    def __init__(self, out: Path) -> None:
        self.out, self._home = out, out / QUEUE_FOLDER
        self._home.mkdir(0o700, parents=True, exist_ok=True)
        self._lock, self._opened_at = threading.RLock(), time.time()
        self._database = sqlite3.connect(self._home / "queue.sqlite", 30, check_same_thread=False)
        with self._changing() as database:
            if database.execute("PRAGMA user_version").fetchone()[0] > _FORMAT_VERSION:
                raise BrainSegError(f"The queue in {out} needs a newer BrainSeg.")
            database.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
                f"{_TABLES} PRAGMA user_version = {_FORMAT_VERSION};"
            )
            if not self._rows("SELECT * FROM secret"):
                database.execute("INSERT INTO secret VALUES (?)", [secrets.token_hex(16)])
        self._secret: str = self._rows("SELECT * FROM secret")[0][0]

    def close(self) -> None:
        with self._lock:
            self._database.close()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Two nodes on one queue would contour and send everything twice."""
        with closing(sqlite3.connect(self._home / "lock", 0)) as lock:
            try:
                lock.execute("BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                raise BrainSegError(f"Another node is serving {self.out}.") from error
            yield

    @contextmanager
    def _changing(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._database:
            yield self._database

    def _change(self, statement: str, *values: object) -> None:
        with self._changing() as database:
            database.execute(statement, values)

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            return self._database.execute(query, values).fetchall()

    def _digest(self, *parts: object) -> str:
        return hmac.digest(self._secret.encode(), ascii(parts).encode(), "sha256").hex()[:24]

    def images_of(self, exam_id: str) -> Path:
        return self._home / "images" / exam_id

    def take(self, arrival: Arrival, content: bytes, most_bytes: float) -> str:
        """Stores an object, and returns its exam's ID. Raises OSError if there is no room."""
        whose = arrival.patient if arrival.patient[0] else (arrival.patient, arrival.study)
        exam = self._digest(arrival.route, arrival.patient, arrival.study)
        patient, name = self._digest(arrival.route, whose), self._digest(arrival.instance)
        now = time.time()
        path = self.images_of(exam) / f"{name}.dcm"
        # From here on its folder does not expire, and a kill leaves no image unaccounted for.
        with self._changing() as database:
            database.execute(
                "INSERT INTO exams (id, route, patient, first_at, last_at, unfinished) "
                "VALUES (?1, ?2, ?3, ?4, ?4, 1) "
                "ON CONFLICT (id) DO UPDATE SET last_at = ?4, unfinished = 1",
                (exam, arrival.route, patient, now),
            )
        if is_written := not path.exists():
            used = self._rows("SELECT total(bytes) FROM exams")[0][0]
            free = shutil.disk_usage(self._home).free - FREE_BYTES_KEPT
            if len(content) > min(most_bytes - used, free):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            with replacing(path, durably=True) as temporary:
                temporary.write_bytes(content)
        with self._changing() as database:
            is_new = database.execute(
                "INSERT OR IGNORE INTO objects VALUES (?, ?)", (exam, name)
            ).rowcount
            is_mr, is_ct = arrival.kind == "mr", arrival.kind == "ct"
            database.execute(
                "UPDATE exams SET bytes = bytes + ?, has_mr = has_mr | ?, has_ct = has_ct | ?, "
                "arrivals = arrivals + ? WHERE id = ?",
                (len(content) * (is_new or is_written), is_mr, is_ct, is_new and is_mr, exam),
            )
            if is_new and is_ct:
                database.execute(
                    "UPDATE exams SET arrivals = arrivals + 1 "
                    "WHERE patient = ? AND has_mr AND bytes AND last_at > ?",
                    (patient, now - _CT_COMES_WITHIN_S),
                )
        return exam

    def finish_transfer(self, exam_id: str) -> None:
        self._change("UPDATE exams SET unfinished = 0 WHERE id = ?", exam_id)

    def exams(self, where: str = "1", *values: object) -> list[QueuedExam]:
        rows = self._rows(f"SELECT * FROM exams AS e WHERE {where} ORDER BY first_at", *values)
        return [QueuedExam(*row) for row in rows]

    def ready(self, quiet_s: float) -> list[QueuedExam]:
        """Those with new images, of whose patient nothing has come for the quiet time."""
        return self.exams(
            "has_mr AND arrivals > handled AND NOT EXISTS (SELECT 1 FROM exams WHERE "
            "patient = e.patient AND max(last_at, ?) + ? * max(1, ? * unfinished) > ?)",
            *(self._opened_at, quiet_s, _QUIET_TIMES_IF_UNFINISHED, time.time()),
        )

    def cts_with(self, exam: QueuedExam) -> list[QueuedExam]:
        return self.exams(
            "patient = ? AND has_ct AND bytes AND abs(last_at - ?) < ?",
            *(exam.patient, exam.last_at, _CT_COMES_WITHIN_S),
        )

    def start(self, exam: QueuedExam) -> None:
        self._change("UPDATE exams SET starts = starts + 1 WHERE id = ?", exam.id)

    def postpone(self, exam: QueuedExam, reason: str) -> None:
        self._change("UPDATE exams SET starts = 0, delay = ? WHERE id = ?", reason, exam.id)

    def conclude(self, exam: QueuedExam, draft: QueuedDraft | None) -> None:
        """Images that came since `exam` was read are still to be seen to."""
        if draft:
            flush_to_disk(self.out / draft.folder)
        with self._changing() as database:
            database.execute(
                "UPDATE exams SET handled = ?, starts = 0, delay = '' WHERE id = ?",
                (exam.arrivals, exam.id),
            )
            if draft:
                values = list(vars(draft).values())
                database.execute(
                    f"INSERT INTO drafts VALUES ({', '.join('?' * len(values))})", values
                )

    def drafts_of(self, exam: QueuedExam) -> list[QueuedDraft]:
        rows = self._rows("SELECT * FROM drafts WHERE exam = ? ORDER BY rowid", exam.id)
        return [QueuedDraft(*row) for row in rows]

    def due_to_send(self, route: str) -> list[QueuedDraft]:
        rows = self._rows(
            "SELECT drafts.* FROM drafts JOIN exams ON exam = id "
            "WHERE unsent AND route = ? AND next_try_at <= ? ORDER BY drafts.rowid",
            *(route, time.time()),
        )
        return [QueuedDraft(*row) for row in rows]

    def mark_sent(self, draft: QueuedDraft) -> None:
        self._change(
            "UPDATE drafts SET unsent = 0, tries = tries + 1, failure = '' WHERE folder = ?",
            draft.folder,
        )

    def mark_unsent(self, draft: QueuedDraft, failure: str, wait_s: float) -> None:
        self._change(
            "UPDATE drafts SET tries = tries + 1, failure = ?, next_try_at = ? WHERE folder = ?",
            *(failure, time.time() + wait_s, draft.folder),
        )

    def delete_images(self, older_than_s: float) -> None:
        """Only of exams for which nothing is left to do. Their results stay."""
        with self._lock:
            for exam in self.exams(
                "(bytes OR unfinished) AND last_at < ? AND NOT EXISTS ("
                "SELECT 1 FROM exams LEFT JOIN drafts ON exam = id WHERE patient = e.patient "
                "AND (has_mr AND arrivals > handled OR unsent AND images != ''))",
                time.time() - older_than_s,
            ):
                shutil.rmtree(self.images_of(exam.id), ignore_errors=True)
                self._change("UPDATE exams SET bytes = 0, unfinished = 0 WHERE id = ?", exam.id)
