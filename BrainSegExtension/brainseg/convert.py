"""Masks to RTSTRUCT and back."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from typing import Any

import pydicom
import SimpleITK as sitk

from brainseg.align.grids import Grid, in_lps_order
from brainseg.catalogue import ALGORITHMS, INTERPRETED_TYPES, Colour, usual_interpreted_type
from brainseg.errors import BrainSegError
from brainseg.networks.card import BUNDLED_MODELS
from brainseg.read.dicom_folder import patient_of
from brainseg.read.dicom_series import DicomSeries
from brainseg.read.drawn import check_drawn_for, check_same_pose
from brainseg.read.rtstruct import read_rtstruct
from brainseg.read.scan import DicomSource, StrPath, fingerprint, paths_of, read_mask, read_series
from brainseg.structures.masks import mask_on, volume_cm3
from brainseg.write.atomic import replacing
from brainseg.write.dicom_object import MANUFACTURER
from brainseg.write.folder import replacing_folder
from brainseg.write.images import write_image
from brainseg.write.names import UniqueNames, file_stem
from brainseg.write.rtstruct import Holes, Roi, write_rtstruct

_COLOURS = [(230, 70, 60), (60, 160, 230), (90, 200, 90), (240, 200, 50), (190, 110, 220)]


def export_rtstruct(
    images: DicomSource,
    masks: Mapping[str, StrPath | sitk.Image] | Iterable[tuple[str, StrPath | sitk.Image]],
    out: StrPath,
    *,
    types: Mapping[str, str] | None = None,
    colours: Mapping[str, Colour] | None = None,
    algorithms: Mapping[str, str] | None = None,
    label: str = "BrainSeg",
    holes: Holes = "keyhole",
    series: str | None = None,
    report: Callable[[str], None] = lambda _: None,
) -> list[str]:
    """Write named masks as a structure set on `images`. Returns the names left out as empty.

    `types`, `colours` and `algorithms` are by mask name. The default algorithm is SEMIAUTOMATIC,
    since a mask in a file may have been edited.
    """
    named = list(masks.items() if isinstance(masks, Mapping) else masks)
    types, colours, algorithms = types or {}, colours or {}, algorithms or {}
    if unknown := {*types, *colours, *algorithms} - {name for name, _ in named}:
        raise BrainSegError(f"There is no mask named {', '.join(sorted(unknown))}.")
    target = read_series(images, series)
    grid = Grid(target.size, target.to_patient)
    if unconfirmed := check_drawn_for(target, grid, paths_of(source for _, source in named)):
        _check_same_head(target, unconfirmed)
    _check_replaceable(Path(out), target)
    rois, empty = [], []
    for (name, source), colour in zip(named, cycle(_COLOURS), strict=False):
        image = read_mask(source)
        mask = mask_on(grid, image, name)
        kind = _one_of(INTERPRETED_TYPES, types.get(name) or usual_interpreted_type(name))
        algorithm = _one_of(ALGORITHMS, algorithms.get(name, "SEMIAUTOMATIC"))
        if volume_cm3(mask):
            rois.append(Roi(name, mask, colours.get(name, colour), kind, algorithm))
            apart = Grid.of(image).corners_apart_mm(grid)
            elsewhere = ". It was drawn on another grid: check that it is of these images"
            report(f"{name}: {volume_cm3(mask):.2f} cm³{elsewhere if apart > 1 else ''}.")
        else:
            empty.append(name)
    if not rois:
        raise BrainSegError("Every mask is empty, so there is nothing to export.")
    try:
        with replacing(Path(out)) as temporary:
            write_rtstruct(temporary, target, rois, label, holes)
    except OSError as error:
        raise BrainSegError(f"Cannot write {out}: {error.strerror}.") from error
    return empty


def _check_same_head(series: DicomSeries, summaries: dict[Path, dict[str, Any]]) -> None:
    """The very image passes at once. A copy that was filtered or resampled needs the network."""
    image, pose = series.read_image(), None
    own = fingerprint(image)
    doubtful = {path: s for path, s in summaries.items() if s.get("t1c_fingerprint") != own}
    if doubtful and series.header.get("Modality") == "MR":
        from brainseg.align.head import find_head
        from brainseg.networks.model import load_model
        from brainseg.predict.device import Runner, choose_device

        finder, run = load_model(BUNDLED_MODELS / "anatomy"), Runner(choose_device("cpu"))
        pose = find_head(in_lps_order(image), finder, run, "series").pose
    for path, summary in doubtful.items():
        check_same_pose(pose, summary, path)


def _one_of(allowed: tuple[str, ...], value: str) -> str:
    if value.strip().upper() not in allowed:
        raise BrainSegError(f"'{value}' is not one of {', '.join(allowed)}.")
    return value.strip().upper()


def _check_replaceable(out: Path, series: DicomSeries) -> None:
    if out.is_dir():
        raise BrainSegError(f"{out} is a folder. Give the name of the file to write.")
    if not (out.exists() and out.stat().st_size):
        return
    with suppress(Exception):  # whatever cannot be read is not ours either
        header = pydicom.dcmread(out, stop_before_pixels=True)
        is_draft = (header.Manufacturer, header.ApprovalStatus) == (MANUFACTURER, "UNAPPROVED")
        if is_draft and patient_of(header) == patient_of(series.header):
            return
    raise BrainSegError(
        f"{out} exists and is not a draft from BrainSeg for this patient. Choose another name."
    )


def import_rtstruct(
    images: DicomSource, rtstruct: StrPath, out: StrPath, *, series: str | None = None
) -> list[tuple[str, Path | None]]:
    """Write each ROI as `out/NAME.nii.gz` on the grid of `images`; returns names and files.

    An ROI that was never drawn, or that misses the images, gets no file: an empty mask would
    claim that there is no such structure.
    """
    target = read_series(images, series)
    stems = UniqueNames(200)
    written: list[tuple[str, Path | None]] = []
    with replacing_folder(Path(out), "import") as folder:
        for name, mask in read_rtstruct(Path(rtstruct), target):
            if mask is None or not volume_cm3(mask):
                written.append((name, None))
                continue
            file = f"{stems.claim(file_stem(name))}.nii.gz"
            write_image(mask, folder / file)
            written.append((name, Path(out, file)))
        if not any(file for _, file in written):
            raise BrainSegError(f"No ROI in {rtstruct} has a contour on these images.")
    return written
