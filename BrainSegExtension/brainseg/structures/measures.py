"""Figures that compare one structure with another."""

import SimpleITK as sitk

from brainseg.structures.masks import volume_cm3


def measures_of(masks: dict[str, sitk.Image]) -> dict[str, float]:
    pairs = {"invasive_margin_cm3": ("p", "q"), "p_outside_flair_cm3": ("p", "flair")}
    return {
        name: round(volume_cm3(masks[inner] > masks[outer]), 4)
        for name, (inner, outer) in pairs.items()
        if inner in masks and outer in masks
    }
