"""The files of one result."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import SimpleITK as sitk

from brainseg.catalogue import as_exported
from brainseg.errors import BrainSegError
from brainseg.extras import Extras
from brainseg.read.dicom_series import DicomSeries
from brainseg.read.drawn import SEGMENTATION_FILE
from brainseg.read.scan import Scan, read_series
from brainseg.result import Placed, Result
from brainseg.structures.masks import volume_cm3
from brainseg.write.dicom_series import write_mr_series
from brainseg.write.images import write_image, write_segmentation
from brainseg.write.names import file_stem
from brainseg.write.report import write_report
from brainseg.write.rtstruct import Roi, check_referable, write_rtstruct


def check_writable(reference: Scan, planning: Scan | None, extras: Extras) -> None:
    """Before the long steps: what was asked for needs DICOM images that it can refer to."""
    if (extras.seg or extras.axial_reformat) and not reference.series:
        raise BrainSegError("A DICOM SEG or an axial reformat needs the T1c as DICOM.")
    slices = reference.series.slices if reference.series and extras.seg else []
    if len({each.path for each in slices if each.frame_number}) > 1:
        raise BrainSegError("A DICOM SEG cannot refer to a series of several multi-frame files.")
    for scan in (reference, planning):
        if scan and scan.series:
            check_referable(scan.series)


def write_result(result: Result, folder: Path, extras: Extras) -> None:
    start, reference, planning = time.perf_counter(), result.reference.series, result.planning
    masks = {structure: result.masks[structure.key] for structure in as_exported(result.structures)}
    images = {f"masks/{file_stem(key)}": mask for key, mask in result.masks.items()}
    images |= {f"maps/{name}": image for name, image in result.maps.items()}
    if planning:
        images |= {f"planning/masks/{file_stem(k)}": mask for k, mask in planning.masks.items()}
    with ThreadPoolExecutor(2) as pool:  # compressing releases the interpreter's lock
        jobs = [pool.submit(write_segmentation, masks, folder / SEGMENTATION_FILE)]
        jobs += [
            pool.submit(write_image, image, folder / f"{name}.nii.gz")
            for name, image in images.items()
        ]
        if planning and planning.scan.series:
            _write_structure_set(result, planning.masks, planning.scan.series, folder)
        elif reference:
            _write_structure_set(result, result.masks, reference, folder)
        if reference and result.axial:
            _write_reformat(result, result.axial, reference, folder / "axial")
        drawn = {s: mask for s, mask in masks.items() if result.lesions[s.key]}
        if reference and extras.seg and drawn:
            from brainseg.write.seg import write_seg

            write_seg(folder / "seg.dcm", reference, drawn)
        before_report = time.perf_counter()
        write_report(result, folder / "report.html", extras.name_patient)
        result.seconds["report"] = time.perf_counter() - before_report
        for job in jobs:
            job.result()
    result.seconds["write"] = time.perf_counter() - start
    (folder / "result.json").write_text(json.dumps(result.summary(), indent=2) + "\n")


def _write_structure_set(
    result: Result, masks: dict[str, sitk.Image], series: DicomSeries, folder: Path
) -> None:
    rois = [
        Roi(s.roi_name, masks[s.key], s.colour, s.interpreted_type, s.algorithm)
        for s in as_exported(result.structures)
        if volume_cm3(masks[s.key])
    ]
    if rois:
        write_rtstruct(folder / "rtstruct.dcm", series, rois)


def _write_reformat(result: Result, axial: Placed, source: DicomSeries, folder: Path) -> None:
    write_mr_series(folder, axial.scan.image, source.header, "Axial reformat by BrainSeg", source)
    _write_structure_set(result, axial.masks, read_series(folder), folder)
