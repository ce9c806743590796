"""The files of one result."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import SimpleITK as sitk

from brainseg.core.errors import BrainSegError
from brainseg.core.extras import Extras
from brainseg.core.findings import Finding
from brainseg.core.names import file_stem
from brainseg.core.record import ResultRecord
from brainseg.core.stamps import stamp_of
from brainseg.core.structures import as_exported
from brainseg.io.dicom.mr_writing import write_mr_series
from brainseg.io.dicom.rtstruct_writing import (
    check_referable,
    rois_of,
    why_not_referable,
    write_rtstruct,
)
from brainseg.io.dicom.series import DicomSeries
from brainseg.io.identity import is_same_patient
from brainseg.io.image_writing import write_image, write_mask, write_segmentation
from brainseg.io.output_folder import listed_outputs
from brainseg.io.result_folder import RECORD_FILE, SEGMENTATION_FILE, is_result_folder, read_record
from brainseg.io.scan import Scan, fingerprint, read_series
from brainseg.reports.result_page import write_report
from brainseg.tasks.result import Placed, Result


def check_writable(reference: Scan, planning: Scan | None, extras: Extras) -> list[Finding]:
    """Before the long steps: what was asked for needs DICOM images that it can refer to."""
    if (extras.seg or extras.axial_reformat) and not reference.series:
        raise BrainSegError("A DICOM SEG or an axial reformat needs the T1c as DICOM.")
    slices = reference.series.slices if reference.series and extras.seg else []
    if len({each.path for each in slices if each.frame_number}) > 1:
        raise BrainSegError("A DICOM SEG cannot refer to a series of several multi-frame files.")
    if reference.series and extras.seg and not reference.series.stack.is_regular:
        raise BrainSegError("A DICOM SEG cannot refer to tilted or unevenly spaced slices.")
    for scan in (planning, reference if extras.seg or extras.axial_reformat else None):
        if scan and scan.series:
            check_referable(scan.series)
    reason = (
        reference.series
        and not (planning and planning.series)
        and why_not_referable(reference.series)
    )
    return [Finding("no_structure_set", f"No RTSTRUCT was written. {reason}")] if reason else []


def replaceable_record(out: Path, reference: Scan, same_case: bool) -> ResultRecord | None:
    """That of an earlier result in `out`, which gives way only to one of the same patient.

    With `same_case`, a cohort's layout vouches for the patient where the files do not say.
    """
    if not (is_result_folder(out) and out / RECORD_FILE in listed_outputs(out, "segment")):
        return None
    earlier = read_record(out)
    if (same_patient := is_same_patient(earlier, reference.header)) is None:
        if earlier.t1c_fingerprint:
            same_image = earlier.t1c_fingerprint == fingerprint(reference.image)
        else:
            same_image = any(
                each.size == reference.image.GetSize() for each in earlier.inputs.values()
            )
        same_patient = same_case or same_image
    if not same_patient:
        raise BrainSegError(
            f"{out} holds the result of another patient or exam. Choose another output folder."
        )
    return earlier


def check_edits_survive(out: Path, earlier: ResultRecord, new: ResultRecord) -> None:
    """A person's structure gives way only to a person's, and clicks never to a plain draft."""
    authors = {key: each.drawn_by for key, each in new.structures.items()}
    is_corrected = not {"person", "clicks"}.isdisjoint(authors.values())
    edited = [
        key
        for key, each in earlier.structures.items()
        if (each.drawn_by == "person" and authors.get(key) != "person")
        or (each.drawn_by == "clicks" and not is_corrected)
    ]
    if edited:
        raise BrainSegError(
            f"{out} holds edited structures ({', '.join(edited)}), which this run would "
            "replace. Choose another output folder."
        )


def write_result(result: Result, folder: Path, extras: Extras) -> None:
    start, reference, planning = time.perf_counter(), result.reference.series, result.planning
    masks = {structure: result.masks[structure.key] for structure in as_exported(result.structures)}
    with ThreadPoolExecutor(2) as pool:  # compressing releases the interpreter's lock

        def write_masks(home: Path, named: dict[str, sitk.Image], record: ResultRecord) -> None:
            packed = record.packed()
            for key, mask in named.items():
                path = home / "masks" / f"{file_stem(key)}.nii.gz"
                jobs.append(pool.submit(write_mask, mask, stamp_of(key, packed), path))

        jobs = [
            pool.submit(
                write_segmentation, masks, result.record.packed(), folder / SEGMENTATION_FILE
            )
        ]
        write_masks(folder, result.masks, result.record)
        for name, image in result.maps.items():
            jobs.append(pool.submit(write_image, image, folder / f"maps/{name}.nii.gz"))
        if planning:
            write_masks(
                folder / "planning", planning.masks, on_planning := result.record_on(planning)
            )
        if planning and planning.scan.series:
            _write_structure_set(result, planning.masks, on_planning, planning.scan.series, folder)
        elif reference and not why_not_referable(reference):
            _write_structure_set(result, result.masks, result.record, reference, folder)
        if reference and result.axial:
            _write_reformat(result, result.axial, reference, folder / "axial")
        drawn = {s: mask for s, mask in masks.items() if result.lesions[s.key]}
        if reference and extras.seg and drawn:
            from brainseg.io.dicom.seg import write_seg

            write_seg(folder / "seg.dcm", reference, drawn, result.record)
        before_report = time.perf_counter()
        write_report(result, folder / "report.html", extras.name_patient)
        result.seconds["report"] = time.perf_counter() - before_report
        for job in jobs:
            job.result()
    result.seconds["write"] = time.perf_counter() - start
    (folder / RECORD_FILE).write_text(json.dumps(result.summary(), indent=2) + "\n")


def _write_structure_set(
    result: Result,
    masks: dict[str, sitk.Image],
    record: ResultRecord,
    series: DicomSeries,
    folder: Path,
) -> None:
    if rois := rois_of(result.structures, masks):
        write_rtstruct(folder / "rtstruct.dcm", series, rois, record=record)


def _write_reformat(result: Result, axial: Placed, source: DicomSeries, folder: Path) -> None:
    write_mr_series(folder, axial.scan.image, source.header, "Axial reformat by BrainSeg", source)
    series = read_series(folder)
    record = result.record_on(replace(axial, scan=Scan(axial.scan.image, series)))
    _write_structure_set(result, axial.masks, record, series, folder)
