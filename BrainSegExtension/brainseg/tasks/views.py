"""What a network sees of an exam. Segment and training both take their views from here."""

import numpy as np
import SimpleITK as sitk
import torch

from brainseg.anatomy.regions import Anatomy
from brainseg.core import geometry
from brainseg.core.errors import BrainSegError
from brainseg.core.grids import Grid, Mask, Volume, values_on
from brainseg.core.morphology import within
from brainseg.core.sequences import MAPS_OF
from brainseg.core.threads import for_each
from brainseg.networks.device import Runner
from brainseg.networks.ermis import SLICE_PIXELS
from brainseg.networks.model import Model
from brainseg.networks.tensors import grid_points, standardised_input
from brainseg.tasks.exam import AlignedExam, View
from brainseg.tasks.second_look import with_second_look
from brainseg.tasks.task import Task

# The edge of the mask, in probability of lying inside the skull. Lower would let marrow in.
_INSIDE_FROM, _INSIDE_TO = 0.35, 0.65
_REACH_VOXELS = 3.9


def probabilities_in(
    view: View, task: Task, model: Model, run: Runner, operated: bool
) -> dict[str, Volume]:
    card, inside = model.card, torch.from_numpy(view.inside)
    channels = torch.from_numpy(view.channels)
    if card.kind == "unet":
        positions = grid_points(inside.shape, view.to_standard, inside.device)
        inputs = task.network_input(card, channels, inside, positions, operated)
        if len(inputs) != card.network["inputs"]:
            raise BrainSegError(f"The weights of '{card.name}' do not fit its inputs.")
    else:
        inputs = standardised_input(channels, inside)
    logits = model.network.logits_of(inputs, run).contiguous()
    judged = (
        within_reach(view.inside, view.channels[0]) if card.knows_operation else view.inside > 0
    )
    if card.kind == "unet" and task.patches.may_be_mirrored:
        logits = with_second_look(logits, inputs, judged, model.network, run)
    probabilities = logits.sigmoid_().mul_(torch.from_numpy(judged))
    return dict(zip(card.outputs, probabilities.numpy(), strict=True))


def within_reach(inside: Volume, t1c: Volume) -> Mask:
    """A network that sees the skull may follow a cavity a little past the head finder's mask."""
    return within(inside > 0, _REACH_VOXELS) & ~np.isnan(t1c)


def sampling_for(model: Model, spacing_for_checks: float) -> tuple[float, int]:
    """The voxel size and size multiple of a task's view. Only a U-Net runs on that view."""
    if model.card.kind == "unet":
        return model.card.spacing_mm, model.network.size_multiple
    return spacing_for_checks, 1


def brain_grid(anatomy: Anatomy, spacing: float, multiple: int, least: int = 1) -> Grid:
    """Just covers the brain, in the head's own axes."""
    voxels = np.argwhere(sitk.GetArrayFromImage(anatomy.intracranial) > _INSIDE_FROM)[:, ::-1]
    points = geometry.apply(np.linalg.inv(anatomy.pose) @ anatomy.grid.to_patient, voxels)
    size = np.ceil((np.ptp(points, axis=0) + 6) / spacing / multiple) * multiple
    centre = geometry.affine(np.eye(3), (points.min(0) + points.max(0)) / 2)
    return Grid.centred(size.clip(least).astype(int).tolist(), spacing, anatomy.pose @ centre)


def inside_skull(intracranial: Volume) -> Volume:
    return ((intracranial - _INSIDE_FROM) / (_INSIDE_TO - _INSIDE_FROM)).clip(0, 1)


def brain_view(exam: AlignedExam, names: list[str], grid: Grid) -> View:
    """Each sequence inside the skull, with air at 0 and the brain's median at 1."""
    intracranial = np.nan_to_num(values_on(exam.anatomy.intracranial, grid))
    brain = intracranial > 0.9

    def scaled(name: str) -> Volume:
        if name not in exam.images:
            return np.broadcast_to(np.float32(np.nan), brain.shape)
        values = values_on(exam.images[name], grid)
        if not any(name in maps for maps in MAPS_OF.values()):
            values -= exam.heads[name].air_level
        values /= np.median(values[brain & (values > 0)], overwrite_input=True)
        return values

    channels = for_each(names, scaled)
    inside = inside_skull(intracranial) * ~np.isnan(channels["t1c"])
    return View.of(grid, list(channels.values()), inside, exam.anatomy.atlas_to_patient)


def standardised_view(exam: AlignedExam, model: Model) -> View:
    """As the three papers have it: mean 0 and deviation 1, over the brain or the whole image."""
    card, anatomy = model.card, exam.anatomy
    if card.kind == "wang2023":
        whole = Grid.of(exam.images[exam.reference])
        size = np.ceil(np.multiply(whole.size, whole.spacing) / card.spacing_mm).astype(int)
        axes = geometry.affine(whole.to_patient[:3, :3] / whole.spacing, whole.corners.mean(0))
        grid = Grid.centred(size.tolist(), card.spacing_mm, axes)
        inside = np.ones(grid.size[::-1], np.float32)
    else:
        least = SLICE_PIXELS if card.kind == "ermis2020" else 1
        grid = brain_grid(anatomy, card.spacing_mm, model.network.size_multiple, least)
        inside = (values_on(anatomy.intracranial, grid) > _INSIDE_FROM).astype(np.float32)
    channels = []
    for name in card.inputs:
        values = values_on(exam.images[name], grid)
        seen = values[(inside > 0) & ~np.isnan(values)]
        channels.append((values - seen.mean()) / max(seen.std(), 1e-20))
    return View.of(grid, channels, inside, anatomy.atlas_to_patient)
