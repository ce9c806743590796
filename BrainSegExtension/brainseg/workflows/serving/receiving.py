"""The storage and verification provider. An object is on the disk before its sender is told so."""

import io
import logging
import socket
import sqlite3
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import pydicom
from pydicom import Dataset, uid
from pynetdicom import AE, AllStoragePresentationContexts, _config, evt
from pynetdicom.association import Association
from pynetdicom.transport import ThreadedAssociationServer

from brainseg.core.destinations import OWN_AE_TITLE
from brainseg.core.errors import BrainSegError
from brainseg.core.node_settings import NodeSettings
from brainseg.io.dicom.hints import is_own_reformat
from brainseg.io.dicom.objects import item
from brainseg.io.dicom.patients import patient_key
from brainseg.workflows.sending import VERIFICATION
from brainseg.workflows.serving.queue import Arrival, Kind, Queue

_log = logging.getLogger(__name__)
_OUT_OF_RESOURCES, _CANNOT_UNDERSTAND = 0xA700, 0xC000
_UNKNOWN_CALLER, _UNKNOWN_CALLED = 3, 7
_IDLE_S, _HANDSHAKE_S = 120, 10
# Those that can be decoded, less the deflated one, whose true size no limit could check.
_SYNTAXES = [
    uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.JPEGLosslessSV1, uid.JPEGLossless,
    uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless, uid.ExplicitVRBigEndian,
    uid.JPEG2000, uid.JPEGLSNearLossless, uid.JPEGExtended12Bit, uid.JPEGBaseline8Bit,
]  # fmt: skip


@dataclass
class _Transfer:
    exams: set[str] = field(default_factory=set)
    failed: bool = False
    bytes_of_object: int = 0


class _Receiver:
    def __init__(self, settings: NodeSettings, queue: Queue) -> None:
        self._settings, self._queue = settings, queue
        self._transfers: WeakKeyDictionary[Association, _Transfer] = WeakKeyDictionary()

    def _transfer(self, event: Any) -> _Transfer:
        return self._transfers.setdefault(event.assoc, _Transfer())

    def on_request(self, event: Any) -> None:
        link, request = event.assoc, event.assoc.requestor.primitive
        if not self._settings.allows(link.requestor.address, request.calling_ae_title):
            reason, cause = (
                _UNKNOWN_CALLER,
                f"{request.calling_ae_title!a} is not an allowed sender",
            )
        elif _route_of(link) not in self._settings.routes:
            reason, cause = _UNKNOWN_CALLED, f"there is no route for {request.called_ae_title!a}"
        else:
            return
        _log.warning("Refused an association from %s: %s", link.requestor.address, cause)
        link.acse.send_reject(1, 1, reason)
        link.kill()

    def on_data(self, event: Any) -> None:
        (transfer := self._transfer(event)).bytes_of_object += len(event.data)
        if (
            transfer.bytes_of_object > 1e6 * self._settings.largest_object_mb
            and not transfer.failed
        ):
            _log.warning("Broke off a transfer: an object is past the limit on its size")
            transfer.failed = True
            event.assoc.dul.socket.close()

    def on_store(self, event: Any) -> Dataset:
        transfer, content = self._transfer(event), event.encoded_dataset()
        transfer.bytes_of_object = 0
        try:
            arrival = _arrival(_route_of(event.assoc), content)
        except Exception:  # pydicom has no one error for a damaged object
            _log.warning("Refused an object that is damaged, or lacks its UIDs")
            return item(Status=_CANNOT_UNDERSTAND, ErrorComment="It is damaged, or lacks its UIDs")
        try:
            exam = self._queue.take(arrival, content, 1e9 * self._settings.disk_gb)
        except (OSError, sqlite3.Error):
            _log.warning("Refused an object: the disk is full, or cannot be written")
            transfer.failed = True
            return item(
                Status=_OUT_OF_RESOURCES, ErrorComment="The disk is full, or cannot be written"
            )
        if exam not in transfer.exams:
            _log.info("Exam %s: receiving", exam[:8])
            transfer.exams.add(exam)
        return item(Status=0)

    def on_release(self, event: Any) -> None:
        transfer = self._transfer(event)
        for exam in () if transfer.failed else transfer.exams:
            self._queue.finish_transfer(exam)


def _route_of(link: Association) -> str:
    return str(getattr(link.requestor.primitive, "called_ae_title", "")).strip().upper()


def _arrival(route: str, content: bytes) -> Arrival:
    header = pydicom.dcmread(io.BytesIO(content), stop_before_pixels=True)
    if not (header.StudyInstanceUID and header.SOPInstanceUID):
        raise ValueError
    kinds: dict[str, Kind] = {"MR": "mr", "CT": "ct"}
    is_image = "Rows" in header and not is_own_reformat(header)
    kind = kinds.get(str(header.get("Modality")), "other") if is_image else "other"
    return Arrival(route, patient_key(header), header.StudyInstanceUID, header.SOPInstanceUID, kind)


@contextmanager
def listening(settings: NodeSettings, queue: Queue) -> Iterator[None]:
    _config.LOG_HANDLER_LEVEL = "none"  # its own handlers format every UID for the log
    receiver, entity = _Receiver(settings, queue), AE(OWN_AE_TITLE)
    tls = settings.tls and settings.tls.context(listens=True)
    entity.maximum_associations, entity.maximum_pdu_size = settings.associations, 1 << 18
    entity.network_timeout = entity.dimse_timeout = _IDLE_S
    entity.acse_timeout = _HANDSHAKE_S
    for sop_class in (VERIFICATION, *(c.abstract_syntax for c in AllStoragePresentationContexts)):
        entity.add_supported_context(str(sop_class), _SYNTAXES)

    class Server(ThreadedAssociationServer):
        request_queue_size = 64

        def server_bind(self) -> None:
            """With pynetdicom's SO_REUSEADDR, Windows lets two nodes share one port."""
            if sys.platform == "win32":
                self.socket.settimeout(_IDLE_S)
                self.socket.bind(self.server_address)
            else:
                super().server_bind()

        def verify_request(self, _request: Any, address: Any) -> bool:
            if not (allowed := settings.allows(address[0])):
                _log.warning("Refused a connection from %s: no sender there is allowed", address[0])
            return allowed

        def finish_request(self, request: Any, address: Any) -> None:
            """In its own thread, so that one slow handshake holds up nobody else."""
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                request.settimeout(_HANDSHAKE_S)
                request = tls.wrap_socket(request, server_side=True) if tls else request
                request.settimeout(_IDLE_S)
            except OSError:
                _log.warning("Refused a connection from %s: the TLS handshake failed", address[0])
                request.close()
                return
            super().finish_request(request, address)

    handlers: list[Any] = [
        (evt.EVT_REQUESTED, receiver.on_request),
        (evt.EVT_DATA_RECV, receiver.on_data),
        (evt.EVT_C_STORE, receiver.on_store),
        (evt.EVT_RELEASED, receiver.on_release),
    ]
    try:
        server = entity.make_server(
            (settings.address, settings.port), evt_handlers=handlers, server_class=Server
        )
    except OSError as error:
        place = f"{settings.address}:{settings.port}"
        raise BrainSegError(f"Cannot listen on {place}: {error.strerror}.") from error
    entity._servers.append(server)  # as its own start_server does, so that shutdown finds it
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield
    finally:
        entity.shutdown()
