import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from brainseg.core.tidying import tidied
from builders import holds, pinholes, volume


@pytest.mark.parametrize("seed", range(8))
def test_tidy_masks_have_no_pinholes_or_specks_and_stay_nested(seed):
    generator = np.random.default_rng(seed)
    field, other = ndimage.gaussian_filter(generator.normal(size=(2, 20, 50, 50)), (0, 1.5, 3, 3))
    field, other = (f / f.std() + generator.normal(0, 0.25, f.shape) for f in (field, other))
    rough = {
        "cavity": other > 1,
        "core": (field > 0.8) & (other <= 1),
        "flair": (field > 0) & (other <= 1),
    }
    spacing = generator.uniform((0.6, 0.6, 1), (1.2, 1.2, 4))
    masks = {key: volume(mask.astype(np.uint8), spacing) for key, mask in rough.items()}
    tidy = tidied(masks, 0.03, "cavity", ("core", "flair"))
    assert pinholes(masks["flair"]) > 10 and not any(map(pinholes, tidy.values()))
    assert holds(tidy["flair"], tidy["core"])
    assert not sitk.GetArrayFromImage(tidy["flair"] & tidy["cavity"]).any()
    for key, mask in tidy.items():
        labels, _ = ndimage.label(sitk.GetArrayFromImage(mask), np.ones((3, 3, 3)))
        assert np.bincount(labels.ravel())[1:].min() * spacing.prod() >= 30
        assert np.mean((labels > 0) != rough[key]) < 0.08
