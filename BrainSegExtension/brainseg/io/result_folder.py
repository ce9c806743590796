"""A result on disk: its record, in the form of any release, and whose it is."""

from __future__ import annotations

import json
import warnings
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from brainseg.core import limits
from brainseg.core.errors import BrainSegError
from brainseg.core.grids import Grid
from brainseg.core.masks import checksum_on, cropped, pieces_of, volume_cm3
from brainseg.core.names import file_stem
from brainseg.core.record import ResultRecord, StructureRecord
from brainseg.core.record_upgrade import with_checksums
from brainseg.io.identity import drawn_on
from brainseg.io.image_file import read_image_file
from brainseg.io.output_folder import listed_outputs

if TYPE_CHECKING:
    from pydicom import Dataset


RECORD_FILE = "result.json"
SEGMENTATION_FILE = "segmentation.seg.nrrd"


def is_result_folder(folder: Path) -> bool:
    """Other programs write a result.json too. Ours names its release, or is in our manifest."""
    path = folder / RECORD_FILE
    if not path.is_file() or path.stat().st_size > limits.MAX_RECORD_BYTES:
        return False
    return b'"brainseg_version"' in path.read_bytes() or path in listed_outputs(folder, "segment")


def result_holding(path: Path) -> Path | None:
    """The result that this is, or of which it is a mask, the masks or the segmentation."""
    folder = (path if path.is_dir() else path.parent).resolve()
    for name in ("masks", "planning"):
        folder = folder.parent if folder.name == name and not is_result_folder(folder) else folder
    return folder if is_result_folder(folder) else None


def patient_header(path: Path) -> Dataset | None:
    """Whose a result is, from its structure set. `path` is its folder, or anything in it."""
    import pydicom

    if not ((home := result_holding(path)) and (structure_set := home / "rtstruct.dcm").exists()):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            keywords = [
                "PatientID",
                "PatientName",
                "PatientBirthDate",
                "StudyDate",
                "FrameOfReferenceUID",
            ]
            return pydicom.dcmread(structure_set, specific_tags=keywords)
    except Exception as error:  # pydicom has no one error for a damaged file
        raise BrainSegError(f"The DICOM file {structure_set} is damaged.") from error


def read_record(home: Path) -> ResultRecord:
    """Upgrading reads every mask, so the answer is kept while the folder's files stay the same."""
    files = [*home.iterdir(), *home.glob("masks/*")]
    return _read_record(
        home, tuple((file.name, file.stat().st_mtime_ns) for file in files if file.exists())
    )


@lru_cache(4)
def _read_record(home: Path, _state: object) -> ResultRecord:
    path = home / RECORD_FILE
    try:
        record = ResultRecord.parse(json.loads(path.read_bytes()), path)
    except ValueError as error:
        raise BrainSegError(f"{path} is damaged: it is not valid JSON.") from error
    return record if record.drawn_on else _upgraded(record, home)


def _upgraded(record: ResultRecord, home: Path) -> ResultRecord:
    """Releases before 0.3.0 kept no checksums, and only their RTSTRUCT says whose they are."""
    files = {key: home / "masks" / f"{file_stem(key)}.nii.gz" for key in record.structures}
    masks = {key: read_image_file(file) for key, file in files.items() if file.exists()}
    size = record.inputs["t1c"].size if "t1c" in record.inputs else None
    grids = (Grid.of(mask) for mask in masks.values() if mask.GetSize() == size)
    place = drawn_on(next(grids, Grid((1, 1, 1), np.eye(4))), patient_header(home))
    if record.to_planning_image:  # the RTSTRUCT then lies in the planning image's frame
        place = replace(place, frame=None)
    unchanged = {
        key: checksum_on(np.array(place.to_patient), mask)
        for key, mask in masks.items()
        if _is_as_measured(record.structures[key], mask)
    }
    return with_checksums(replace(record, drawn_on=place), unchanged)


def _is_as_measured(recorded: StructureRecord, mask: sitk.Image) -> bool:
    rounding = 6e-5 * (len(recorded.lesions) + 1) + 1e-6 * recorded.volume_cm3
    if abs(recorded.volume_cm3 - volume_cm3(mask)) > rounding:
        return False
    pieces = pieces_of(cropped(mask != 0))[1] if volume_cm3(mask) else []
    centres = np.reshape([lesion.centre_lps_mm for lesion in recorded.lesions], (-1, 3))
    return all(np.abs(centres - p.centre).max(1).min(initial=np.inf) <= 0.02 for p in pieces)
