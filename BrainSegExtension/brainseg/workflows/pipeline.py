"""Read, draw, add what a plan needs, and write: the one path that every interface takes."""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from brainseg.core.dates import check_dates
from brainseg.core.errors import BrainSegError
from brainseg.core.extras import PLANNING, Extras
from brainseg.core.findings import Finding
from brainseg.core.progress import Steps
from brainseg.core.sequences import STAND_ALONE, leader_of, title_of
from brainseg.core.settings import load_site
from brainseg.core.sources import StrPath, paths_of
from brainseg.core.stamps import STAMP_FIELD, stamp_of
from brainseg.io.archives import opening_archives
from brainseg.io.output_folder import replacing_folder
from brainseg.io.scan import Scan, Source
from brainseg.maps.make import MapOptions
from brainseg.tasks.result import Result
from brainseg.tasks.task import Task
from brainseg.workflows.exam_reading import check_patient, read_exam, read_planning_image
from brainseg.workflows.result_files import (
    check_edits_survive,
    check_writable,
    replaceable_record,
    write_result,
)

if TYPE_CHECKING:  # torch loads while the images are read
    from brainseg.networks.device import Runner

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Request:
    task: Task
    inputs: Mapping[str, Source]
    scans: dict[str, Scan] | None = None
    """The inputs, if they have been read already."""
    planning: Scan | None = None
    """A planning image that has been read already. One in `extras` goes before it."""
    out: StrPath | None = None
    device: str = "auto"
    series: Mapping[str, str] = field(default_factory=dict)
    maps: MapOptions = MapOptions()
    extras: Extras = Extras()
    other_files: Sequence[Path] = ()
    """Further inputs, which the result must not replace."""
    same_case: bool = False
    findings: Sequence[Finding] = ()
    """What the caller has to tell the reviewer."""


@opening_archives()
def run_pipeline(
    request: Request, draw: Callable[[dict[str, Scan], Scan | None, "Runner"], Result], steps: Steps
) -> Result:
    """`draw` makes the task's own structures from the images, beside any planning image."""
    task, out = request.task, request.out
    extras = task.checked_extras(request.extras)
    if out == "":
        raise BrainSegError("The name of the output folder is empty.")
    load_site()  # a mistake in it is better found now
    files = [*paths_of([*request.inputs.values(), extras.planning_image]), *request.other_files]
    with nullcontext() if out is None else replacing_folder(Path(out), "segment", files) as folder:
        scans, planning, findings = _read(request, steps)
        planning, earlier = planning or request.planning, None
        if out is not None:
            reference = scans[task.reference_among(scans)]
            findings += check_writable(reference, planning, extras)
            earlier = replaceable_record(Path(out), reference, request.same_case)
        from brainseg.networks.device import Runner, choose_device
        from brainseg.workflows.lesion_measuring import with_lesion_measures
        from brainseg.workflows.planning import with_extras

        run = Runner(choose_device(request.device))
        _log.info("Running the task %s on the device %s", task.key, run.device.type)
        result = draw(scans, planning, run)
        with steps.step("measures", 0.75, "Measuring"):
            result = with_lesion_measures(result, run)
        result = with_extras(result, extras, planning, run, steps)
        if run.fallback_reason:
            message = f"Finished on the CPU after an error on {run.fallback_reason}."
            findings.append(Finding("finished_on_cpu", message))
        result = replace(
            result.including({}, [*findings, *request.findings]),
            device=run.device.type,
            seconds=steps.seconds,
        )
        _log.info("Findings: %s", ", ".join(each.code for each in result.findings) or "none")
        if out is not None and earlier:
            check_edits_survive(Path(out), earlier, result.record)
        if folder:
            steps.report(0.85, "Writing the result")
            write_result(result, folder, extras)
    steps.report(1.0, "Done")
    return stamped(result)


def stamped(result: Result) -> Result:
    """Its masks carry their record in memory too, so that they cannot stray to another exam."""
    placements = [(result.masks, result.record)]
    if result.planning:
        placements.append((result.planning.masks, result.record_on(result.planning)))
    for masks, record in placements:
        packed = record.packed()
        for key, mask in masks.items():
            mask.SetMetaData(STAMP_FIELD, stamp_of(key, packed))
    return result


def _read(request: Request, steps: Steps) -> tuple[dict[str, Scan], Scan | None, list[Finding]]:
    series, extras = dict(request.series), request.extras
    doing = "Correcting and fitting the diffusion images" if "dwi" in request.inputs else "Reading"
    with steps.step("read", 0.0, doing), ThreadPoolExecutor(1) as pool:
        loading = pool.submit(import_module, "torch")  # as slow as reading, so they overlap
        for_planning = series.pop(PLANNING, None)
        scans = request.scans or read_exam(
            request.task, request.inputs, series, request.maps, request.device, extras
        )
        planning = read_planning_image(extras.planning_image, for_planning)
        loading.result()
    everything = scans | ({PLANNING: planning} if planning else {})
    for name, scan in everything.items():
        spacing = " x ".join(f"{mm:.2f}" for mm in scan.image.GetSpacing())
        _log.info("%s: %s voxels of %s mm", title_of(name), scan.image.GetSize(), spacing)
    dates = {
        n: s.series.date if s.series else None
        for n, s in everything.items()
        if leader_of(n) == n or n in STAND_ALONE
    }
    reference = request.task.reference_among(scans)
    if request.scans:  # their own names and dates were accepted when they were read
        everything = {name: everything[name] for name in everything.keys() & {reference, PLANNING}}
    findings = check_patient(everything, extras.patient_confirmed)
    dates = {name: day for name, day in dates.items() if name in everything}
    return scans, planning, findings + check_dates(dates, reference, extras.dates_confirmed)
