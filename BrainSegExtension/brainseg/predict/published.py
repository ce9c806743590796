"""The papers' networks and nnU-Net. Their output is taken as it is, with nothing tidied."""

import numpy as np
import SimpleITK as sitk

from brainseg.align.grids import Grid, Volume, image_of, resample, values_on
from brainseg.networks.nnunet import NnUNet
from brainseg.predict.job import Job
from brainseg.predict.views import inside_skull, probabilities_in, standardised_view
from brainseg.structures.masks import cropped, volume_cm3


def published_probabilities(job: Job) -> dict[str, sitk.Image]:
    """Each output, on the part of the reference grid that it needs."""
    if isinstance(job.model.network, NnUNet):
        return _by_nnunet(job, job.model.network)
    view = standardised_view(job)
    return on_reference(probabilities_in(view, job), view.grid, job.grid)


def on_reference(maps: dict[str, Volume], grid: Grid, reference: Grid) -> dict[str, sitk.Image]:
    """Each on only the part of the reference grid that it needs; that grid may be very fine."""
    moved = {}
    for key, values in maps.items():
        probability = image_of(values, grid.to_patient)
        some = probability > 0.1
        corners = Grid.of(cropped(some)).corners if volume_cm3(some) else reference.corners[:1]
        moved[key] = resample(probability, reference.around(corners, margin=3))
    return moved


def _by_nnunet(job: Job, network: NnUNet) -> dict[str, sitk.Image]:
    """nnU-Net ignores orientation, so it gets the voxels in the order that it was trained on."""
    card = job.model.card
    reference = sitk.DICOMOrient(job.images["t1c"], card.network["axes"])
    grid = Grid.of(reference)
    images = (
        reference
        if name == "t1c"
        else resample(job.images[name], grid, pixel_type=sitk.sitkFloat32)
        for name in card.inputs
    )
    channels = np.stack([sitk.GetArrayFromImage(image).astype(np.float32) for image in images])
    stripped = card.network["skull_stripped"]
    if network.trained_stripped if stripped is None else stripped:
        inside = inside_skull(np.nan_to_num(values_on(job.anatomy.intracranial, grid))) > 0
        came_stripped = (channels[0][~inside] != 0).sum() < 0.15 * inside.sum()
        channels = channels if came_stripped else channels * inside
    labels = job.run.with_fallback(
        lambda device: network.labels_of(channels, grid.spacing[::-1], device)
    )
    masks = {
        key: np.isin(labels, numbers).astype(np.float32)
        for key, numbers in card.network["labels"].items()
    }
    return on_reference(masks, grid, job.grid)
