"""What the worker can do. Each job is a thin call into the core."""

import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
import torch  # noqa: F401 (loaded before the first click)

import brainseg
from brainseg.align.grids import Grid, index_to_patient, placed, resample
from brainseg.catalogue import Code, Structure, as_exported
from brainseg.convert import export_rtstruct
from brainseg.errors import BrainSegError
from brainseg.extras import Extras
from brainseg.growth.course import followup
from brainseg.growth.table import lesion_title, rows_of
from brainseg.growth.visits import Exam
from brainseg.pipeline import plan, segment
from brainseg.progress import ProgressCallback
from brainseg.read.dicom_series import DicomSeries
from brainseg.read.scan import read_series
from brainseg.result import Result
from brainseg.site_settings import Destination
from brainseg.structures.masks import cropped, pasted
from brainseg.structures.targets import review_targets
from brainseg.write.report import write_report
from brainseg.write.training_case import write_training_case
from BrainSegSlicer.messages import Message, Voxels

_DAYS_A_MONTH = 365.25 / 12


def _image(voxels: Voxels) -> sitk.Image:
    image = placed(
        sitk.GetImageFromArray(voxels.array, isVector=voxels.array.ndim > 3), voxels.to_lps
    )
    for key, value in voxels.header.items():
        image.SetMetaData(key, value)
    return image


def _voxels(image: sitk.Image) -> Voxels:
    return Voxels(sitk.GetArrayFromImage(image), index_to_patient(image))


def _images(named: dict[str, Voxels]) -> dict[str, sitk.Image]:
    return {name: _image(voxels) for name, voxels in named.items()}


def _segment(
    progress: ProgressCallback, task: str, volumes: dict[str, Voxels], model: str, device: str
) -> Message:
    result = segment(task, _images(volumes), model=model, device=device, progress=progress)
    return {
        "summary": result.summary(),
        "masks": {
            key: _voxels(cropped(mask)) for key, mask in result.masks.items() if result.lesions[key]
        },
        "maps": {name: _voxels(image) for name, image in result.maps.items()},
    }


def _structures(drawn: list[Message]) -> dict[Structure, sitk.Image]:
    def structure(fields: Message) -> Structure:
        tuples = {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
        return Structure(**{**fields, **tuples, "code": Code(**fields["code"])})

    return {structure(each["structure"]): _image(each["mask"]) for each in drawn}


def _plan(
    progress: ProgressCallback, request: Message, extras: Extras, out: Path | None = None
) -> Result:
    return plan(
        request["task"],
        request.get("files") or _image(request["volume"]),
        _structures(request["drawn"]),
        out,
        device=request["device"],
        extras=extras,
        drafted=request["drafted"],
        progress=progress,
    )


def _extend(progress: ProgressCallback, extras: Message, **request: Any) -> Message:
    result = _plan(progress, request, Extras(**extras))
    given = {each["structure"]["key"] for each in request["drawn"]}
    made = [
        s.key
        for s in result.structures
        if s.key not in given or (s.role == "target" and extras["targets"])
    ]
    masks = {key: _voxels(result.masks[key]).cropped() for key in made}
    return {"summary": result.summary(), "masks": masks}


def _report(progress: ProgressCallback, out: str, **request: Any) -> Message:
    write_report(_plan(progress, request, Extras()), Path(out))
    return {"path": out}


def _export(progress: ProgressCallback, out: str, extras: Message, **request: Any) -> Message:
    if files := request["files"]:
        progress(0.1, "Checking the original DICOM")
        _check_unmoved(_image(request["volume"]), read_series(files))
    if any(extras.values()):
        _plan(progress, request, Extras(**extras), Path(out))
        return {"path": out}
    progress(0.6, "Writing the structure set")
    given, grid = _structures(request["drawn"]), Grid.of(_image(request["volume"]))
    masks = {s.key: pasted(mask, grid) for s, mask in given.items()}
    structures = as_exported(given)
    review_targets(structures, masks)
    export_rtstruct(
        files,
        [(s.roi_name, masks[s.key]) for s in structures],
        out,
        types={s.roi_name: s.interpreted_type for s in structures},
        colours={s.roi_name: s.colour for s in structures},
        algorithms={s.roi_name: s.algorithm for s in structures},
    )
    return {"path": out}


def _echo(_: ProgressCallback, to: Message) -> Message:
    brainseg.echo(Destination(**to))
    return {}


def _send(progress: ProgressCallback, to: Message, **request: Any) -> Message:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "export")
        _export(progress, str(out), **request)
        deliveries = brainseg.send(out, Destination(**to), progress=progress)
    kinds = Counter(
        (
            "image"
            if sent.path.stem.isdigit()
            else "SEG"
            if sent.path.stem == "seg"
            else "RTSTRUCT",
            sent.status,
        )
        for sent in deliveries
    )
    lines = [f"{count} {kind}: {status}" for (kind, status), count in kinds.items()]
    return {"lines": [f"Sent to {Destination(**to)}.", *lines]}


def _follow_up(progress: ProgressCallback, task: str, exams: list[Message], device: str) -> Message:
    dated = [
        Exam(_image(e["volume"]), e["date"], _structures(e["drawn"]), e["drafted"]) for e in exams
    ]
    course = followup(task, dated, device=device, progress=progress)
    series: dict[str, list[tuple[float, float]]] = {}
    for each in course.measurements:
        if each.volume_cm3 is not None:
            months = (each.date - course.visits[0].date).days / _DAYS_A_MONTH
            series.setdefault(lesion_title(each), []).append((months, each.volume_cm3))
    return {"rows": rows_of(course.measurements), "series": series, "notes": course.notes}


def _check_unmoved(volume: sitk.Image, series: DicomSeries) -> None:
    """A volume keeps its DICOM attributes when it is hardened, centred or overwritten."""
    ours, theirs = Grid.of(volume), Grid(series.size, series.to_patient)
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


def _save_case(
    _: ProgressCallback, folder: str, volumes: dict[str, Voxels], masks: dict[str, Voxels]
) -> Message:
    return {"path": str(write_training_case(Path(folder), _images(volumes), _images(masks)))}


JOBS: dict[str, Callable[..., Message]] = {
    "segment": _segment,
    "extend": _extend,
    "report": _report,
    "export": _export,
    "echo": _echo,
    "send": _send,
    "follow_up": _follow_up,
    "save_case": _save_case,
}
