"""Read, align, predict, make structures, write: the one path that every interface takes."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

import SimpleITK as sitk

from brainseg.align.grids import Grid, in_lps_order
from brainseg.align.sequences import align_sequences
from brainseg.errors import BrainSegError
from brainseg.maps.make import MapOptions
from brainseg.networks.card import BUNDLED_MODELS, read_card
from brainseg.progress import ProgressCallback, Steps
from brainseg.read.exam import read_exam
from brainseg.read.scan import ImageSource, Scan, StrPath
from brainseg.result import Finding, Result
from brainseg.structures.review import delineate
from brainseg.tasks import Task, get_task, leader_of, title_of
from brainseg.write.folder import replacing_folder
from brainseg.write.result_files import write_result
from brainseg.write.rtstruct import check_referable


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
    progress: ProgressCallback | None = None,
) -> Result:
    """Draw a task's structures, and write the result into the folder `out` if one is given.

    `inputs` maps each sequence to a DICOM folder, an image file or a SimpleITK image. Where a
    folder holds several series, `series` names one for a sequence by its number or UID.
    """
    declared = get_task(task)
    model_folder = Path(model) if model else BUNDLED_MODELS / declared.bundled_model
    card = read_card(model_folder)
    card.check_task(declared)
    card.check_inputs(declared, inputs.keys())
    if out == "":
        raise BrainSegError("The name of the output folder is empty.")
    steps = Steps(progress)
    files = [Path(source) for source in inputs.values() if not isinstance(source, sitk.Image)]
    output = nullcontext() if out is None else replacing_folder(Path(out), "segment", files)
    with output as folder:
        doing = "Correcting and fitting the diffusion images" if "dwi" in inputs else "Reading"
        with steps.step("read", 0.0, doing), ThreadPoolExecutor(1) as pool:
            loading = pool.submit(import_module, "torch")  # as slow as reading, so they overlap
            scans = read_exam(inputs, series or {}, MapOptions(bval, bvec))
            loading.result()
        if folder and (dicom := scans[declared.sequences[0]].series):
            check_referable(dicom)
        used = {*declared.sequences, *card.inputs}
        used |= {leader_of(name) for name in used}
        scans = {name: scan for name, scan in scans.items() if name in used}
        result = _draw(declared, scans, model_folder, device, steps)
        if folder:
            steps.report(0.85, "Writing the result")
            write_result(result, folder)
    steps.report(1.0, "Done")
    return result


def _draw(
    task: Task, scans: dict[str, Scan], model_folder: Path, device: str, steps: Steps
) -> Result:
    from brainseg.align.head import find_head
    from brainseg.networks.model import load_model
    from brainseg.predict.device import Runner, choose_device
    from brainseg.predict.job import Job, Predictor

    reference = task.sequences[0]
    grid = Grid.of(scans[reference].image)
    with steps.step("align", 0.35, "Finding the head"):
        run = Runner(choose_device(device))
        anatomy_model, model = load_model(BUNDLED_MODELS / "anatomy"), load_model(model_folder)
        images = {name: in_lps_order(scan.image) for name, scan in scans.items()}
        leaders = (name for name in images if leader_of(name) == name)
        heads = {
            name: find_head(images[name], anatomy_model, run, title_of(name)) for name in leaders
        }
    findings: list[Finding] = []
    if len(images) > 1:
        with steps.step("register", 0.45, "Aligning the sequences"):
            images, heads, findings = align_sequences(images, heads, reference)
    with steps.step("predict", 0.55, "Contouring"):
        predict: Predictor = import_module(f"brainseg.predict.{task.predictor}").predict
        prediction = predict(Job(images, heads, grid, heads[reference], model, run))
        findings += prediction.findings

    structures = task.drawn(prediction.probabilities, prediction.by_rule)
    masks, lesions = {}, {}
    with steps.step("structures", 0.75, "Measuring"):
        for structure in structures:
            key = structure.key
            masks[key], lesions[key], noted = delineate(
                structure,
                prediction.probabilities[key],
                grid,
                heads[reference],
                model.card.spacing_mm,
            )
            findings += noted
    if run.fallback_reason:
        message = f"Finished on the CPU after an error on {run.fallback_reason}."
        findings.append(Finding("finished_on_cpu", message))
    return Result(
        task=task,
        scans=scans,
        aligned=images,
        structures=structures,
        masks=masks,
        lesions=lesions,
        findings=findings,
        models=[anatomy_model.card, model.card],
        device=run.device.type,
        seconds=steps.seconds,
    )
