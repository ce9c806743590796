"""Voxels as SimpleITK images, and back."""

from collections.abc import Mapping

import SimpleITK as sitk

from brainseg.core.grids import Grid, index_to_patient, placed
from brainseg.core.masks import cropped, pasted
from brainseg.core.structures import Structure
from BrainSegSlicer.protocol import Standing
from BrainSegSlicer.voxels import Voxels


def image_from(voxels: Voxels) -> sitk.Image:
    image = placed(
        sitk.GetImageFromArray(voxels.array, isVector=voxels.array.ndim > 3), voxels.to_lps
    )
    for key, value in voxels.header.items():
        image.SetMetaData(key, value)
    return image


def images_from(named: Mapping[str, Voxels]) -> dict[str, sitk.Image]:
    return {name: image_from(voxels) for name, voxels in named.items()}


def voxels_from(image: sitk.Image) -> Voxels:
    return Voxels(sitk.GetArrayFromImage(image), index_to_patient(image))


def mask_box_from(mask: sitk.Image) -> Voxels:
    return voxels_from(cropped(mask))


def masks_on(grid: Grid, standing: Standing) -> dict[Structure, sitk.Image]:
    return {each.structure: pasted(image_from(each.mask), grid) for each in standing.outlines}
