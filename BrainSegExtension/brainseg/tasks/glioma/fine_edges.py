"""An outline finer than the network's voxels, by the guided filter of He, Sun and Tang 2013.

Near an edge, the probability rises with the image's brightness at some rate. At that rate, the
detail that the network could not see is added back.
"""

import SimpleITK as sitk
import torch
from torch import Tensor

from brainseg.core.grids import Grid, image_of, resample, shrunk_for
from brainseg.networks.tensors import blur

# The blurs of what the network resolves, of the scanner's noise, and of an edge's surroundings.
_RESOLVED_MM, _NOISE_MM, _AROUND_MM = 1.05, 0.4, 2.0
# As a share of the brain's brightness. Where the image varies less, it is not followed.
_LEAST_CONTRAST = 0.05


def with_fine_edges(probability: sitk.Image, image: sitk.Image, brain_level: float) -> sitk.Image:
    """For a structure that is bright on `image`. `probability` lies on part of its voxels."""
    part = Grid.of(probability)
    shown = resample(image, part, sitk.sitkNearestNeighbor, pixel_type=sitk.sitkFloat32)
    shown = shown / brain_level
    small = shrunk_for(probability, _AROUND_MM)
    grid, coarse = Grid.of(small), _values(small)
    guide = _blurred(_values(shrunk_for(shown, _AROUND_MM)), _RESOLVED_MM, grid)
    products = torch.stack([guide, guide * guide, coarse, guide * coarse])
    mean, square, share, both = _blurred(products, _AROUND_MM, grid)
    rate = ((both - mean * share) / (square - mean * mean + _LEAST_CONTRAST**2)).clamp_min(0)
    rate, guide = (
        _values(resample(image_of(each.numpy(), grid.to_patient), part)) for each in (rate, guide)
    )
    detail = _blurred(_values(shown), _NOISE_MM, part) - guide
    fine = _values(probability).addcmul_(rate, detail).clamp_(0, 1)
    return image_of(fine.numpy(), part.to_patient)


def _values(image: sitk.Image) -> Tensor:
    return torch.from_numpy(sitk.GetArrayFromImage(image)).float()


def _blurred(values: Tensor, sigma_mm: float, grid: Grid) -> Tensor:
    return blur(values, [sigma_mm / mm for mm in grid.spacing])
