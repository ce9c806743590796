"""C-ECHO and C-STORE to a destination that the user names."""

import os
import socket
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from brainseg.core.destinations import Destination
from brainseg.core.errors import BrainSegError
from brainseg.core.progress import ProgressCallback
from brainseg.core.settings import load_site
from brainseg.core.sources import StrPath
from brainseg.io.dicom.folder import files_under, is_dicom_file
from brainseg.io.dicom.objects import item
from brainseg.io.dicom.patients import check_same_patient, patient_of
from brainseg.io.dicom.series import read_dataset
from brainseg.io.image_file import is_image_file
from brainseg.io.output_folder import edited_outputs, unchanged_outputs

VERIFICATION = UID("1.2.840.10008.1.1")
_SYNTAX_NOT_SUPPORTED = 4
_PLAIN = [ExplicitVRLittleEndian, ImplicitVRLittleEndian]


@dataclass(frozen=True)
class Delivery:
    path: Path
    stored: bool
    status: str


class SendError(BrainSegError):
    """Not every file was stored. `deliveries` says what became of each."""

    def __init__(self, destination: Destination, deliveries: list[Delivery]) -> None:
        failed = [delivery for delivery in deliveries if not delivery.stored]
        super().__init__(
            f"{destination} did not store {len(failed)} of {len(deliveries)} files. "
            f"{failed[0].path.name}: {failed[0].status}."
        )
        self.deliveries = deliveries


def echo(to: str | Destination, timeout_s: float = 30) -> None:
    """Test a destination with a C-ECHO.

    Args:
        to: "AETITLE@HOST:PORT", or the name of a destination in the site settings.
        timeout_s: How long to wait for each step.

    Raises:
        BrainSegError: If it does not answer.

    Example:
        >>> brainseg.echo("TPS@planning.example.org:104")
    """
    destination = _destination(to)
    with _associated(destination, {(VERIFICATION, ImplicitVRLittleEndian)}, timeout_s) as link:
        if link.send_c_echo().get("Status") != 0:
            raise BrainSegError(f"{destination} connected, but did not confirm the C-ECHO.")


def send(
    paths: StrPath | Iterable[StrPath],
    to: str | Destination,
    timeout_s: float = 30,
    progress: ProgressCallback | None = None,
) -> list[Delivery]:
    """Store one patient's DICOM files on a destination. Images go before what cites them.

    Args:
        paths: Files, or folders whose DICOM files are all sent.
        to: "AETITLE@HOST:PORT", or the name of a destination in the site settings.
        timeout_s: How long to wait for each step.
        progress: Is told the share done.

    Raises:
        BrainSegError: If the files are of several patients, or a result was edited since.
        SendError: If not every file was stored.

    Example:
        >>> brainseg.send("result/", "tps")
    """
    destination = _destination(to)
    with warnings.catch_warnings(action="ignore"):  # they quote values, which may name the patient
        headers = _headers([paths] if isinstance(paths, str | os.PathLike) else paths)
        kinds = {(h.SOPClassUID, h.file_meta.TransferSyntaxUID) for h in headers.values()}
        deliveries: list[Delivery] = []
        with _associated(destination, kinds, timeout_s) as link:
            for path, header in headers.items():
                if progress:
                    progress(len(deliveries) / len(headers), "Sending")
                if _cites_images(header) and not all(sent.stored for sent in deliveries):
                    deliveries.append(Delivery(path, False, "not sent, after an earlier failure"))
                else:
                    deliveries.append(_store(link, path, timeout_s))
    if not all(delivery.stored for delivery in deliveries):
        raise SendError(destination, deliveries)
    return deliveries


def _destination(to: str | Destination) -> Destination:
    return load_site().destination(to) if isinstance(to, str) else to


def _cites_images(header: Dataset) -> bool:
    return str(header.get("Modality", "")).startswith(("RT", "SEG"))


def _headers(paths: Iterable[StrPath]) -> dict[Path, Dataset]:
    headers: dict[Path, Dataset] = {}
    for given in map(Path, paths):
        if not given.exists():
            raise BrainSegError(f"There is no file or folder {given}.")
        files = files_under(given) if given.is_dir() else [given]
        # Hidden folders hold what an interrupted run left behind.
        shown = (f for f in files if not any(p[0] == "." for p in f.relative_to(given).parts))
        found = [file for file in shown if is_dicom_file(file) and file.name.upper() != "DICOMDIR"]
        if not found:
            raise BrainSegError(f"There is no DICOM file to send at {given}.")
        headers |= {file: _header(file) for file in found}
    citing = {file.resolve() for file, header in headers.items() if _cites_images(header)}
    for home in {up for file in citing for up in file.parents[:2]}:
        edited = sorted(filter(is_image_file, edited_outputs(home, "segment")))
        if edited and citing & unchanged_outputs(home, "segment"):
            raise BrainSegError(
                f"{edited[0]} has been edited since the DICOM files were written, so they hold "
                "the earlier contours. Write them again with 'brainseg plan'."
            )
    if not headers:
        raise BrainSegError("There is nothing to send.")
    first_of_each = {patient_of(header): path for path, header in reversed(headers.items())}
    check_same_patient({str(path): headers[path] for path in first_of_each.values()})
    return dict(sorted(headers.items(), key=lambda entry: _cites_images(entry[1])))


