"""What a task's predictor is given, and what it gives back."""

from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, cast

import SimpleITK as sitk

from brainseg.align.anatomy import Anatomy
from brainseg.align.grids import Grid, in_lps_order
from brainseg.align.head import find_head
from brainseg.align.sequences import align_sequences
from brainseg.networks.card import BUNDLED_MODELS
from brainseg.networks.model import Model, load_model
from brainseg.predict.device import Runner
from brainseg.progress import Steps
from brainseg.read.scan import Scan
from brainseg.result import Finding
from brainseg.tasks import Task, leader_of, title_of

if TYPE_CHECKING:
    from brainseg.predict.views import View


@dataclass(frozen=True)
class Job:
    """`images` are in LPS order and aligned; `grid` is the reference image's, as it was given."""

    task: Task
    images: dict[str, sitk.Image]
    heads: dict[str, Anatomy]
    """Of each image that was registered; `anatomy` is the reference image's."""
    grid: Grid
    anatomy: Anatomy
    model: Model
    run: Runner

    def sampling(self, spacing_for_checks: float) -> tuple[float, int]:
        """The voxel size and size multiple of the task's view. Only a U-Net runs on that view."""
        if self.model.card.kind == "unet":
            return self.model.card.spacing_mm, self.model.network.size_multiple
        return spacing_for_checks, 1


@dataclass(frozen=True)
class Prediction:
    """A probability image for each structure, on any part of the reference grid."""

    probabilities: dict[str, sitk.Image]
    findings: list[Finding] = field(default_factory=list)
    by_rule: list[str] = field(default_factory=list)


class Predictor(Protocol):
    """A task's module in `brainseg.predict`."""

    def judged_views(self, job: Job) -> tuple[dict[str, "View"], list[Finding]]: ...

    def predict(self, job: Job) -> Prediction: ...


def predictor_of(task: Task) -> Predictor:
    return cast(Predictor, import_module(f"brainseg.predict.{task.predictor}"))


def aligned_job(
    task: Task, scans: dict[str, Scan], model: Model, run: Runner, steps: Steps
) -> tuple[Job, list[Finding]]:
    """Find the head in each image that the task or the model uses, and bring them together."""
    reference, used = task.sequences[0], {*task.sequences, *model.card.inputs}
    used |= {leader_of(name) for name in used}
    with steps.step("align", 0.35, "Finding the head"):
        finder = load_model(BUNDLED_MODELS / "anatomy")
        images = {name: in_lps_order(scan.image) for name, scan in scans.items() if name in used}
        leaders = (name for name in images if leader_of(name) == name)
        heads = {name: find_head(images[name], finder, run, title_of(name)) for name in leaders}
    findings: list[Finding] = []
    if len(images) > 1:
        with steps.step("register", 0.45, "Aligning the sequences"):
            images, heads, findings = align_sequences(images, heads, reference)
    grid = Grid.of(scans[reference].image)
    return Job(task, images, heads, grid, heads[reference], model, run), findings
