"""Contour the resection cavity and the tumour tissues, inside the skull, in one pass."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg.align.grids import Grid, Volume, image_of, values_on
from brainseg.errors import CannotJudgeError
from brainseg.predict.contrast import (
    check_not_flair,
    check_not_swapped,
    check_t1_weighted,
    mistaken_sequences,
    shows_contrast_agent,
)
from brainseg.predict.job import Job, Prediction
from brainseg.predict.published import on_reference, published_probabilities
from brainseg.predict.views import View, brain_grid, brain_view, probabilities_in
from brainseg.result import Finding
from brainseg.structures.masks import Piece, enclosed_by, keep_pieces, volume_cm3
from brainseg.tasks import title_of

_THICKEST_SLICE_MM = 8.0
WIDEST_GAP_MM = 15.0
_WHOLE_BRAIN_CM3 = 850
_SPACING_MM = 1.5
# The smallest part of each structure that is kept, and the confidence that its best quarter needs.
_KEPT = {"cavity": (0.5, 0.9), "core": (0.05, 0.7), "flair": (0.3, 0.7)}
# A part this large is shown however unsure the model is: missing it would be the worse error.
_ALWAYS_KEPT_CM3 = 5.0


@dataclass(frozen=True)
class Tissues:
    """A model's probabilities on a grid over the brain, and what limits them."""

    grid: Grid
    maps: dict[str, Volume]
    findings: list[Finding]
    published: dict[str, sitk.Image]
    """A paper's or nnU-Net's own output, of which `maps` is only a coarse copy."""

    def on(self, reference: Grid, maps: dict[str, Volume]) -> dict[str, sitk.Image]:
        own = {key: values for key, values in maps.items() if key not in self.published}
        return on_reference(own, self.grid, reference) | {
            key: image for key, image in self.published.items() if key in maps
        }


def predict(job: Job) -> Prediction:
    tissues = tissue_maps(job)
    maps = dict(tissues.maps)
    if not tissues.published and maps.keys() >= {"cavity", "enhancing", "core"}:
        # After treatment, the network takes oedema for the non-enhancing core of its labels.
        walls = ((maps["enhancing"] > 0.5) | (maps["cavity"] > 0.5)).astype(np.uint8)
        within = enclosed_by(image_of(walls, tissues.grid.to_patient), WIDEST_GAP_MM)
        maps["core"] = np.maximum(maps["core"] * sitk.GetArrayFromImage(within), maps["enhancing"])
    return Prediction(tissues.on(job.grid, maps), tissues.findings)


def tissue_maps(job: Job) -> Tissues:
    views, findings = judged_views(job)
    view, published = views["brain"], {}
    if job.model.card.kind == "unet":
        maps = _consistent(probabilities_in(view, job), view.grid)
        inputs = zip(job.model.card.inputs, view.channels, strict=True)
        shows_oedema = any(name in ("flair", "t2") and not np.isnan(v).all() for name, v in inputs)
        if "flair" in maps and not shows_oedema:
            del maps["flair"]
            message = "The FLAIR abnormality was not drawn: it needs a FLAIR or a T2."
            findings.append(Finding("flair_not_drawn", message))
    else:
        published = published_probabilities(job)
        maps = {key: np.nan_to_num(values_on(on, view.grid)) for key, on in published.items()}
    return Tissues(view.grid, maps, findings + _limits_of_view(job, maps, view.grid), published)


def judged_views(job: Job) -> tuple[dict[str, View], list[Finding]]:
    """The brain, without any sequence that is not what it is called. Refuses what is unfit."""
    if (thickness := max(job.grid.spacing)) > _THICKEST_SLICE_MM + 0.05:
        raise CannotJudgeError(
            f"Slices {thickness:.1f} mm apart are too thick to judge. The limit is "
            f"{_THICKEST_SLICE_MM:g} mm."
        )
    check_t1_weighted(job.anatomy)
    card, grid = job.model.card, brain_grid(job.anatomy, *job.sampling(_SPACING_MM))
    names = list(dict.fromkeys([*card.inputs, "t1c"]))
    view = brain_view(job, names, grid)
    deep = values_on(sitk.BinaryErode(job.anatomy.intracranial > 0.5, [3, 3, 3]), grid) > 0.5
    samples = {
        name: np.nan_to_num(values[deep])
        for name, values in zip(names, view.channels, strict=True)
        if name in job.images
    }
    findings = []
    for name, resembles in mistaken_sequences(job.heads, samples).items():
        message = f"The image given as {title_of(name)} looks like {resembles}"
        if name in job.task.required or name not in card.optional_inputs:
            raise CannotJudgeError(f"{message}. This task needs a {title_of(name)}.")
        findings.append(Finding("wrong_sequence", f"{message}, so it was not used."))
        view.channels[names.index(name)] = np.nan
        del samples[name]
    check_not_swapped(job, samples)
    check_not_flair(job)
    return {"brain": view}, findings


def _limits_of_view(job: Job, maps: dict[str, Volume], grid: Grid) -> list[Finding]:
    findings = []
    enhancing = maps.get("enhancing", maps.get("core", np.zeros(1)))
    enhancing_mm3 = (enhancing > 0.5).sum() * grid.spacing[0] ** 3
    if enhancing_mm3 < 1000 and not shows_contrast_agent(job.images["t1c"], job.anatomy):
        message = "No contrast agent shows in the T1c, so enhancing tumour cannot be judged."
        findings.append(Finding("contrast_unconfirmed", message))
    if volume_cm3(job.anatomy.intracranial > 0.5) < _WHOLE_BRAIN_CM3:
        message = "The field of view covers only part of the brain"
        if not any((values > 0.5).any() for values in maps.values()):
            raise CannotJudgeError(f"{message}, so it cannot be judged.")
        findings.append(Finding("partial_brain", f"{message}. The rest was not judged."))
    return findings


def _consistent(maps: dict[str, Volume], grid: Grid) -> dict[str, Volume]:
    """Drop specks; keep enhancing within core, core within flair, and all out of the cavity."""

    def kept(key: str, values: Volume) -> Volume:
        smallest, confidence = _KEPT[key]

        def wanted(piece: Piece, inside: NDArray[np.bool_]) -> bool:
            sure = float(np.quantile(values[inside], 0.75)) > confidence
            return piece.volume_cm3 >= (smallest if sure else _ALWAYS_KEPT_CM3)

        return sitk.GetArrayFromImage(keep_pieces(image_of(values, grid.to_patient), wanted))

    none = np.zeros(grid.size[::-1], np.float32)  # a site's model may lack any of them
    cavity, enhancing = kept("cavity", maps.get("cavity", none)), maps.get("enhancing", none)
    core = kept("core", np.minimum(np.maximum(maps.get("core", none), enhancing), 1 - cavity))
    flair = np.maximum(kept("flair", np.minimum(maps.get("flair", none), 1 - cavity)), core)
    tidied = {
        "cavity": cavity,
        "enhancing": np.minimum(enhancing, core),
        "core": core,
        "flair": flair,
    }
    return {key: tidied.get(key, values) for key, values in maps.items()}
