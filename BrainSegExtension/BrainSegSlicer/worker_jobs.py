"""What the worker can do. Each job is a thin call into the core."""

from collections import Counter
from collections.abc import Callable
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

import brainseg
from brainseg.anatomy import atlas
from brainseg.core.dates import check_dates
from brainseg.core.errors import BrainSegError
from brainseg.core.extras import Extras
from brainseg.core.findings import Finding
from brainseg.core.grids import Grid, placed, resample
from brainseg.core.progress import ProgressCallback
from brainseg.core.record import ResultRecord
from brainseg.io.dicom.contour_files import contour_file_at
from brainseg.io.dicom.folder import find_series
from brainseg.io.dicom.series import DicomSeries
from brainseg.io.identity import drawn_on
from brainseg.io.scan import Scan, Source, fingerprint, read_scans, read_series
from brainseg.io.scratch import scratch_folder
from brainseg.io.stored_mask import StoredMask, on_grid_with_record
from brainseg.io.training_case import write_training_case
from brainseg.networks.device import Runner, choose_device
from brainseg.reports.result_page import write_report
from brainseg.tasks.registry import get_task
from brainseg.tasks.result import Result
from brainseg.workflows import pipeline
from brainseg.workflows.adopting import Contours, plan, plan_request
from brainseg.workflows.convert import export_contours
from brainseg.workflows.exam_reading import check_patient
from brainseg.workflows.followup.rano import RANO_CAUTION
from brainseg.workflows.followup.run import followup
from brainseg.workflows.followup.visits import Exam
from brainseg.workflows.lesion_measuring import with_lesion_measures
from brainseg.workflows.new_study import export_new_study
from brainseg.workflows.segmenting import segment
from brainseg.workflows.series_choice import WEIGHTING_OF, ChosenScan
from BrainSegSlicer import protocol
from BrainSegSlicer.protocol import (
    Draft,
    Echo,
    Export,
    Extend,
    FollowClicks,
    FollowUp,
    Growth,
    Lines,
    LoadContours,
    Relabel,
    SaveCase,
    Send,
    Standing,
    WriteReport,
    Written,
)
from BrainSegSlicer.voxel_images import (
    image_from,
    images_from,
    mask_box_from,
    masks_on,
    voxels_from,
)
from BrainSegSlicer.voxels import Voxels
from BrainSegSlicer.worker_choice import choose_inputs
from BrainSegSlicer.worker_clicks import follow_clicks, keep_exam, relabel, rethreshold

_DAYS_A_MONTH = 365.25 / 12


def _segment(request: protocol.Segment, progress: ProgressCallback) -> Draft:
    images = images_from(request.volumes)
    inputs: dict[str, Source] = {**images}
    for name in WEIGHTING_OF.keys() & request.suggested:
        inputs[name] = ChosenScan(read_scans({name: images[name]}, {})[name].image)
    inputs |= {kind: paths if len(paths) > 1 else paths[0] for kind, paths in request.files.items()}
    extras = Extras(
        contrast_confirmed=request.contrast_confirmed,
        dates_confirmed=request.dates_confirmed,
        patient_confirmed=request.patient_confirmed,
    )
    if "p" in get_task(request.task).sequences:
        p, q = astuple(request.thresholds)
        extras = replace(extras, p_threshold_percent=p, q_threshold_percent=q)
    result = segment(
        request.task,
        inputs,
        model=request.model,
        device=request.device,
        operated=request.operated,
        extras=extras,
        progress=progress,
    )
    result = result.including({}, _check_files_belong(result, request))
    # A lesion that is added on the other side is then measured at once.
    result = with_lesion_measures(result, Runner(choose_device(result.device)), atlas.SIDES)
    keep_exam(request.exam_id, result.task, result.exam, request.device)
    masks = {key: mask_box_from(mask) for key, mask in result.masks.items()}
    maps = {name: voxels_from(image) for name, image in result.maps.items()}
    return Draft(_own_record(result, request), masks, maps)


def _check_files_belong(result: Result, request: protocol.Segment) -> list[Finding]:
    """The volumes came as bare voxels, so the core could not hold the files against them."""
    if not (request.files and request.dicom_file):
        return []
    scans = {name: scan for name, scan in result.scans.items() if scan.series}
    scans[result.reference_name] = Scan(
        result.reference.image, find_series([Path(request.dicom_file)])[0]
    )
    dates = {name: scan.series.date for name, scan in scans.items() if scan.series}
    findings = check_patient(scans, request.patient_confirmed)
    return findings + check_dates(dates, result.reference_name, request.dates_confirmed)


