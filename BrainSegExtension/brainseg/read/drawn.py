"""Structures that were drawn or edited elsewhere: a result folder, masks or a Slicer file."""

import json
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import Dataset

from brainseg.align.grids import Grid, resample
from brainseg.atlas import Matrix
from brainseg.catalogue import STRUCTURES
from brainseg.errors import BrainSegError
from brainseg.read.dicom_folder import check_same_patient
from brainseg.read.dicom_series import DicomSeries
from brainseg.read.image_file import image_stem, is_image_file, read_any_file, read_image_file
from brainseg.result import RESULT_FORMAT_VERSION
from brainseg.site_settings import load_site
from brainseg.structures.masks import volume_cm3

SEGMENTATION_FILE = "segmentation.seg.nrrd"
_SAME_POSE_MM = 2.0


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


def _result_holding(path: Path) -> Path | None:
    homes = (path.resolve(), *path.resolve().parents[:3])
    return next((folder for folder in homes if (folder / "result.json").exists()), None)


def patient_header(path: Path) -> Dataset | None:
    """Whose a result is, from its structure set. `path` is its folder, or anything in it."""
    if not ((home := _result_holding(path)) and (structure_set := home / "rtstruct.dcm").exists()):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            keywords = ["PatientID", "PatientName", "StudyDate", "FrameOfReferenceUID"]
            return pydicom.dcmread(structure_set, specific_tags=keywords)
    except Exception as error:  # pydicom has no one error for a damaged file
        raise BrainSegError(f"The DICOM file {structure_set} is damaged.") from error


def check_drawn_for(
    series: DicomSeries | None, grid: Grid, paths: Iterable[Path]
) -> dict[Path, dict[str, Any]]:
    """A mask file does not say whose it is or in which frame, but the result that holds it may.

    Returns the summaries of those that only the head's pose can confirm.
    """
    unconfirmed = {}
    for path in paths:
        if not (home := _result_holding(path)):
            continue
        header, summary = patient_header(path), _read_summary(home / "result.json")
        if series and header:
            check_same_patient({"the images": series.header, str(path): header})
        folder = (path if path.is_dir() else path.parent).resolve()
        if folder.is_relative_to(home / "planning"):
            files = filter(is_image_file, path.rglob("*") if path.is_dir() else [path])
            if any(Grid.of(read_image_file(file)).corners_apart_mm(grid) > 1 for file in files):
                raise BrainSegError(f"{path} lies on the planning image, and not on these images.")
        elif folder in (home, home / "masks") and "head_pose" in summary:
            frames = {h.get("FrameOfReferenceUID") for h in (header, series and series.header) if h}
            if not (header and series and len(frames) == 1) or "to_planning_image" in summary:
                unconfirmed[path] = summary
    return unconfirmed


def check_same_pose(pose: Matrix | None, summary: Mapping[str, Any], what: object) -> None:
    """`pose` is that of the head in the images that a result's structures are to lie on."""
    if "head_pose" in summary and (
        pose is None
        or (np.abs(pose - summary["head_pose"])[:3] * (50, 50, 50, 1)).max() > _SAME_POSE_MM
    ):
        raise BrainSegError(
            f"{what} was drawn on another image than this one, and would be misplaced on it. "
            "Give the exam that it was drawn on; --planning-image carries contours to another."
        )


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
