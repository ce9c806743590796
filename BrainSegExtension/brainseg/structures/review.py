"""From a probability image to a mask, its lesions and what a reviewer should know of it."""

import numpy as np
import SimpleITK as sitk

from brainseg import atlas
from brainseg.align.anatomy import Anatomy
from brainseg.align.grids import Grid
from brainseg.catalogue import Structure
from brainseg.result import Finding, Lesion
from brainseg.structures.masks import cropped, pasted, pieces_of, volume_cm3

_UNSURE = (0.25, 0.75)
_UNSURE_SHARE = 0.3


def measure(
    structure: Structure, mask: sitk.Image, anatomy: Anatomy
) -> tuple[list[Lesion], list[Finding]]:
    """`mask` covers the whole reference grid."""
    if not (volume := volume_cm3(mask)):
        return [], []
    box = cropped(mask)
    lesions = [
        Lesion(
            anatomy.side_of(piece.centre),
            round(piece.volume_cm3, 4),
            np.round(piece.centre, 2).tolist(),
        )
        for piece in pieces_of(box)[1]
    ]
    findings = []
    low, high = structure.plausible_cm3
    if not low <= volume <= high:
        message = (
            f"{structure.title}: {volume:.2f} cm³ is outside the usual {low:g} to {high:g} cm³."
        )
        findings.append(Finding("implausible_volume", message))
    if cut_by_view(box, Grid.of(mask)):
        message = (
            f"{structure.title} touches the edge of the field of view and may extend beyond it."
        )
        findings.append(Finding("cut_by_field_of_view", message))
    return lesions, findings


def cut_by_view(box: sitk.Image, grid: Grid) -> bool:
    corners = atlas.apply(np.linalg.inv(grid.to_patient), Grid.of(box).corners).round()
    return bool((corners == 0).any() or (corners == np.subtract(grid.size, 1)).any())


def delineate(
    structure: Structure,
    probability: sitk.Image,
    grid: Grid,
    anatomy: Anatomy,
    model_spacing_mm: float,
) -> tuple[sitk.Image, list[Lesion], list[Finding]]:
    marked = probability > 0.5
    if not (volume := volume_cm3(marked)):
        return grid.blank(), [], []
    mask = pasted(cropped(marked), grid)
    lesions, findings = measure(structure, mask, anatomy)
    unsure = sitk.BinaryThreshold(probability, *_UNSURE)
    most_unsure = max(_UNSURE_SHARE * volume, 0.05)
    if volume_cm3(unsure) > most_unsure:  # any boundary is unsure; only thicker patches count
        steps = [max(1, int(0.6 * model_spacing_mm / mm)) for mm in grid.spacing]
        unsure = sitk.Shrink(cropped(unsure), steps)
        radius = [round(1.49 * model_spacing_mm / mm) for mm in unsure.GetSpacing()]
        unsure = sitk.BinaryMorphologicalOpening(unsure, radius, sitk.sitkBox)
    if volume_cm3(unsure) > most_unsure:
        message = (
            f"{structure.title}: the model is unsure of {volume_cm3(unsure):.2f} cm³ in or beside "
            "it."
        )
        findings.append(Finding("uncertain", message))
    return mask, lesions, findings
