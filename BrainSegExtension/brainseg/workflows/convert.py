"""Masks to RTSTRUCT and back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk

from brainseg.core.errors import BrainSegError
from brainseg.core.geometry import Matrix
from brainseg.core.masks import checksum_on, volume_cm3
from brainseg.core.names import UniqueNames, file_stem
from brainseg.core.record import ResultRecord, StructureRecord
from brainseg.core.settings import load_site
from brainseg.core.sources import DicomSource, MaskSource, StrPath, paths_of
from brainseg.core.stamps import stamp_of
from brainseg.core.structures import (
    ALGORITHMS,
    INTERPRETED_TYPES,
    Colour,
    Structure,
    as_exported,
    structure_for,
    usual_interpreted_type,
)
from brainseg.io.archives import opening_archives
from brainseg.io.atomic import replacing
from brainseg.io.contours import key_of, read_stored_mask
from brainseg.io.dicom.contour_files import read_rois
from brainseg.io.dicom.objects import MANUFACTURER, embedded_record
from brainseg.io.dicom.patients import patient_of
from brainseg.io.dicom.rtstruct_writing import Holes, Roi, rois_of, write_rtstruct
from brainseg.io.dicom.series import DicomSeries
from brainseg.io.identity import Images, check_belongs, drawn_on, is_same_patient
from brainseg.io.image_writing import write_mask
from brainseg.io.output_folder import listed_outputs, replacing_folder
from brainseg.io.scan import read_series
from brainseg.io.stored_mask import on_grid_with_record
from brainseg.planning.containment import review_targets
from brainseg.workflows.freshness import check_fresh

_COLOURS = [(230, 70, 60), (60, 160, 230), (90, 200, 90), (240, 200, 50), (190, 110, 220)]


@opening_archives()
def export_rtstruct(
    images: DicomSource,
    masks: Mapping[str, MaskSource] | Iterable[tuple[str, MaskSource]],
    out: StrPath,
    *,
    types: Mapping[str, str] | None = None,
    colours: Mapping[str, Colour] | None = None,
    algorithms: Mapping[str, str] | None = None,
    label: str = "BrainSeg",
    holes: Holes = "keyhole",
    series: str | None = None,
    same_frame: bool = False,
    report: Callable[[str], None] = lambda _: None,
) -> list[str]:
    """Write named masks as an RT Structure Set, and return the names that were left out as empty.

    Args:
        images: The DICOM series that the structure set is to refer to.
        masks: For each ROI name, a mask file or a SimpleITK image.
        out: The file to write.
        types: Interpreted types, such as "GTV", by ROI name.
        colours: Red, green and blue from 0 to 255, by ROI name.
        algorithms: By ROI name. The default is "SEMIAUTOMATIC", since a mask may have been edited.
        label: The structure set's label.
        holes: "keyhole" joins each hole to its outline, and "nested" writes it as a loop.
        series: The number or UID of one of several series.
        same_frame: Says that masks on another grid lie in the images' frame of reference.
        report: Is told each ROI's volume, and anything to review.

    Raises:
        BrainSegError: If a mask belongs to another exam, or a target is stale or too small.

    Example:
        >>> brainseg.export_rtstruct("exam/", {"GTV": "edited.nii.gz"}, "rtstruct.dcm")
    """
    named = list(masks.items() if isinstance(masks, Mapping) else masks)
    types, colours, algorithms = types or {}, colours or {}, algorithms or {}
    if unknown := {*types, *colours, *algorithms} - {name for name, _ in named}:
        raise BrainSegError(f"There is no mask named {', '.join(sorted(unknown))}.")
    target = read_series(images, series)
    grid = target.grid
    exam = Images(grid, target.header, target.read_image, partial(_head_pose, target))
    stored, unique_keys = {}, UniqueNames(60)
    for name, source in named:
        mask = read_stored_mask(source, name)
        check_belongs(mask, exam, same_frame)
        stored[unique_keys.claim(key_of(name, mask))] = mask
    placed, record = on_grid_with_record(stored, grid)
    names = dict(zip(stored, (name for name, _ in named), strict=True))
    kinds = {
        key: _one_of(INTERPRETED_TYPES, types.get(name) or usual_interpreted_type(name))
        for key, name in names.items()
    }
    structures = [
        replace(
            structure_for(key),
            title=name,
            interpreted_type=kinds[key],
            type_is_the_sites=name in types,
        )
        for key, name in names.items()
    ]
    findings = review_targets(structures, placed)
    kinds = {structure.key: structure.interpreted_type for structure in as_exported(structures)}
    sources = zip(stored, (source for _, source in named), strict=True)
    check_fresh(stored, {key: file for key, source in sources for file in paths_of([source])})
    rois, empty = [], []
    for (key, name), colour in zip(names.items(), cycle(_COLOURS), strict=False):
        algorithm = _one_of(ALGORITHMS, algorithms.get(name, "SEMIAUTOMATIC"))
        if volume := volume_cm3(placed[key]):
            rois.append(Roi(name, placed[key], colours.get(name, colour), kinds[key], algorithm))
            report(f"{name}: {volume:.2f} cm³.")
        else:
            empty.append(name)
    for finding in findings:
        report(f"Review: {finding.message}")
    _write_draft(Path(out), target, rois, _record_of(placed, record, target), label, holes)
    return empty


def export_contours(
    out: Path,
    series: DicomSeries,
    masks: Mapping[Structure, sitk.Image],
    record: ResultRecord | None,
) -> None:
    """For structures that are known to lie on the series' grid, with their own names and types."""
    by_key = {structure.key: mask for structure, mask in masks.items()}
    review_targets(list(masks), by_key)
    _write_draft(out, series, rois_of(masks, by_key), _record_of(by_key, record, series))


