"""Read, align, predict, make structures, write: the one path that every interface takes."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

from brainseg.align.grids import Grid, in_lps_order
from brainseg.align.sequences import align_sequences
from brainseg.errors import BrainSegError
from brainseg.networks.card import BUNDLED_MODELS, ModelCard, read_card
from brainseg.progress import ProgressCallback, Steps
from brainseg.read.scan import ImageSource, Scan, StrPath, read_scans
from brainseg.result import Finding, Result
from brainseg.structures.review import delineate
from brainseg.tasks import Task, get_task, title_of
from brainseg.write.folder import replacing_folder
from brainseg.write.result_files import write_contours, write_summary
from brainseg.write.rtstruct import check_referable


def segment(
    task: str,
    inputs: Mapping[str, ImageSource],
    out: StrPath | None = None,
    *,
    model: StrPath | None = None,
    device: str = "auto",
    series: Mapping[str, str] | None = None,
    progress: ProgressCallback | None = None,
) -> Result:
    """Draw a task's structures, and write the result into the folder `out` if one is given.

    `inputs` maps each sequence to a DICOM folder, an image file or a SimpleITK image. Where a
    folder holds several series, `series` names one for a sequence by its number or UID.
    """
    declared = get_task(task)
    model_folder = Path(model) if model else BUNDLED_MODELS / declared.bundled_model
    _check_request(declared, read_card(model_folder), inputs, out)
    steps = Steps(progress)
    with replacing_folder(Path(out)) if out is not None else nullcontext() as folder:
        with steps.step("read", 0.0, "Reading the images"), ThreadPoolExecutor(1) as pool:
            reading = pool.submit(read_scans, inputs, series or {})
            import_module("torch")  # as slow as reading, so the two overlap
            scans = reading.result()
        if folder and (dicom := scans[declared.sequences[0]].series):
            check_referable(dicom)
        result = _draw(declared, scans, model_folder, device, steps)
        if folder:
            with steps.step("write", 0.85, "Writing the result"):
                write_contours(result, folder)
            write_summary(result, folder)
    steps.report(1.0, "Done")
    return result


def _check_request(
    task: Task, card: ModelCard, inputs: Mapping[str, ImageSource], out: StrPath | None
) -> None:
    card.check_task(task)
    if missing := [name for name in card.required_inputs if name not in inputs]:
        raise BrainSegError(f"The model '{card.name}' needs the input {' and '.join(missing)}.")
    if unused := [name for name in inputs if name not in card.inputs]:
        raise BrainSegError(
            f"The model '{card.name}' does not use {' or '.join(unused)}. It takes: "
            f"{', '.join(card.inputs)}."
        )
    if out is not None and not str(out):
        raise BrainSegError("The name of the output folder is empty.")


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
        heads = {
            name: find_head(image, anatomy_model, run, title_of(name))
            for name, image in images.items()
        }
    findings: list[Finding] = []
    if len(images) > 1:
        with steps.step("register", 0.45, "Aligning the sequences"):
            images, heads, findings = align_sequences(images, heads, reference)
    anatomy = heads[reference]
    with steps.step("predict", 0.55, "Contouring"):
        predict: Predictor = import_module(f"brainseg.predict.{task.predictor}").predict
        prediction = predict(Job(images, heads, grid, anatomy, model, run))
    masks, lesions = {}, {}
    findings += prediction.findings
    with steps.step("structures", 0.75, "Measuring"):
        for structure in (s for s in task.structures if s.key in prediction.probabilities):
            probability = prediction.probabilities[structure.key]
            masks[structure.key], lesions[structure.key], noted = delineate(
                structure, probability, grid, anatomy
            )
            findings += noted
    if run.fallback_reason:
        findings.append(
            Finding(
                "finished_on_cpu", f"Finished on the CPU after an error on {run.fallback_reason}."
            )
        )
    cards = [anatomy_model.card, model.card]
    return Result(task, scans, masks, lesions, findings, cards, run.device.type, steps.seconds)
