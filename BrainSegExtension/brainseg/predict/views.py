"""What a network sees of an exam. Segment and training both take their views from here."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import torch

from brainseg import atlas
from brainseg.align.anatomy import Anatomy
from brainseg.align.grids import Grid, Volume, values_on
from brainseg.atlas import Matrix, Region
from brainseg.networks.ermis import SLICE_PIXELS
from brainseg.networks.inputs import grid_points, network_input
from brainseg.predict.job import Job
from brainseg.tasks import MAPS_OF

# The left crop in the standard frame. It holds a 4.5 cm tumour that crosses the midline.
_CROP_CENTRE = (18.0, -1.0, -3.0)
_CROP_MM = np.array([70.0, 64.0, 57.0])
# The edge of the mask, in probability of lying inside the skull. Lower would let marrow in.
_INSIDE_FROM, _INSIDE_TO = 0.35, 0.65


@dataclass(frozen=True)
class View:
    """`channels` is (input, z, y, x) on `grid`, with NaN where an input is missing or ends."""

    grid: Grid
    channels: Volume
    inside: Volume
    """The share of each voxel that is judged."""
    to_standard: Matrix
    """From a voxel's index to the standard frame."""


def probabilities_in(view: View, job: Job) -> dict[str, Volume]:
    card, inside = job.model.card, torch.from_numpy(view.inside)
    positions = grid_points(inside.shape, view.to_standard, inside.device)
    inputs = network_input(card, torch.from_numpy(view.channels), inside, positions)
    logits = job.model.network.logits_of(inputs, job.run)
    return dict(zip(card.outputs, logits.sigmoid().numpy() * (view.inside > 0), strict=True))


def _view(grid: Grid, channels: list[Volume], inside: Volume, to_patient: Matrix) -> View:
    return View(grid, np.stack(channels), inside, np.linalg.inv(to_patient) @ grid.to_patient)


def canal_view(job: Job, side: str, spacing: float, multiple: int) -> View:
    """The T1c at one canal. The right is sampled mirrored, so a network sees only left canals."""
    anatomy, mirror = job.anatomy, np.diag([atlas.SIDES[side], 1, 1, 1])
    size = (np.ceil(_CROP_MM / spacing / multiple - 0.1) * multiple).astype(int).tolist()
    centre = atlas.affine(np.eye(3), _CROP_CENTRE)
    grid = Grid.centred(size, spacing, anatomy.pose @ mirror @ centre)
    brain = anatomy.level(Region.BRAINSTEM, Region.CEREBELLUM)
    relative = np.nan_to_num((values_on(job.images["t1c"], grid) - anatomy.air_level) / brain)
    return _view(grid, [relative], np.ones_like(relative), anatomy.atlas_to_patient @ mirror)


def brain_grid(anatomy: Anatomy, spacing: float, multiple: int, least: int = 1) -> Grid:
    """Just covers the brain, in the head's own axes."""
    voxels = np.argwhere(sitk.GetArrayFromImage(anatomy.intracranial) > _INSIDE_FROM)[:, ::-1]
    points = atlas.apply(np.linalg.inv(anatomy.pose) @ anatomy.grid.to_patient, voxels)
    size = np.ceil((np.ptp(points, axis=0) + 6) / spacing / multiple) * multiple
    centre = atlas.affine(np.eye(3), (points.min(0) + points.max(0)) / 2)
    return Grid.centred(size.clip(least).astype(int).tolist(), spacing, anatomy.pose @ centre)


def inside_skull(intracranial: Volume) -> Volume:
    return ((intracranial - _INSIDE_FROM) / (_INSIDE_TO - _INSIDE_FROM)).clip(0, 1)


def brain_view(job: Job, names: list[str], grid: Grid) -> View:
    """Each sequence inside the skull, with air at 0 and the brain's median at 1."""
    intracranial = np.nan_to_num(values_on(job.anatomy.intracranial, grid))
    brain, channels = intracranial > 0.9, []
    for name in names:
        if name not in job.images:
            channels.append(np.full_like(intracranial, np.nan))
            continue
        is_map = any(name in maps for maps in MAPS_OF.values())
        values = values_on(job.images[name], grid) - (0 if is_map else job.heads[name].air_level)
        channels.append(values / np.median(values[brain & (values > 0)]))
    inside = inside_skull(intracranial) * ~np.isnan(channels[names.index("t1c")])
    return _view(grid, channels, inside, job.anatomy.atlas_to_patient)


def standardised_view(job: Job) -> View:
    """As the three papers have it: mean 0 and deviation 1, over the brain or the whole image."""
    card, anatomy = job.model.card, job.anatomy
    if card.kind == "wang2023":
        whole = Grid.of(job.images["t1c"])
        size = np.ceil(np.multiply(whole.size, whole.spacing) / card.spacing_mm).astype(int)
        axes = atlas.affine(whole.to_patient[:3, :3] / whole.spacing, whole.corners.mean(0))
        grid = Grid.centred(size.tolist(), card.spacing_mm, axes)
        inside = np.ones(grid.size[::-1], np.float32)
    else:
        least = SLICE_PIXELS if card.kind == "ermis2020" else 1
        grid = brain_grid(anatomy, card.spacing_mm, job.model.network.size_multiple, least)
        inside = (values_on(anatomy.intracranial, grid) > _INSIDE_FROM).astype(np.float32)
    channels = []
    for name in card.inputs:
        values = values_on(job.images[name], grid)
        seen = values[(inside > 0) & ~np.isnan(values)]
        channels.append((values - seen.mean()) / max(seen.std(), 1e-20))
    return _view(grid, channels, inside, anatomy.atlas_to_patient)
