import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from brainseg.core import morphology


def blobs(seed):
    noise = np.random.default_rng(seed).normal(size=(17, 22, 4 + 7 * seed))
    return ndimage.gaussian_filter(noise, 2) > 0.02


@pytest.mark.parametrize("radius", [1, 2, 5])
@pytest.mark.parametrize(
    "ours, theirs",
    [
        (morphology.dilated, sitk.BinaryDilate),
        (morphology.eroded, sitk.BinaryErode),
        (morphology.opened, sitk.BinaryMorphologicalOpening),
        (morphology.closed, sitk.BinaryMorphologicalClosing),
    ],
)
def test_it_equals_itk(ours, theirs, radius):
    for mask in map(blobs, range(4)):
        expected = theirs(sitk.GetImageFromArray(mask.view(np.uint8)), [radius] * 3)
        assert np.array_equal(ours(mask, radius), sitk.GetArrayFromImage(expected))


@pytest.mark.parametrize("voxels", [0.5, 2, 3.9, 6.67, 10, 15])
def test_within_equals_a_distance_map(voxels):
    mask = np.random.default_rng(0).random((30, 41, 36)) > 0.9999
    expected = ndimage.distance_transform_edt(~mask) <= voxels
    assert mask.any() and np.array_equal(morphology.within(mask, voxels), expected)
