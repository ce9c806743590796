"""One case becomes stored views, by the same reading, aligning and sampling as in Segment."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from brainseg import atlas
from brainseg.align.grids import Volume, values_on
from brainseg.catalogue import structure_for
from brainseg.cohort.case import Case
from brainseg.cohort.truth import is_paired, majority, rater_masks, undrawn_side
from brainseg.errors import BrainSegError
from brainseg.maps.make import MapOptions
from brainseg.networks.model import Model
from brainseg.predict.device import Runner
from brainseg.predict.job import Job, aligned_job, predictor_of
from brainseg.predict.views import View, probabilities_in, standardised_view
from brainseg.progress import Steps
from brainseg.read.exam import read_exam
from brainseg.read.scan import fingerprint
from brainseg.structures.masks import cropped, pieces_of, volume_cm3
from brainseg.tasks import Task
from brainseg.training.stored_views import ABOUT_FILE, FULL, UNDRAWN
from brainseg.write.atomic import replacing
from brainseg.write.pictures import Outline, three_planes, width_for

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
    model.card.check_inputs(task, inputs)
    scans = read_exam(inputs, {}, MapOptions())
    raters = rater_masks(case, scans["t1c"], run)
    if not raters:
        raise BrainSegError("None of the structures is drawn in it.")
    truth = {key: majority(each) for key, each in raters.items()}
    job, findings = aligned_job(task, scans, model, run, Steps(None))
    views, noted = predictor_of(task).judged_views(job)
    if model.card.kind != "unet":
        views = {"whole": standardised_view(job)}

    shares = {
        name: {key: _share(m, view) for key, m in truth.items()} for name, view in views.items()
    }
    volumes = {key: volume_cm3(mask) for key, mask in truth.items()}
    for key, volume in volumes.items():
        _check_seen(key, volume, views, shares, model)
    stored = {}
    for name, view in views.items():
        drawn = shares[name]
        for key in (key for key in truth if is_paired(task, key)):
            across = atlas.apply(np.linalg.inv(job.anatomy.pose), view.grid.points())[..., 0]
            drawn[key][across * undrawn_side(truth[key], job.anatomy) > 0] = np.nan
        stored[name] = _store(view, drawn, _start_says(view, job, held), folder / name)
        stored[name]["inputs"] = model.card.inputs
    (folder / "picture.html").write_text(_picture(job, truth), "utf-8")
    notes = [finding.message for finding in findings + noted]
    notes += [
        f"{key}: the vote of {len(each)} raters." for key, each in raters.items() if len(each) > 1
    ]
    return {
        "views": stored,
        "image": fingerprint(scans["t1c"].image),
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
    model: Model,
) -> None:
    seen = sum(shares[name][key].sum() * v.grid.spacing[0] ** 3 / 1000 for name, v in views.items())
    if seen < _LEAST_SEEN * volume:
        at_canals = model.card.task == "vs" and model.card.kind == "unet"
        raise BrainSegError(
            f"{1 - seen / volume:.0%} of its '{key}' lies outside what this recipe sees ("
            f"{'the canals and their surroundings' if at_canals else 'the inside of the skull'}). "
            "Check that the mask belongs to this image, or leave it out with --structures."
        )


def _start_says(view: View, job: Job, held: list[str]) -> dict[str, Volume]:
    return {k: v for k, v in probabilities_in(view, job).items() if k in held} if held else {}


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


def _picture(job: Job, truth: dict[str, sitk.Image]) -> str:
    marked = [truth[s.key] for s in job.task.drawn(truth) if volume_cm3(truth[s.key])]
    centre, width = tuple(atlas.apply(job.anatomy.pose, (0, 0, 0))), 160.0
    if marked:
        centre, width = (
            pieces_of(cropped(marked[0]))[1][0].centre,
            30 + width_for(volume_cm3(marked[0])),
        )
    outlines = [Outline(mask, structure_for(key).colour) for key, mask in truth.items()]
    return three_planes({"T1c": [job.images["t1c"]]}, outlines, centre, width, pixels=160)
