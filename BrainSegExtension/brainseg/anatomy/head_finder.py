"""Find the head in any MR: its pose in the standard frame, and its coarse regions."""

import numpy as np
import SimpleITK as sitk
import torch

from brainseg.anatomy import atlas
from brainseg.anatomy.atlas import Region
from brainseg.anatomy.head_input import head_input
from brainseg.anatomy.regions import Anatomy
from brainseg.core import geometry
from brainseg.core.errors import CannotJudgeError
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, in_lps_order, shrunk_for, values_on
from brainseg.networks.device import Runner
from brainseg.networks.model import Model, bundled_model

# The network trained on the smaller size; the larger holds any head with its neck.
_SMALLEST, _LARGEST = (48, 64, 48), (96, 96, 112)
_LEAST_BRAIN_CM3 = 25
_LARGEST_MISFIT_MM = 9.0
_PLAUSIBLE_SCALE = (0.7, 1.35)


def head_finder() -> Model:
    return bundled_model("anatomy")


def find_head(image: sitk.Image, run: Runner, title: str) -> Anatomy:
    """Each voxel of brain votes for where the standard frame lies. `title` is for messages."""
    image, model = in_lps_order(image), head_finder()
    spacing = model.card.spacing_mm
    coarse = shrunk_for(image, spacing)
    grid = _grid_over_tissue(coarse, spacing, model.network.size_multiple)
    values = values_on(coarse, grid)
    seen = ~np.isnan(values)
    air = float(np.quantile(values[seen], 0.005))
    output = run(model.network, head_input(torch.from_numpy(np.where(seen, values, air))))
    regions = output[: len(Region)].softmax(0).numpy() * seen

    inside = regions[atlas.INTRACRANIAL].sum(0) > 0.8
    no_head = CannotJudgeError(
        f"No brain was found in the {title}. It may show another part of the body, or its header "
        "may give the wrong orientation or voxel size."
    )
    if inside.sum() * spacing**3 / 1000 < _LEAST_BRAIN_CM3:
        raise no_head
    standard = output[len(Region) :].numpy()[:, inside].T.astype(float) * atlas.POSITION_UNIT_MM
    patient = geometry.apply(grid.to_patient, np.argwhere(inside)[:, ::-1])
    pose, misfit = _robust_pose(standard, patient)
    scale = np.cbrt(np.linalg.det(pose))
    if not (misfit < _LARGEST_MISFIT_MM and _PLAUSIBLE_SCALE[0] < scale < _PLAUSIBLE_SCALE[1]):
        raise no_head
    return Anatomy(pose, grid, regions, values, air)


def _grid_over_tissue(image: sitk.Image, spacing: float, multiple: int) -> Grid:
    """A grid along the image's own axes that leaves out the empty margins."""
    values = sitk.GetArrayViewFromImage(image)
    tissue = values >= values.mean(dtype=float)
    ends = []
    for others in ((0, 1), (0, 2), (1, 2)):
        share = np.cumsum(tissue.sum(others)) / tissue.sum()
        ends.append(np.searchsorted(share, (0.002, 0.998)))
    low, high = np.transpose(ends)
    needed = ((high - low) * image.GetSpacing() + 6) / spacing
    size = np.clip(np.ceil(needed / multiple) * multiple, _SMALLEST, _LARGEST).astype(int)
    centre = image.TransformContinuousIndexToPhysicalPoint(((low + high) / 2).tolist())
    return Grid.centred(
        size.tolist(), spacing, geometry.affine(np.reshape(image.GetDirection(), (3, 3)), centre)
    )


def _robust_pose(standard: Matrix, patient: Matrix) -> tuple[Matrix, float]:
    """The fit, weighted towards the posterior fossa, and the median error of the votes."""
    every = 1 + len(standard) // 15_000  # more votes than these change nothing
    standard, patient = standard[::every], patient[::every]
    near = 0.03 + np.exp(-np.square(standard / 40).sum(1) / 2)
    error = np.zeros(len(standard))
    for _ in range(4):
        pose = geometry.fit_similarity(standard, patient, near / (1 + (error / 5) ** 2))
        error = np.linalg.norm(geometry.apply(pose, standard) - patient, axis=1)
    return pose, float(np.median(error))
