"""Contour the resection cavity and the tumour tissues, inside the skull, in one pass."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg.anatomy import atlas
from brainseg.core.errors import CannotJudgeError
from brainseg.core.findings import Finding
from brainseg.core.grids import Grid, Volume, cropped_to_reference, image_of, resample, values_on
from brainseg.core.masks import Piece, enclosed_by, keep_pieces, volume_cm3
from brainseg.networks.card import BUNDLED_MODELS, ModelCard, read_card
from brainseg.networks.device import Runner
from brainseg.networks.model import Model
from brainseg.tasks.contrast_agent import shows_contrast_agent
from brainseg.tasks.exam import AlignedExam, Prediction
from brainseg.tasks.glioma.cavities import with_likeliest_cavity, without_cavity
from brainseg.tasks.glioma.fine_edges import with_fine_edges
from brainseg.tasks.published import published_probabilities
from brainseg.tasks.refiner import Refiner
from brainseg.tasks.task import Task
from brainseg.tasks.views import probabilities_in

_WHOLE_BRAIN_CM3 = 850
_WIDEST_GAP_MM = 15.0
# The smallest part of each structure that is kept, and the confidence that its best quarter needs.
_KEPT = {"core": (0.05, 0.7), "flair": (0.3, 0.7)}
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
    helpers: list[ModelCard]
    is_bundled: bool

    def prediction(self, exam: AlignedExam, maps: dict[str, Volume]) -> Prediction:
        own = {key: values for key, values in maps.items() if key not in self.published}
        images = cropped_to_reference(own, self.grid, exam.grid)
        if self.is_bundled and "enhancing" in images:
            level = exam.anatomy.level(*atlas.BRAIN)
            fine = with_fine_edges(images["enhancing"], exam.images["t1c"], level)
            images["enhancing"] = fine
            for key in images.keys() & {"core", "flair"}:  # they go on holding it
                within = resample(fine, Grid.of(images[key]), sitk.sitkNearestNeighbor)
                images[key] = sitk.Maximum(images[key], within)
        images |= {key: image for key, image in self.published.items() if key in maps}
        return Prediction(images, self.findings, helpers=self.helpers)


def find_tissues(task: Task, exam: AlignedExam, model: Model, run: Runner) -> Tissues:
    views, findings = task.checked_views(exam, model)
    view, published, refiner = views["brain"], {}, None
    # Only the bundled model's outlines are refined. A site's own keeps those that it was taught.
    is_bundled = model.card == _bundled_card(task.bundled_model)
    if model.card.kind == "unet":
        maps = probabilities_in(view, task, model, run, exam.operated)
        inputs = zip(model.card.inputs, view.channels, strict=True)
        used = [name for name, values in inputs if not np.isnan(values).all()]
        if "cavity" in maps and exam.operated:
            refiner = Refiner(task, exam, run, used) if is_bundled else None
            maps, noted = with_likeliest_cavity(maps, view.grid, exam.anatomy, refiner)
            findings += noted
        elif "cavity" in maps:
            maps, noted = without_cavity(maps, view.grid, exam.anatomy)
            findings += noted
        maps = _nested(maps, view.grid)
        if exam.operated and not model.card.knows_operation:
            maps = _with_walled_core(maps, view.grid)
        if "flair" in maps and {"flair", "t2"}.isdisjoint(used):
            del maps["flair"]
            message = "The FLAIR abnormality was not drawn: it needs a FLAIR or a T2."
            findings.append(Finding("flair_not_drawn", message, "flair"))
    else:
        published = published_probabilities(task, exam, model, run)
        maps = {key: np.nan_to_num(values_on(on, view.grid)) for key, on in published.items()}
    if not (exam.contrast_confirmed or shows_contrast_agent(exam.images["t1c"], exam.anatomy)):
        for key in maps.keys() & {"enhancing", "core"}:
            maps[key] = np.zeros_like(maps[key])
            published.pop(key, None)
        message = (
            "No contrast agent shows in the T1c, so no enhancing tumour or core was drawn. If the "
            "agent was given, confirm that with --confirm-contrast, or the box in Slicer."
        )
        findings.append(Finding("contrast_unconfirmed", message, "core"))
    findings += _limits_of_view(exam, maps)
    helpers = [refiner.card] if refiner else []
    return Tissues(view.grid, maps, findings, published, helpers, is_bundled)


@cache
def _bundled_card(name: str) -> ModelCard:
    return read_card(BUNDLED_MODELS / name)


def _limits_of_view(exam: AlignedExam, maps: dict[str, Volume]) -> list[Finding]:
    if volume_cm3(exam.anatomy.intracranial > 0.5) >= _WHOLE_BRAIN_CM3:
        return []
    message = "The field of view covers only part of the brain"
    if not any((values > 0.5).any() for values in maps.values()):
        raise CannotJudgeError(f"{message}, so it cannot be judged.")
    return [Finding("partial_brain", f"{message}. The rest was not judged.")]


def _nested(maps: dict[str, Volume], grid: Grid) -> dict[str, Volume]:
    """Drops specks. Enhancing lies within core, core within flair, and all outside the cavity."""

    def kept(key: str, values: Volume) -> Volume:
        smallest, confidence = _KEPT[key]

        def wanted(piece: Piece, inside: NDArray[np.bool_]) -> bool:
            sure = float(np.quantile(values[inside], 0.75)) > confidence
            return piece.volume_cm3 >= (smallest if sure else _ALWAYS_KEPT_CM3)

        return sitk.GetArrayFromImage(keep_pieces(image_of(values, grid.to_patient), wanted))

    none = np.zeros(grid.size[::-1], np.float32)  # a site's model may lack any of them
    solid, enhancing = 1 - maps.get("cavity", none), maps.get("enhancing", none)
    core = kept("core", np.minimum(np.maximum(maps.get("core", none), enhancing), solid))
    flair = np.maximum(kept("flair", np.minimum(maps.get("flair", none), solid)), core)
    tidied = {"enhancing": np.minimum(enhancing, core), "core": core, "flair": flair}
    return {key: tidied.get(key, values) for key, values in maps.items()}


def _with_walled_core(maps: dict[str, Volume], grid: Grid) -> dict[str, Volume]:
    """A model that is not told of an operation takes treated oedema for non-enhancing core."""
    if not maps.keys() >= {"cavity", "enhancing", "core"}:
        return maps
    walls = ((maps["enhancing"] > 0.5) | (maps["cavity"] > 0.5)).astype(np.uint8)
    within = sitk.GetArrayFromImage(enclosed_by(image_of(walls, grid.to_patient), _WIDEST_GAP_MM))
    return maps | {"core": np.maximum(maps["core"] * within, maps["enhancing"])}