def _own_record(result: Result, request: protocol.Segment) -> ResultRecord:
    """In the segmentation's own coordinates, which are those of the file that Slicer saves."""
    grid = Grid(result.exam.grid.size, np.array(request.own_to_lps))
    record = result.record.moved(grid.to_patient @ np.linalg.inv(result.exam.grid.to_patient))
    image = placed(sitk.Image(result.reference.image), grid.to_patient)
    series = find_series([Path(request.dicom_file)]) if request.dicom_file else []
    samples = record.drawn_on.brain_samples if record.drawn_on else None
    place = drawn_on(grid, series[0].header if series else None, samples)
    return replace(record, drawn_on=place, t1c_fingerprint=fingerprint(image))


def _load_contours(request: LoadContours, progress: ProgressCallback) -> Draft:
    if not contour_file_at(Path(request.path)):
        raise BrainSegError(f"{request.path} is neither an RTSTRUCT nor a DICOM Segmentation.")
    _check_unmoved(image_from(request.volume), read_series(request.files))
    extras = Extras(
        planning_image=request.planning_files or None,
        dates_confirmed=request.dates_confirmed,
        patient_confirmed=request.patient_confirmed,
    )
    result = plan(
        request.task,
        {request.sequence: request.files},
        request.path,
        device=request.device,
        extras=extras,
        progress=progress,
    )
    grid = _grid_of(request.volume)
    stored = {key: StoredMask(mask, key, result.record) for key, mask in result.masks.items()}
    masks, record = on_grid_with_record(stored, grid)
    assert record and result.record.drawn_on
    place = drawn_on(grid, result.reference.header, result.record.drawn_on.brain_samples)
    record = replace(record, drawn_on=place, to_planning_image=None)
    return Draft(record, {key: mask_box_from(mask) for key, mask in masks.items()})


def _contours(standing: Standing, grid: Grid) -> Contours:
    """On `grid`, which may hold the volume's voxels in another order."""
    masks = masks_on(_grid_of(standing.volume), standing)
    stored = {s.key: StoredMask(mask, s.title, standing.record) for s, mask in masks.items()}
    moved_masks, record = on_grid_with_record(stored, grid)
    return Contours({structure: moved_masks[structure.key] for structure in masks}, record)


def _grid_of(voxels: Voxels) -> Grid:
    return Grid(voxels.array.shape[2::-1], voxels.to_lps)


def _plan(
    standing: Standing,
    extras: Extras,
    progress: ProgressCallback,
    files: list[str] | None = None,
    out: Path | None = None,
    further: dict[str, Voxels] | None = None,
) -> Result:
    task = get_task(standing.task)
    inputs = {standing.sequence: files or image_from(standing.volume), **images_from(further or {})}
    request = pipeline.Request(
        task=task, inputs=inputs, out=out, device=standing.device, extras=extras
    )
    return plan_request(request, lambda setting: _contours(standing, setting.exam.grid), progress)


def _extend(request: Extend, progress: ProgressCallback) -> Draft:
    extras = replace(Extras.for_targets(request.targets), organs=request.organs)
    result = _plan(request.standing, extras, progress, further=request.further)
    before = {each.structure.key: each.mask for each in request.standing.outlines}
    lattice = request.standing.volume.to_lps
    made = [
        k
        for k, now in result.checksums.items()
        if k not in before or before[k].checksum(lattice) != now
    ]
    return Draft(result.record, {key: mask_box_from(result.masks[key]) for key in made})


def _report(request: WriteReport, progress: ProgressCallback) -> Written:
    write_report(_plan(request.standing, Extras(), progress), Path(request.out))
    return Written(request.out)


