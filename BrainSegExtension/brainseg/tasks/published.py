"""The papers' networks and nnU-Net. Their output is taken as it is, with nothing tidied."""

import numpy as np
import SimpleITK as sitk

from brainseg.core.grids import Grid, cropped_to_reference, resample, values_on
from brainseg.networks.card import ModelCard
from brainseg.networks.device import Runner
from brainseg.networks.model import Model
from brainseg.networks.nnunet import NnUNet
from brainseg.tasks.exam import AlignedExam
from brainseg.tasks.task import Task
from brainseg.tasks.views import inside_skull, probabilities_in, standardised_view


def published_probabilities(
    task: Task, exam: AlignedExam, model: Model, run: Runner
) -> dict[str, sitk.Image]:
    """Each output, on the part of the reference grid that it needs."""
    if isinstance(model.network, NnUNet):
        return _by_nnunet(exam, model.card, model.network, run)
    view = standardised_view(exam, model)
    return cropped_to_reference(
        probabilities_in(view, task, model, run, exam.operated), view.grid, exam.grid
    )


def _by_nnunet(
    exam: AlignedExam, card: ModelCard, network: NnUNet, run: Runner
) -> dict[str, sitk.Image]:
    """nnU-Net ignores orientation, so it gets the voxels in the order that it was trained on."""
    reference = sitk.DICOMOrient(exam.images[exam.reference], card.network["axes"])
    grid = Grid.of(reference)
    images = (
        reference
        if name == exam.reference
        else resample(exam.images[name], grid, pixel_type=sitk.sitkFloat32)
        for name in card.inputs
    )
    channels = np.stack([sitk.GetArrayFromImage(image).astype(np.float32) for image in images])
    stripped = card.network["skull_stripped"]
    if network.trained_stripped if stripped is None else stripped:
        inside = inside_skull(np.nan_to_num(values_on(exam.anatomy.intracranial, grid))) > 0
        came_stripped = (channels[0][~inside] != 0).sum() < 0.15 * inside.sum()
        channels = channels if came_stripped else channels * inside
    labels = run.with_fallback(
        lambda device: network.labels_of(channels, grid.spacing[::-1], device)
    )
    masks = {
        key: np.isin(labels, numbers).astype(np.float32)
        for key, numbers in card.network["labels"].items()
    }
    return cropped_to_reference(masks, grid, exam.grid)
