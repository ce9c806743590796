"""Structures that were drawn or edited elsewhere: a result folder, masks or a Slicer file."""

import json
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import pydicom
import SimpleITK as sitk
from pydicom import Dataset

from brainseg.align.grids import Grid, resample
from brainseg.catalogue import STRUCTURES
from brainseg.errors import BrainSegError
from brainseg.read.dicom_folder import check_same_patient
from brainseg.read.dicom_series import DicomSeries
from brainseg.read.image_file import image_stem, is_image_file, read_any_file, read_image_file
from brainseg.result import RESULT_FORMAT_VERSION
from brainseg.site_settings import load_site
from brainseg.structures.masks import volume_cm3

SEGMENTATION_FILE = "segmentation.seg.nrrd"


@dataclass(frozen=True)
class Drawn:
    """`summary` is the content of the result.json that the masks began with, if there is one."""

    masks: dict[str, sitk.Image]
    summary: dict[str, Any] = field(default_factory=dict)


def read_drawn(path: Path) -> Drawn:
    if not path.exists():
        raise BrainSegError(f"There is no file or folder {path}.")
    home = path.parent if path.is_file() or path.name == "masks" else path
    summary = _read_summary(home / "result.json")
    if path.is_file():
        return Drawn(_segments(path), summary)
    folder = path / "masks" if (path / "masks").is_dir() else path
    files = [file for file in sorted(folder.iterdir()) if is_image_file(file)]
    masks = {load_site().key_named(image_stem(file)): read_image_file(file) for file in files}
    if not masks or len(masks) < len(files):
        raise BrainSegError(f"{folder} must hold one mask file for each structure.")
    if folder != path and (path / SEGMENTATION_FILE).exists():
        _check_alike(masks, _segments(path / SEGMENTATION_FILE), path)
    return Drawn(masks, summary)


def patient_header(path: Path) -> Dataset | None:
    """Whose a result is, from its structure set. `path` is its folder, or anything in it."""
    homes = (path, *path.resolve().parents[:3])
    home = next((folder for folder in homes if (folder / "result.json").exists()), None)
    if not (home and (structure_set := home / "rtstruct.dcm").exists()):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            keywords = ["PatientID", "PatientName", "StudyDate"]
            return pydicom.dcmread(structure_set, specific_tags=keywords)
    except Exception as error:  # pydicom has no one error for a damaged file
        raise BrainSegError(f"The DICOM file {structure_set} is damaged.") from error


def check_drawn_for(series: DicomSeries | None, paths: Iterable[Path]) -> None:
    """A mask file does not say whose it is, but the result that it lies in may."""
    for path in paths:
        if series and (header := patient_header(path)):
            check_same_patient({"the images": series.header, str(path): header})


def _read_summary(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    try:
        summary = dict(json.loads(path.read_bytes()))
        if summary["format_version"] > RESULT_FORMAT_VERSION:
            raise BrainSegError(f"{path} was written by a newer BrainSeg. Update BrainSeg.")
    except (ValueError, KeyError, TypeError) as error:
        raise BrainSegError(f"{path} is damaged.") from error
    return summary


def _segments(path: Path) -> dict[str, sitk.Image]:
    image, masks = read_any_file(path), {}
    for number in count():
        if not image.HasMetaDataKey(f"Segment{number}_ID"):
            break
        fields = {
            name: image.GetMetaData(f"Segment{number}_{name}")
            for name in ("ID", "Name", "Layer", "LabelValue")
            if image.HasMetaDataKey(f"Segment{number}_{name}")
        }
        key = fields["ID"] if fields["ID"] in STRUCTURES else load_site().key_named(fields["Name"])
        if key in masks:
            raise BrainSegError(f"{path} has two segments for '{key}'. Rename or merge them.")
        layer = image
        if image.GetNumberOfComponentsPerPixel() > 1:
            layer = sitk.VectorIndexSelectionCast(image, int(fields.get("Layer", number)))
        masks[key] = layer == int(fields.get("LabelValue", 1))
    if not masks:
        raise BrainSegError(f"{path} is not a Slicer segmentation. Name a mask with NAME=FILE.")
    return masks


def _check_alike(masks: dict[str, sitk.Image], segments: dict[str, sitk.Image], home: Path) -> None:
    """One of the two may have been edited, and only the user knows which."""

    def differs(key: str) -> bool:
        segment = resample(segments[key], Grid.of(masks[key]), sitk.sitkNearestNeighbor)
        return volume_cm3(segment != (masks[key] != 0)) > 0

    if masks.keys() != segments.keys() or any(map(differs, masks)):
        raise BrainSegError(
            f"The masks and the segmentation in {home} differ. Give the one that you edited: "
            f"{home / 'masks'} or {home / SEGMENTATION_FILE}."
        )
