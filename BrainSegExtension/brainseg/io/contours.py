"""Structures that were drawn or edited elsewhere: a result folder, masks or a Slicer file."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path

import SimpleITK as sitk

from brainseg.core.checksums import index_change
from brainseg.core.errors import BrainSegError
from brainseg.core.grids import Grid, resample
from brainseg.core.masks import volume_cm3
from brainseg.core.record import ResultRecord
from brainseg.core.settings import load_site
from brainseg.core.sources import MaskSource
from brainseg.core.stamps import STAMP_FIELD
from brainseg.core.structures import STRUCTURES, structure_for, usual_interpreted_type
from brainseg.io.identity import drawn_on
from brainseg.io.image_file import image_stem, is_image_file, read_any_file, read_image_file
from brainseg.io.nifti_comment import comments_in
from brainseg.io.result_folder import (
    SEGMENTATION_FILE,
    is_result_folder,
    patient_header,
    read_record,
    result_holding,
)
from brainseg.io.stored_mask import StoredMask


def read_stored_mask(source: MaskSource, name: str) -> StoredMask:
    """`name` stands in messages for a mask that is not a file."""
    if isinstance(source, sitk.Image):
        return StoredMask.stamped(source, f'The mask "{name}"', _stamps_of(source))
    path = Path(source)
    image = read_image_file(path)
    is_nifti = ".nii" in path.name.lower()[-7:]
    mask = StoredMask.stamped(
        image, str(path), comments_in(path) if is_nifti else _stamps_of(image)
    )
    return (
        mask
        if mask.record
        else _with_record_beside(mask, path, load_site().key_named(image_stem(path)))
    )


def key_of(name: str, mask: StoredMask) -> str:
    """The structure that a mask is given as or, under a name such as PTV_6000, was made as."""
    key = load_site().key_named(name)
    if key in STRUCTURES or not mask.key:
        return key or "roi"
    is_like = usual_interpreted_type(key) in ("ORGAN", structure_for(mask.key).interpreted_type)
    return mask.key if is_like else key


def _stamps_of(image: sitk.Image, tags_field: str = "Segment0_Tags") -> list[str]:
    tags = image.GetMetaData(tags_field) if image.HasMetaDataKey(tags_field) else ""
    own = [image.GetMetaData(STAMP_FIELD)] if image.HasMetaDataKey(STAMP_FIELD) else []
    return own + [tag.removeprefix(f"{STAMP_FIELD}:") for tag in tags.split("|")]


def _with_record_beside(mask: StoredMask, path: Path, key: str) -> StoredMask:
    """For a file of an earlier release, or one that an editor saved without its record."""
    if not (home := result_holding(path)):
        return mask
    record, grid = read_record(home), Grid.of(mask.image)
    assert record.drawn_on
    if path.resolve().is_relative_to(home / "planning"):
        place = drawn_on(grid, patient_header(home))
        # Unless both images were DICOM, the RTSTRUCT may lie on the MR, whose frame is not this.
        if any(finding.code == "identity_unconfirmed" for finding in record.findings):
            place = replace(place, frame=None)
        record = replace(record, drawn_on=place, head_pose=None, t1c_fingerprint=None)
    elif index_change(grid.size[::-1], grid.to_patient, record.lattice) is None:
        return mask  # lying in the folder does not make it part of the result
    return replace(mask, record=record, key=key)


def read_contours(path: Path) -> dict[str, StoredMask]:
    """By structure key."""
    if not path.exists():
        raise BrainSegError(f"There is no file or folder {path}.")
    if path.is_file():
        return _segments(path)
    if is_result_folder(path):
        read_record(path)  # its damage is better named now than passed over
    folder = path / "masks" if (path / "masks").is_dir() else path
    files = [file for file in sorted(folder.iterdir()) if is_image_file(file)]
    masks = {load_site().key_named(image_stem(file)): read_stored_mask(file, "") for file in files}
    if not masks or len(masks) < len(files):
        raise BrainSegError(f"{folder} must hold one mask file for each structure.")
    if folder != path and (path / SEGMENTATION_FILE).exists():
        _check_alike(masks, _segments(path / SEGMENTATION_FILE), path)
    return masks


def record_among(masks: Mapping[str, StoredMask]) -> ResultRecord | None:
    return next((mask.record for mask in masks.values() if mask.record), None)


def _segments(path: Path) -> dict[str, StoredMask]:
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
        inside = layer == int(fields.get("LabelValue", 1))
        masks[key] = StoredMask.stamped(
            inside, str(path), _stamps_of(image, f"Segment{number}_Tags")
        )
    if not masks:
        raise BrainSegError(f"{path} is not a Slicer segmentation. Name a mask with NAME=FILE.")
    # A segment that the user added lies on the same exam as the others.
    record = record_among(masks) or _with_record_beside(next(iter(masks.values())), path, "").record
    return {key: replace(mask, record=mask.record or record) for key, mask in masks.items()}


def _check_alike(masks: dict[str, StoredMask], segments: dict[str, StoredMask], home: Path) -> None:
    """One of the two may have been edited, and only the user knows which."""

    def differs(key: str) -> bool:
        segment = resample(segments[key].image, Grid.of(masks[key].image), sitk.sitkNearestNeighbor)
        return volume_cm3(segment != (masks[key].image != 0)) > 0

    if masks.keys() != segments.keys() or any(map(differs, masks)):
        raise BrainSegError(
            f"The masks and the segmentation in {home} differ. Give the one that you edited: "
            f"{home / 'masks'} or {home / SEGMENTATION_FILE}."
        )