def _write_draft(
    out: Path,
    series: DicomSeries,
    rois: Sequence[Roi],
    record: ResultRecord,
    label: str = "BrainSeg",
    holes: Holes = "keyhole",
) -> None:
    """Replaces nothing but an earlier draft of the same patient."""
    _check_replaceable(out, series)
    if not rois:
        raise BrainSegError("Every mask is empty, so there is nothing to export.")
    try:
        with replacing(out) as temporary:
            write_rtstruct(temporary, series, rois, label, holes, record)
    except OSError as error:
        raise BrainSegError(f"Cannot write {out}: {error.strerror}.") from error


def _head_pose(series: DicomSeries, image: sitk.Image) -> Matrix | None:
    from brainseg.anatomy.head_finder import find_head
    from brainseg.networks.device import Runner, choose_device

    is_mr = series.modality == "MR"
    return find_head(image, Runner(choose_device("cpu")), "series").pose if is_mr else None


def _record_of(
    masks: Mapping[str, sitk.Image], earlier: ResultRecord | None, series: DicomSeries
) -> ResultRecord:
    """For masks on a series' grid. Any that `earlier` does not know as it stands is a person's."""
    grid = series.grid
    record = earlier or ResultRecord(task="", structures={}, findings=[], models=[])
    structures = {}
    for key, mask in masks.items():
        checksum, known = checksum_on(grid.to_patient, mask), record.structures.get(key)
        as_given = StructureRecord("given", round(volume_cm3(mask), 4), [], "person", checksum)
        structures[key] = known if known and known.checksum == checksum else as_given
    return replace(record, structures=structures, drawn_on=drawn_on(grid, series.header))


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
        patient = patient_of(series.header)
        is_known = any(patient) or header.StudyInstanceUID == series.header.StudyInstanceUID
        if is_draft and is_known and patient_of(header) == patient:
            return
    raise BrainSegError(
        f"{out} exists and is not a draft from BrainSeg for this patient. Choose another name."
    )


@opening_archives()
def import_rtstruct(
    images: DicomSource, rtstruct: StrPath, out: StrPath, *, series: str | None = None
) -> list[tuple[str, Path | None]]:
    """Write each ROI as a mask, and return each ROI's name with its file.

    An ROI that was never drawn, or that misses the images, gets no file: an empty mask would
    claim that there is no such structure.

    Args:
        images: The DICOM series on whose grid the masks are to lie.
        rtstruct: The structure set's file, or a DICOM Segmentation's.
        out: The folder that gets `NAME.nii.gz` for each ROI.
        series: The number or UID of one of several series.

    Raises:
        BrainSegError: If the structure set is of another patient or frame of reference.

    Example:
        >>> brainseg.import_rtstruct("exam/", "rtstruct.dcm", "masks/")
    """
    target = read_series(images, series)
    stems = UniqueNames(200)
    written: list[tuple[str, Path | None]] = []
    for earlier in sorted(listed_outputs(Path(out), "import"))[:1]:
        record = read_stored_mask(earlier, "").record
        if record and is_same_patient(record, target.header) is False:
            raise BrainSegError(f"{out} holds another patient's masks. Choose another folder.")
    with replacing_folder(Path(out), "import") as folder:
        record = _record_inside(Path(rtstruct), target)
        for name, mask in read_rois(Path(rtstruct), target):
            if mask is None or not volume_cm3(mask):
                written.append((name, None))
                continue
            file = f"{stems.claim(file_stem(name))}.nii.gz"
            key = load_site().key_named(name)
            stamp = stamp_of(key, _record_of({key: mask}, record, target).packed())
            write_mask(mask, stamp, folder / file)
            written.append((name, Path(out, file)))
        if not any(file for _, file in written):
            raise BrainSegError(f"No ROI in {rtstruct} has a contour on these images.")
    return written


def _record_inside(rtstruct: Path, series: DicomSeries) -> ResultRecord | None:
    """What BrainSeg wrote into a structure set, if that was for this grid."""
    with suppress(Exception):  # reading the contours names any damage that matters
        record = embedded_record(pydicom.dcmread(rtstruct, defer_size="1 MB"), rtstruct)
        if record and np.allclose(record.lattice, series.grid.to_patient, atol=1e-3):
            return record
    return None