def _header(file: Path) -> Dataset:
    """pydicom reads a file that is cut off without complaint, and it would arrive looking whole."""
    try:
        dataset = read_dataset(file)
        elements: list[object] = [dataset.get_item(tag) for tag in list(dataset.keys())]
        raw = [each for each in elements if isinstance(each, RawDataElement)]
        if any(len(each.value or b"") < each.length < 0xFFFFFFFF for each in raw):
            raise EOFError
        if not (dataset.SOPClassUID and dataset.SOPInstanceUID):
            raise ValueError
        kept = ("SOPClassUID", "Modality", "PatientID", "PatientName", "PatientBirthDate")
        header = item(**{keyword: dataset.get(keyword) for keyword in kept})
        header.file_meta = dataset.file_meta
    except Exception as error:  # pydicom has no one error for a damaged file
        raise BrainSegError(f"The DICOM file {file} is damaged.") from error
    return header


@contextmanager
def _associated(
    destination: Destination, kinds: set[tuple[UID, UID]], timeout_s: float
) -> Iterator[Association]:
    if not 0 < timeout_s < 86_400:
        raise BrainSegError("The timeout must be a positive number of seconds, under a day.")
    entity = AE(destination.calling_ae_title)
    connected: list[object] = []
    entity.connection_timeout = entity.acse_timeout = timeout_s
    entity.dimse_timeout = entity.network_timeout = timeout_s
    for sop_class, syntax in sorted(kinds):
        convertible = not syntax.is_compressed and syntax.is_little_endian
        syntaxes = dict.fromkeys([syntax, *_PLAIN] if convertible else [syntax])
        entity.add_requested_context(sop_class, list(syntaxes))
    try:
        link = entity.associate(
            destination.host,
            destination.port,
            ae_title=destination.ae_title,
            evt_handlers=[(evt.EVT_CONN_OPEN, connected.append)],
            tls_args=(destination.tls.context(False), destination.host)
            if destination.tls
            else None,
        )
    except (socket.gaierror, UnicodeError) as error:
        raise BrainSegError(f"The host {destination.host} is not known.") from error
    if not connected:
        raise BrainSegError(
            f"Nothing answers at {destination.host}:{destination.port}. Check the host, the port "
            f"and any firewall{' or certificate' * bool(destination.tls)}."
        )
    if not link.is_established:
        raise BrainSegError(_why_not(link, destination, timeout_s))
    try:
        yield link
    except BaseException:
        link.abort()
        raise
    link.release()


def _why_not(link: Association, destination: Destination, timeout_s: float) -> str:
    if link.is_rejected:
        reason = getattr(link.acceptor.primitive, "reason_str", "no reason given")
        return (
            f"{destination} refused the association ({reason}). Check its AE title, and that it "
            f"knows ours: {destination.calling_ae_title}."
        )
    if any(context.result == _SYNTAX_NOT_SUPPORTED for context in link.rejected_contexts):
        return (
            f"{destination} does not accept how these files are encoded. Export them uncompressed."
        )
    if link.rejected_contexts:
        kinds = sorted(
            {UID(str(context.abstract_syntax)).name for context in link.rejected_contexts}
        )
        return f"{destination} does not accept: {', '.join(kinds)}."
    return (
        f"{destination} broke off, or did not answer within {timeout_s:g} s. It may not be a "
        "DICOM service."
    )


def _store(link: Association, path: Path, timeout_s: float) -> Delivery:
    if not link.is_established:
        return Delivery(path, False, "not sent, since the connection was lost")
    try:
        answer = link.send_c_store(read_dataset(path))
    except ValueError:
        return Delivery(path, False, "its kind or its encoding is not accepted")
    except RuntimeError:
        return Delivery(path, False, "not sent, since the connection was lost")
    if "Status" not in answer:
        return Delivery(path, False, f"the connection broke, or no answer came in {timeout_s:g} s")
    category = code_to_category(answer.Status)
    if category == "Success":
        return Delivery(path, True, "stored")
    meaning = STORAGE_SERVICE_CLASS_STATUS.get(answer.Status, ("", "unknown status"))[1]
    stored = category == "Warning"
    outcome = "stored with a warning" if stored else "failed"
    return Delivery(path, stored, f"{outcome}, status 0x{answer.Status:04X} ({meaning})")
