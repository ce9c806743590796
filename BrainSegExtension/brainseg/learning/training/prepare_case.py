"""One case becomes stored views, by the same reading, aligning and sampling as in Segment."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from brainseg.core import geometry
from brainseg.core.errors import BrainSegError
from brainseg.core.extras import Extras
from brainseg.core.grids import Volume, values_on
from brainseg.core.masks import cropped, pieces_of, volume_cm3
from brainseg.core.progress import Steps
from brainseg.core.sequences import title_of
from brainseg.core.structures import structure_for
from brainseg.io.atomic import replacing
from brainseg.io.scan import fingerprint
from brainseg.learning.training.stored_views import ABOUT_FILE, FULL, UNDRAWN
from brainseg.learning.truth import is_paired, majority, rater_masks, undrawn_side
from brainseg.maps.make import MapOptions
from brainseg.networks.device import Runner
from brainseg.networks.model import Model
from brainseg.reports.pictures import Outline, three_planes, width_for
from brainseg.tasks.exam import AlignedExam, View
from brainseg.tasks.task import Task
from brainseg.tasks.views import probabilities_in, standardised_view
from brainseg.workflows.cases.case import Case
from brainseg.workflows.exam_reading import aligned_exam, read_exam

_STORED_FORM = 2
_PLACES = 300
_LEAST_SEEN = 0.75


@dataclass(frozen=True)
class Prepared:
    case: Case
    folder: Path
    image: str
    """The T1c's fingerprint."""
    volumes_cm3: dict[str, float]
    notes: list[str]

    @property
    def picture(self) -> str:
        return (self.folder / "picture.html").read_text("utf-8")


def prepare_case(
    task: Task, case: Case, model: Model, held: list[str], store: Path, run: Runner
) -> Prepared:
    """`model` decides the views; its own word is stored for the outputs in `held`.

    A case that was prepared before is not read again.
    """
    card = model.card
    settings = (task.key, card.kind, card.inputs, card.spacing_mm, card.weights_sha256, held)
    folder = store / case.stamp(_STORED_FORM, *settings)
    if not folder.exists():
        with replacing(folder) as staging:
            staging.mkdir()
            about = _write_views(task, case, model, held, staging, run)
            (staging / ABOUT_FILE).write_text(json.dumps(about))
    about = json.loads((folder / ABOUT_FILE).read_bytes())
    return Prepared(case, folder, about["image"], about["volumes_cm3"], about["notes"])


def _write_views(
    task: Task, case: Case, model: Model, held: list[str], folder: Path, run: Runner
) -> dict[str, Any]:
    inputs = case.inputs_for(task, model.card.inputs)
    task.check_inputs(model.card, inputs)
    scans = read_exam(task, inputs, {}, MapOptions(), "cpu", Extras())
    reference = scans[task.reference_among(scans)]
    raters = rater_masks(case, reference, run)
    if not raters:
        raise BrainSegError("None of the structures is drawn in it.")
    truth = {key: majority(each) for key, each in raters.items()}
    exam, findings = aligned_exam(task, scans, model.card, run, Steps(None))
    exam = replace(exam, operated=task.was_operated(case.operated))
    views, noted = task.checked_views(exam, model)
    if model.card.kind != "unet":
        views = {"whole": standardised_view(exam, model)}

    shares = {
        name: {key: _share(m, view) for key, m in truth.items()} for name, view in views.items()
    }
    volumes = {key: volume_cm3(mask) for key, mask in truth.items()}
    sees = task.field_of_view if model.card.kind == "unet" else Task.field_of_view
    for key, volume in volumes.items():
        _check_seen(key, volume, views, shares, sees)
    stored = {}
    for name, view in views.items():
        drawn = shares[name]
        for key in (key for key in truth if is_paired(task, key)):
            across = geometry.apply(np.linalg.inv(exam.anatomy.pose), view.grid.points())[..., 0]
            drawn[key][across * undrawn_side(truth[key], exam.anatomy) > 0] = np.nan
        of_start = probabilities_in(view, task, model, run, exam.operated) if held else {}
        stored[name] = _store(view, drawn, {key: of_start[key] for key in held}, folder / name)
        stored[name] |= {"inputs": model.card.inputs, "operated": exam.operated}
    (folder / "picture.html").write_text(_picture(task, exam, truth), "utf-8")
    notes = [finding.message for finding in findings + noted]
    notes += [
        f"{key}: the vote of {len(each)} raters." for key, each in raters.items() if len(each) > 1
    ]
    return {
        "views": stored,
        "image": fingerprint(reference.image),
        "volumes_cm3": volumes,
        "notes": notes,
    }


def _share(mask: sitk.Image, view: View) -> Volume:
    """The share of each of the view's voxels that the mask fills."""
    if not volume_cm3(mask):
        return np.zeros_like(view.inside)
    box = sitk.Cast(sitk.ConstantPad(cropped(mask), (6, 6, 6), (6, 6, 6)), sitk.sitkFloat32)
    return np.nan_to_num(values_on(box, view.grid)) * (view.inside > 0)


def _check_seen(
    key: str,
    volume: float,
    views: dict[str, View],
    shares: dict[str, dict[str, Volume]],
    sees: str,
) -> None:
    seen = sum(shares[name][key].sum() * v.grid.spacing[0] ** 3 / 1000 for name, v in views.items())
    if seen < _LEAST_SEEN * volume:
        raise BrainSegError(
            f"{1 - seen / volume:.0%} of its '{key}' lies outside what this recipe sees ("
            f"{sees}). "
            "Check that the mask belongs to this image, or leave it out with --structures."
        )


def _store(
    view: View, drawn: dict[str, Volume], of_start: dict[str, Volume], stem: Path
) -> dict[str, Any]:
    structures = of_start | drawn
    stored = (np.nan_to_num(FULL * s, nan=UNDRAWN) for s in (view.inside, *structures.values()))
    shares = np.stack([share.round().astype(np.uint8) for share in stored])
    np.save(f"{stem}-images.npy", view.channels.clip(-1e4, 1e4).astype(np.float16))
    np.save(f"{stem}-shares.npy", shares)
    places = np.full((len(shares), _PLACES, 3), -1, np.int16)
    for row, share in enumerate(shares):
        known = share * (share != UNDRAWN)
        if len(marked := np.flatnonzero(known > known.max() // 2)):
            chosen = np.random.default_rng(row).choice(marked, _PLACES)
            places[row] = np.column_stack(np.unravel_index(chosen, share.shape)[::-1])
    np.save(f"{stem}-places.npy", places)
    return {
        "shape": view.inside.shape,
        "structures": list(structures),
        "drawn": list(drawn),
        "to_standard": view.to_standard.tolist(),
    }


def _picture(task: Task, exam: AlignedExam, truth: dict[str, sitk.Image]) -> str:
    marked = [truth[s.key] for s in task.structures_for(truth) if volume_cm3(truth[s.key])]
    centre, width = tuple(geometry.apply(exam.anatomy.pose, (0, 0, 0))), 160.0
    if marked:
        centre, width = (
            pieces_of(cropped(marked[0]))[1][0].centre,
            30 + width_for(volume_cm3(marked[0])),
        )
    outlines = [Outline(mask, structure_for(key).colour) for key, mask in truth.items()]
    rows = {title_of(exam.reference): [exam.images[exam.reference]]}
    return three_planes(rows, outlines, centre, width, pixels=160)
