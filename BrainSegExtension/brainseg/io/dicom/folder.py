"""Find the series in a folder as hospitals export it, and choose one."""

import math
import os
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.misc import is_dicom

from brainseg.core import limits
from brainseg.core.errors import BrainSegError
from brainseg.core.sequences import title_of
from brainseg.io.dicom.series import DicomSeries, Slice, slices_of

_IMAGE_MODALITIES = ("MR", "CT", "PT", "OT", "")
_NOT_PIXELS = ("SpectroscopyData", "FloatPixelData", "DoubleFloatPixelData")
_BIG_ELEMENT_BYTES = 16_384


def series_at(path: Path) -> list[DicomSeries]:
    if not path.exists():
        raise BrainSegError(f"There is no file or folder {path}.")
    if path.is_dir():
        return find_series(files_under(path))
    found = find_series([path])
    if not found:
        raise BrainSegError(
            f"Cannot read {path}: it is not a DICOM, NIfTI, NRRD or MetaImage image."
        )
    if found[0].size[2] == 1:
        raise BrainSegError(f"{path} is one 2D slice. Give the folder that holds its whole series.")
    return found


def files_under(folder: Path) -> list[Path]:
    files: list[Path] = []
    visited = set()
    for parent, children, names in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in visited:
            children.clear()
            continue
        visited.add(real)
        files += (Path(parent, name) for name in names)
        if len(files) > limits.MAX_FILES:
            raise BrainSegError(
                f"{folder} holds more than {limits.MAX_FILES:,} files. Point at one exam."
            )
    return sorted(path for path in files if path.is_file())


def find_series(files: Iterable[Path]) -> list[DicomSeries]:
    """Group image files by series and orientation. Anything else is passed over."""
    stacks: dict[tuple[str, ...], list[DicomSeries]] = {}
    seen = set()
    unplaced = False
    for path in files:
        if not (found := _read_header(path)):
            continue
        header, slices = found
        unplaced |= not slices
        cut_off = _is_cut_off(path, header)
        keywords = ("PatientID", "PatientName", "SeriesInstanceUID", "FrameOfReferenceUID")
        key = tuple(str(header.get(keyword, "")) for keyword in keywords)
        for item in slices:
            identity = (key, item.sop_instance_uid, item.frame_number, *item.position)
            if identity not in seen:
                seen.add(identity)
                stack = _stack_for(item, header, stacks.setdefault(key, []))
                stack.unsorted.append(item)
                stack.cut_off.extend([path] if cut_off else [])
    if unplaced and not stacks:
        raise BrainSegError(
            "The DICOM images do not say where they lie in the patient, so they cannot be used."
        )
    return [stack for of_series in stacks.values() for stack in of_series]


def _stack_for(item: Slice, header: Dataset, stacks: list[DicomSeries]) -> DicomSeries:
    for stack in stacks:
        first = stack.unsorted[0]
        if (
            first.size == item.size
            and np.abs(first.steps - item.steps).max() * max(item.size) < 0.1
        ):
            return stack
    stacks.append(DicomSeries(header, []))
    return stacks[-1]


def _read_header(path: Path) -> tuple[Dataset, list[Slice]] | None:
    if not is_dicom_file(path):
        return None
    try:
        # Warnings quote values, which may name the patient.
        with warnings.catch_warnings(action="ignore"):
            header = pydicom.dcmread(path, defer_size=_BIG_ELEMENT_BYTES, force=True)
            if str(header.get("Modality") or "") not in _IMAGE_MODALITIES or "Rows" not in header:
                return None
            if "LOCALIZER" in (header.get("ImageType") or "") or any(
                k in header for k in _NOT_PIXELS
            ):
                return None
            slices = list(slices_of(path, header))
    except Exception as error:  # pydicom has no one error for a damaged file
        raise BrainSegError(f"The DICOM file {path} is damaged.") from error
    return header, slices


def is_dicom_file(path: Path) -> bool:
    """Some planning systems save bare data sets, which begin with group 2 or 8."""
    if is_dicom(path):
        return True
    with path.open("rb") as file:
        start = file.read(4)
    return start[:2] in (b"\x02\x00", b"\x08\x00") and start[3:] == b"\x00"


def _is_cut_off(path: Path, header: Dataset) -> bool:
    """Also drops the pixels from `header`, which is kept."""
    pixels = header.get_item("PixelData", keep_deferred=True)
    length = getattr(pixels, "length", 0)  # all ones when compressed
    deflated = (
        header.file_meta.get("TransferSyntaxUID") == pydicom.uid.DeflatedExplicitVRLittleEndian
    )
    cut = length != 0xFFFFFFFF and getattr(pixels, "value_tell", 0) + length > path.stat().st_size
    bits = math.prod(header.get(keyword) or 1 for keyword in ("Rows", "Columns", "BitsAllocated"))
    if pixels is not None:
        del header.PixelData
    return bool(length < bits / 8 or (cut and not deflated))


def choose_series(
    found: list[DicomSeries], place: object, sequence: str | None = None, wanted: str | None = None
) -> DicomSeries:
    """The series that the user named by number or UID, the only one, or the only match."""
    if not found:
        raise BrainSegError(f"There are no DICOM images in {place}.")
    volumes = [s for s in found if s.size[2] >= limits.MIN_SLICES] or found[:1]
    if wanted is not None:
        keywords = ("SeriesNumber", "SeriesInstanceUID")
        matches = [
            s
            for s in volumes
            if wanted.lstrip("0") in (str(s.header.get(k)).lstrip("0") for k in keywords)
        ]
    elif len({patient_of(s.header) for s in volumes}) > 1:
        raise BrainSegError(
            f"{place} holds images of more than one patient. Point at one patient's exam."
        )
    elif len(volumes) == 1:
        matches = volumes
    else:
        matches = [s for s in volumes if sequence and s.sequence == sequence]
    if len(matches) == 1:
        return matches[0]
    listing = "".join(
        f"\n  {s}, {s.modality}, {s.size[2]} slices, UID {s.header.get('SeriesInstanceUID')}"
        for s in volumes
    )
    role = f"the {title_of(sequence)}" if sequence else "meant"
    option = f"--series {sequence}=NUMBER" if sequence else "--series NUMBER"
    raise BrainSegError(
        f"Cannot tell which series in {place} is {role}. Choose one with {option} (or its "
        f"UID):{listing}"
    )


def patient_of(header: Dataset) -> tuple[str, str]:
    """ID and name, without the differences in case and padding that systems introduce."""
    name = str(header.get("PatientName") or "").split("=")[0].replace("^", " ")
    return str(header.get("PatientID") or "").strip().casefold(), " ".join(name.casefold().split())


def check_same_patient(headers: dict[str, Dataset]) -> None:
    if len({patient_of(header) for header in headers.values()}) > 1:
        raise BrainSegError(
            f"These are not all of one patient (their IDs or names differ): {', '.join(headers)}."
        )
