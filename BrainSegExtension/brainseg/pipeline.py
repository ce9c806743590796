"""Read, align, predict, make structures, write: the one path that every interface takes."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import SimpleITK as sitk

from brainseg.align.grids import Grid, in_lps_order
from brainseg.catalogue import Structure
from brainseg.errors import BrainSegError
from brainseg.extras import PLANNING, Extras
from brainseg.maps.make import MapOptions
from brainseg.networks.card import BUNDLED_MODELS, model_folder, read_card
from brainseg.progress import ProgressCallback, Steps
from brainseg.read.drawn import Drawn, check_drawn_for, check_same_pose, read_drawn
from brainseg.read.exam import read_exam, read_planning_image
from brainseg.read.scan import ImageSource, Scan, StrPath, paths_of
from brainseg.result import Finding, Result
from brainseg.site_settings import load_site
from brainseg.structures.given import given_result, named_masks
from brainseg.structures.review import delineate
from brainseg.tasks import Task, get_task, title_of
from brainseg.write.folder import replacing_folder
from brainseg.write.result_files import check_writable, write_result

if TYPE_CHECKING:
    from brainseg.predict.device import Runner

_NO_EXTRAS = Extras()


def segment(
    task: str,
    inputs: Mapping[str, ImageSource],
    out: StrPath | None = None,
    *,
    model: StrPath | None = None,
    device: str = "auto",
    series: Mapping[str, str] | None = None,
    bval: StrPath | None = None,
    bvec: StrPath | None = None,
    extras: Extras = _NO_EXTRAS,
    progress: ProgressCallback | None = None,
) -> Result:
    """Draw a task's structures, and write the result into the folder `out` if one is given.

    `inputs` maps each sequence to a DICOM folder, an image file or a SimpleITK image. Where a
    folder holds several series, `series` names one for a sequence by its number or UID.
    """
    declared, steps = get_task(task), Steps(progress)
    folder = model_folder(declared, model)
    read_card(folder, declared).check_inputs(declared, inputs.keys())
    extras.check(declared)

    def draw(scans: dict[str, Scan], run: "Runner") -> Result:
        return _draw(declared, scans, folder, run, steps)

    maps = MapOptions(bval, bvec)
    return _run(declared, inputs, series or {}, maps, extras, draw, device, out, steps)


def plan(
    task: str,
    t1c: ImageSource,
    masks: StrPath | Mapping[str, StrPath | sitk.Image] | Mapping[Structure, sitk.Image],
    out: StrPath | None = None,
    *,
    device: str = "auto",
    series: Mapping[str, str] | None = None,
    extras: Extras = _NO_EXTRAS,
    drafted: Mapping[str, object] | None = None,
    progress: ProgressCallback | None = None,
) -> Result:
    """As `segment`, but with the structures as they now stand, edits included.

    `masks` is a result folder, a folder of masks, a Slicer segmentation, or masks by name.
    `drafted` is the summary of the result that named masks began as.
    """
    declared, steps = get_task(task), Steps(progress)
    extras.check(declared)
    if isinstance(masks, Mapping):
        drawn, structures = Drawn({}, dict(drafted or {})), named_masks(declared, masks)
        files = paths_of(masks.values())
    else:
        drawn = read_drawn(Path(masks))
        structures, files = named_masks(declared, drawn.masks, drawn.summary), [Path(masks)]

    def adopt(scans: dict[str, Scan], run: "Runner") -> Result:
        from brainseg.align.head import find_head
        from brainseg.networks.model import load_model

        unconfirmed = check_drawn_for(scans["t1c"].series, Grid.of(scans["t1c"].image), files)
        with steps.step("align", 0.35, "Finding the head"):
            finder = load_model(BUNDLED_MODELS / "anatomy")
            anatomy = find_head(in_lps_order(scans["t1c"].image), finder, run, title_of("t1c"))
        for path, summary in unconfirmed.items():
            check_same_pose(anatomy.pose, summary, path)
        return given_result(declared, scans["t1c"], anatomy, structures, drawn.summary, finder.card)

    inputs = {"t1c": t1c}
    return _run(
        declared, inputs, series or {}, MapOptions(), extras, adopt, device, out, steps, files
    )


def _run(
    task: Task,
    inputs: Mapping[str, ImageSource],
    series: Mapping[str, str],
    maps: MapOptions,
    extras: Extras,
    draw: Callable[[dict[str, Scan], "Runner"], Result],
    device: str,
    out: StrPath | None,
    steps: Steps,
    other_files: list[Path] | None = None,
) -> Result:
    if out == "":
        raise BrainSegError("The name of the output folder is empty.")
    load_site()  # a mistake in it is better found now
    files = paths_of([*inputs.values(), extras.planning_image]) + (other_files or [])
    output = nullcontext() if out is None else replacing_folder(Path(out), "segment", files)
    with output as folder:
        doing = "Correcting and fitting the diffusion images" if "dwi" in inputs else "Reading"
        with steps.step("read", 0.0, doing), ThreadPoolExecutor(1) as pool:
            loading = pool.submit(import_module, "torch")  # as slow as reading, so they overlap
            scans = read_exam(inputs, {k: v for k, v in series.items() if k != PLANNING}, maps)
            planning = read_planning_image(extras.planning_image, series.get(PLANNING), scans)
            loading.result()
        if folder:
            check_writable(scans[task.sequences[0]], planning, extras)
        from brainseg.planning import with_extras
        from brainseg.predict.device import Runner, choose_device

        run = Runner(choose_device(device))
        result = with_extras(draw(scans, run), extras, planning, run, steps)
        if run.fallback_reason:
            message = f"Finished on the CPU after an error on {run.fallback_reason}."
            result.findings.append(Finding("finished_on_cpu", message))
        result = replace(result, device=run.device.type, seconds=steps.seconds)
        if folder:
            steps.report(0.85, "Writing the result")
            write_result(result, folder, extras)
    steps.report(1.0, "Done")
    return result


def _draw(task: Task, scans: dict[str, Scan], folder: Path, run: "Runner", steps: Steps) -> Result:
    from brainseg.networks.model import load_model
    from brainseg.predict.job import aligned_job, predictor_of

    job, findings = aligned_job(task, scans, load_model(folder, task), run, steps)
    with steps.step("predict", 0.55, "Contouring"):
        prediction = predictor_of(task).predict(job)
        findings += prediction.findings

    structures = task.drawn(prediction.probabilities, prediction.by_rule)
    masks: dict[str, sitk.Image] = {}
    lesions = {}
    with steps.step("structures", 0.75, "Measuring"):
        for structure in structures:
            key, spacing = structure.key, job.model.card.spacing_mm
            masks[key], lesions[key], noted = delineate(
                structure, prediction.probabilities[key], job.grid, job.anatomy, spacing
            )
            findings += noted
    return Result(
        task=task,
        scans={name: scans[name] for name in job.images},
        aligned=job.images,
        anatomy=job.anatomy,
        structures=structures,
        masks=masks,
        lesions=lesions,
        findings=findings,
        models=[load_model(BUNDLED_MODELS / "anatomy").card, job.model.card],
        probabilities=prediction.probabilities,
    )
