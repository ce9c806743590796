"""Find the series in a folder as hospitals export it, and choose one."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from brainseg.core import limits
from brainseg.core.errors import BrainSegError
from brainseg.core.sequences import MAPS_OF, title_of
from brainseg.io.archives import unpacked
from brainseg.io.dicom.hints import hints_of
from brainseg.io.dicom.patients import patient_key
from brainseg.io.dicom.series import DicomSeries
from brainseg.io.dicom.series_parts import volumes_in
from brainseg.io.dicom.slices import Slice, slices_of
from brainseg.io.dicom.values import words_in

if TYPE_CHECKING:
    from pydicom import Dataset


_IMAGE_MODALITIES = ("MR", "CT", "PT", "OT", "")
_NOT_PIXELS = ("SpectroscopyData", "FloatPixelData", "DoubleFloatPixelData")
_BIG_ELEMENT_BYTES = 16_384


def series_at(path: Path) -> list[DicomSeries]:
    if not path.exists():
        raise BrainSegError(f"There is no file or folder {path}.")
    if (path := unpacked(path)).is_dir():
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
    """Group image files by series and orientation. Anything else is passed over.

    A damaged file stops only its own series from being used.
    """
    stacks: dict[tuple[str, ...], list[DicomSeries]] = {}
    seen, unplaced, damaged = set(), False, []
    for path in filter(is_dicom_file, files):
        try:
            # Warnings quote values, which may name the patient.
            with warnings.catch_warnings(action="ignore"):
                if not (header := _image_header(path)):
                    continue
                slices, cut_off = list(slices_of(path, header)), _is_cut_off(path, header)
                keywords = ("PatientID", "PatientName", "SeriesInstanceUID", "FrameOfReferenceUID")
                key = tuple(str(header.get(keyword, "")) for keyword in keywords)
        except Exception:  # pydicom has no one error for a damaged file
            damaged.append(path)
            continue
        unplaced |= not slices
        for item in slices:
            identity = (key, item.sop_instance_uid, item.frame_number, *item.position)
            if identity not in seen:
                seen.add(identity)
                stack = _stack_for(item, header, stacks.setdefault(key, []))
                stack.unsorted.append(item)
                stack.damaged.extend([path] if cut_off else [])
    found = [stack for of_series in stacks.values() for stack in of_series]
    if damaged and not found:
        raise BrainSegError(f"The DICOM file {damaged[0]} is damaged.")
    if unplaced and not found:
        raise BrainSegError(
            "The DICOM images do not say where they lie in the patient, so they cannot be used."
        )
    for path in damaged:
        for series in _possible_owners(path, found):
            series.damaged.append(path)
    return found


def _possible_owners(damaged: Path, found: list[DicomSeries]) -> list[DicomSeries]:
    """Its series if it still says which that is, and else every series of its folder."""
    import pydicom

    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        uid = pydicom.dcmread(damaged, specific_tags=["SeriesInstanceUID"], force=True)[0x0020000E]
        return [series for series in found if series.header.get("SeriesInstanceUID") == uid.value]
    return [series for series in found if any(f.parent == damaged.parent for f in series.files)]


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


def _image_header(path: Path) -> Dataset | None:
    import pydicom

    header = pydicom.dcmread(path, defer_size=_BIG_ELEMENT_BYTES, force=True)
    is_image = str(header.get("Modality") or "") in _IMAGE_MODALITIES and "Rows" in header
    is_other = "LOCALIZER" in words_in(header, "ImageType") or any(k in header for k in _NOT_PIXELS)
    return header if is_image and not is_other else None


def is_dicom_file(path: Path) -> bool:
    """Some planning systems save bare data sets, which begin with group 2 or 8."""
    import pydicom

    if pydicom.misc.is_dicom(path):
        return True
    with path.open("rb") as file:
        start = file.read(4)
    return start[:2] in (b"\x02\x00", b"\x08\x00") and start[3:] == b"\x00"


def _is_cut_off(path: Path, header: Dataset) -> bool:
    """Also drops the pixels from `header`, which is kept."""
    import pydicom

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
    found = found if sequence in MAPS_OF else volumes_in(found)
    volumes = [s for s in found if s.size[2] >= limits.MIN_SLICES] or found[:1]
    if wanted is not None:
        matches = [series for series in volumes if is_named(series, wanted)]
    elif len(volumes) == 1:
        matches = volumes
    else:
        check_one_patient(volumes, place)
        matches = [s for s in volumes if sequence and hints_of(s).sequence == sequence]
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


def is_named(series: DicomSeries, number_or_uid: str) -> bool:
    """A series' number also names each of its volumes."""
    names = (series.number, series.number.partition(".")[0], series.header.get("SeriesInstanceUID"))
    return number_or_uid.strip().lstrip("0") in (str(name).lstrip("0") for name in names if name)


def check_one_patient(found: Iterable[DicomSeries], place: object) -> None:
    if len({patient_key(series.header) for series in found}) > 1:
        raise BrainSegError(
            f"{place} holds images of more than one patient. Point at one patient's exam."
        )