def _export(request: Export, progress: ProgressCallback) -> Written:
    content, standing = request.content, request.content.standing
    if content.files:
        progress(0.1, "Checking the original DICOM")
        _check_unmoved(image_from(standing.volume), read_series(content.files))
    if content.is_plan:
        extras = replace(
            Extras.for_targets(content.targets),
            planning_image=content.planning_files or None,
            axial_reformat=content.axial_reformat,
            seg=content.seg,
            dates_confirmed=content.dates_confirmed,
            patient_confirmed=content.patient_confirmed,
        )
        _plan(standing, extras, progress, content.files, Path(request.out))
        return Written(request.out)
    progress(0.6, "Writing the structure set")
    series = read_series(content.files)
    contours = _contours(standing, series.grid)
    export_contours(Path(request.out), series, contours.masks, contours.record)
    return Written(request.out)


def _export_new_study(request: protocol.ExportNewStudy, progress: ProgressCallback) -> Written:
    progress(0.3, "Writing the images and the structure set")
    standing = request.standing
    image, masks = image_from(standing.volume), masks_on(_grid_of(standing.volume), standing)
    export_new_study(Path(request.out), image, masks, standing.record, request.fields)
    return Written(request.out)


def _echo(request: Echo, _: ProgressCallback) -> Lines:
    brainseg.echo(request.to)
    return Lines([str(request.to)])


def _send(request: Send, progress: ProgressCallback) -> Lines:
    with scratch_folder() as scratch:
        _export(Export(request.content, str(scratch / "export")), progress)
        deliveries = brainseg.send(scratch / "export", request.to, progress=progress)
    kinds = Counter((_kind_of(sent.path), sent.status) for sent in deliveries)
    lines = [f"{count} {kind}: {status}" for (kind, status), count in kinds.items()]
    return Lines([f"Sent to {request.to}.", *lines])


def _kind_of(file: Path) -> str:
    return "image" if file.stem.isdigit() else "SEG" if file.stem == "seg" else "RTSTRUCT"


def _follow_up(request: FollowUp, progress: ProgressCallback) -> Growth:
    exams = [
        Exam({each.sequence: image_from(each.volume)}, day, _contours(each, _grid_of(each.volume)))
        for day, each in request.exams.items()
    ]
    first = next(iter(request.exams.values()))
    course = followup(first.task, exams, device=first.device, progress=progress)
    start = course.visits[0].date
    series = {
        track.title: [
            ((m.date - start).days / _DAYS_A_MONTH, m.volume_cm3 or 0) for m in track.judged
        ]
        for track in course.leading or course.tracks
    }
    rano = [
        f"RANO on {cells[0]}: {', '.join(filter(None, cells[2:]))}."
        for cells in (v.cells for v in course.rano[1:])
    ]
    notes = [*rano, *[RANO_CAUTION] * bool(rano), *course.notes]
    return Growth(course.summary, course.rows, series, notes)


def _check_unmoved(volume: sitk.Image, series: DicomSeries) -> None:
    """A volume keeps its DICOM attributes when it is hardened, centred or overwritten."""
    ours, theirs = Grid.of(volume), series.grid
    if ours.corners_apart_mm(theirs) < 0.5 * min(theirs.spacing):
        sparse = Grid(
            tuple(-(-n // 3) for n in theirs.size), theirs.to_patient @ np.diag([3, 3, 3, 1])
        )
        a, b = (
            sitk.GetArrayFromImage(resample(image, sparse, sitk.sitkNearestNeighbor)).ravel()
            for image in (volume, series.read_image())
        )
        if np.corrcoef(a, b)[0, 1] > 0.95:
            return
    raise BrainSegError(
        "This volume no longer matches its DICOM files: it was moved, resampled or changed after "
        "loading, so contours would be misplaced on them. Load the series again, or export "
        "through SlicerRT."
    )


def _save_case(request: SaveCase, _: ProgressCallback) -> Written:
    images, masks = images_from(request.volumes), images_from(request.masks)
    return Written(str(write_training_case(Path(request.folder), images, masks)))


_JOBS: dict[type, Callable[[Any, ProgressCallback], object]] = {
    protocol.Segment: _segment,
    FollowClicks: follow_clicks,
    protocol.Rethreshold: rethreshold,
    Relabel: relabel,
    LoadContours: _load_contours,
    Extend: _extend,
    WriteReport: _report,
    Export: _export,
    protocol.ExportNewStudy: _export_new_study,
    protocol.ChooseInputs: choose_inputs,
    Echo: _echo,
    Send: _send,
    FollowUp: _follow_up,
    SaveCase: _save_case,
}


def answer_to(request: object, progress: ProgressCallback) -> object:
    return _JOBS[type(request)](request, progress)
