"""What is done to a network's output before it becomes a mask."""

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy import ndimage

from brainseg.core import geometry
from brainseg.core.grids import image_of
from brainseg.networks.network import Network
from brainseg.tasks.glioma.fine_edges import with_fine_edges
from brainseg.tasks.second_look import with_second_look


def wavy_ring(spacing):
    """Its waves are too fine for a grid of 1.5 mm."""
    z, y, x = np.meshgrid(*(np.arange(-24, 24, mm) for mm in spacing[::-1]), indexing="ij")
    radius = np.hypot(x, y) + 1.2 * np.sin(14 * np.arctan2(y, x))
    return (np.abs(radius - 13) < 3) & (np.abs(z) < 14)


@pytest.mark.parametrize("spacing", [(0.4, 0.4, 1), (0.5, 0.5, 6), (0.8, 0.8, 0.8)])
def test_fine_edges_follow_the_image(spacing):
    truth, to_patient = wavy_ring(spacing), geometry.affine(np.diag(spacing), (3, -7, 11))
    noise = np.random.default_rng(0).normal(0, 15, truth.shape)
    image = image_of((300 + 200 * truth + noise).astype(np.int16), to_patient)
    blurred = ndimage.gaussian_filter(truth.astype(np.float32), 1.3 / np.array(spacing[::-1]))
    box = np.s_[1:, 3:-2, 2:-5]
    coarse = image_of(blurred, to_patient)[box[::-1]]
    fine = with_fine_edges(coarse, image, 300)
    before, after = (
        ((sitk.GetArrayFromImage(each) > 0.5) != truth[box]).sum() for each in (coarse, fine)
    )
    assert fine.IsSameImageGeometryAs(coarse) and after < before / 2


def test_an_even_image_leaves_the_edges_alone():
    values = ndimage.gaussian_filter(wavy_ring((1, 1, 1)).astype(np.float32), 1)
    image = image_of(np.full(values.shape, 300, np.int16), np.eye(4))
    fine = with_fine_edges(image_of(values, np.eye(4)), image, 300)
    assert sitk.GetArrayFromImage(fine) == pytest.approx(values, abs=1e-3)


@pytest.mark.parametrize("corner", [(0, 0, 0), (20, 41, 70), (59, 75, 91)])
def test_the_second_look_is_mirrored_back_onto_the_lesion(corner):
    """This network reads a lesion off its input, and is surer of it in the mirror."""
    inputs, network = torch.full((1, 64, 80, 96), -4.0), Network()
    lesion = (0, *(slice(at, at + 5) for at in corner))
    inputs[lesion] = torch.arange(1.0, 6.0)
    network.size_multiple, sizes = 16, []

    def run(_, crop):
        sizes.append(tuple(crop.shape[1:]))
        return 3 * crop

    judged = np.ones(inputs.shape[1:], bool)
    logits = with_second_look(inputs.clone(), inputs, judged, network, run)
    assert sizes == [(48, 48, 48)] and torch.equal(logits > 0, inputs > 0)
    assert torch.equal(logits[lesion], 2 * inputs[lesion])
