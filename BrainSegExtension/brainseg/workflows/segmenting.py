"""Draw a task's structures on one exam."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from brainseg.anatomy.lesions import describe
from brainseg.core.clicks import Click
from brainseg.core.extras import PLANNING, Extras
from brainseg.core.findings import Finding
from brainseg.core.grids import Grid
from brainseg.core.masks import cropped, pasted, volume_cm3
from brainseg.core.progress import ProgressCallback, Steps
from brainseg.core.settings import load_site
from brainseg.core.sources import StrPath
from brainseg.core.tidying import tidied
from brainseg.io.archives import opening_archives
from brainseg.io.scan import Scan, Source
from brainseg.maps.make import MapOptions
from brainseg.networks.card import ModelCard
from brainseg.tasks.exam import AlignedExam, Prediction
from brainseg.tasks.model_choice import card_for, model_folder, model_for
from brainseg.tasks.registry import get_task
from brainseg.tasks.result import Result
from brainseg.tasks.task import Task
from brainseg.workflows.cases.case import Picks
from brainseg.workflows.cases.find import exam_inputs
from brainseg.workflows.exam_reading import aligned_exam
from brainseg.workflows.pipeline import Request, run_pipeline

if TYPE_CHECKING:  # torch loads while the images are read
    from brainseg.networks.device import Runner

_NO_EXTRAS = Extras()


@opening_archives()
def segment(
    task: str,
    inputs: Mapping[str, Source] | StrPath,
    out: StrPath | None = None,
    *,
    model: StrPath | None = None,
    device: str = "auto",
    series: Mapping[str, str] | None = None,
    bval: StrPath | None = None,
    bvec: StrPath | None = None,
    operated: bool | None = None,
    clicks: Sequence[Click] = (),
    extras: Extras = _NO_EXTRAS,
    progress: ProgressCallback | None = None,
) -> Result:
    """Draw a task's structures.

    Args:
        task: "vs", "cavity" or "gbm-dti".
        inputs: For each sequence, a DICOM folder, an image file or a SimpleITK image. Or one
            folder or zip that holds the exam, in which each sequence is found.
        out: The folder to write the result into. Without it, nothing is written.
        model: A model or nnU-Net results folder, to use instead of the bundled model.
        device: "auto", "cpu", "cuda" or "mps".
        series: For a sequence whose folder holds several series, the number or UID of one.
        bval: The b-values of a diffusion series, if they are not beside its NIfTI file.
        bvec: Its gradient directions.
        operated: Whether there was a resection. The default is True for "cavity" only.
        clicks: Corrections to make to the draft, in order.
        extras: Targets, organs and further files.
        progress: Is told the share done and what happens now. Raising from it cancels the run.

    Raises:
        BrainSegError: If an input or the output folder cannot be used.
        CannotJudgeError: If an image opened, but does not suit the model.

    Example:
        >>> result = brainseg.segment("cavity", {"t1c": "t1c/", "flair": "flair/"}, "result/")
        >>> result.volumes_cm3["cavity"]
    """
    series = dict(series or {})
    if not isinstance(inputs, Mapping):
        picks = Picks({name: series.pop(name) for name in list(series) if name != PLANNING})
        inputs = exam_inputs(get_task(task), Path(inputs), model, picks, device, extras)
    request = Request(
        task=get_task(task),
        inputs=inputs,
        out=out,
        device=device,
        series=series,
        maps=MapOptions(bval, bvec),
        extras=extras,
    )
    return segment_request(request, model, operated, clicks, progress)


def segment_request(
    request: Request,
    model: StrPath | None,
    operated: bool | None,
    clicks: Sequence[Click] = (),
    progress: ProgressCallback | None = None,
) -> Result:
    task, steps = request.task, Steps(progress)
    folder, was_operated = model_folder(task, model, request.inputs), task.was_operated(operated)
    card = card_for(task, folder)
    task.check_inputs(card, request.inputs.keys())
    clicks = [task.checked_click(click, card.outputs) for click in clicks]

    def draw(scans: dict[str, Scan], _planning: Scan | None, run: "Runner") -> Result:
        from brainseg.workflows.clicks.results import with_clicks

        loaded = model_for(task, folder)
        exam, findings = aligned_exam(task, scans, card, run, steps)
        confirmed = request.extras.contrast_confirmed
        thresholds = request.extras.thresholds(load_site().thresholds)
        exam = replace(
            exam, operated=was_operated, contrast_confirmed=confirmed, thresholds=thresholds
        )
        with steps.step("predict", 0.55, "Contouring"):
            prediction = task.predict(exam, loaded, run)
        with steps.step("structures", 0.75, "Measuring"):
            result = _measured(task, scans, exam, prediction, loaded.card, findings)
        if not clicks:
            return result
        with steps.step("clicks", 0.75, "Following the clicks"):
            return with_clicks(result, clicks, run)

    return run_pipeline(request, draw, steps)


def correct(
    result: Result,
    clicks: Sequence[Click],
    out: StrPath | None = None,
    *,
    extras: Extras = _NO_EXTRAS,
    progress: ProgressCallback | None = None,
) -> Result:
    """Follow clicks on a result, without reading or aligning its exam again.

    Earlier clicks hold. Targets whose sources change are made again, and a planning image or a
    reformat gets the new structures. `result` stays as it is.

    Args:
        result: What `segment`, `plan` or `correct` returned.
        clicks: The corrections, in order.
        out: The folder to write the new result into. Without it, nothing is written.
        extras: Targets, organs and further files.
        progress: Is told the share done and what happens now.

    Raises:
        BrainSegError: If a click lies outside the image or the head, or names no structure.

    Example:
        >>> better = brainseg.correct(result, [brainseg.Click("cavity", (-31, 12.5, 40))])
    """
    from brainseg.workflows.clicks.results import with_clicks

    clicks = [result.task.checked_click(click, result.masks) for click in clicks]
    request = Request(
        task=result.task,
        inputs={},
        scans=result.scans,
        planning=result.planning.scan if result.planning else None,
        out=out,
        device=result.device,
        extras=replace(
            extras,
            axial_reformat=extras.axial_reformat or result.axial is not None,
            seg=extras.seg or (out is not None and Path(out, "seg.dcm").exists()),
        ),
    )
    return run_pipeline(
        request, lambda _scans, _planning, run: with_clicks(result, clicks, run), Steps(progress)
    )


def _measured(
    task: Task,
    scans: dict[str, Scan],
    exam: AlignedExam,
    prediction: Prediction,
    card: ModelCard,
    findings: list[Finding],
) -> Result:
    from brainseg.anatomy.head_finder import head_finder

    structures = task.structures_for(prediction.probabilities, prediction.by_rule)
    probabilities, lesions, findings = prediction.probabilities, {}, findings + prediction.findings
    boxes = {s.key: cropped(probabilities[s.key] > 0.5) for s in structures}
    corners = [Grid.of(box).corners for box in boxes.values() if volume_cm3(box)]
    part = exam.grid.around(np.concatenate(corners or [exam.grid.corners]))
    masks = {
        key: pasted(box, part) if volume_cm3(box) else part.blank() for key, box in boxes.items()
    }
    if card.kind == "unet":  # a published method's output is taken as it is
        masks = tidied(masks, task.smallest_lesion_cm3, task.hollow, task.nested)
    masks = {key: pasted(mask, exam.grid) for key, mask in masks.items()}
    for structure in structures:
        key = structure.key
        lesions[key], noted = describe(structure, masks[key], probabilities[key], exam.anatomy)
        findings += noted
    return Result(
        task=task,
        scans={name: scans[name] for name in exam.images},
        exam=exam,
        structures=structures,
        masks=masks,
        lesions=lesions,
        findings=findings,
        models=[head_finder().card, card, *prediction.helpers],
        probabilities=prediction.probabilities,
        evidence=prediction.evidence,
        drafted_measures=prediction.measures,
    )
