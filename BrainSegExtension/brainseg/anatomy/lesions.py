"""From a probability image to a mask, its lesions and what a reviewer should know of it."""

from collections.abc import Mapping

import numpy as np
import SimpleITK as sitk

from brainseg.anatomy.lobes import place_at, side_at
from brainseg.anatomy.regions import Anatomy
from brainseg.core import geometry
from brainseg.core.findings import Finding, point_of
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, resample
from brainseg.core.masks import cropped, holds_point, pieces_of, volume_cm3
from brainseg.core.record import Lesion
from brainseg.core.structures import Structure

MEASURED = ("implausible_volume", "cut_by_field_of_view")
"""The findings that follow from a mask alone, and are made again when it changes."""
_LEAST_EXPECTED_DICE = 0.8


def lesions_of(
    mask: sitk.Image, standard_to_patient: Matrix, probability: sitk.Image | None = None
) -> list[Lesion]:
    """The connected parts of a mask, from the largest down."""
    if not volume_cm3(mask):
        return []
    labels, pieces = pieces_of(cropped(mask))
    confidence: dict[int, float] = {}
    if probability is not None:
        numbers = sitk.GetArrayViewFromImage(labels).ravel()
        values = sitk.GetArrayFromImage(resample(probability, Grid.of(labels))).ravel()
        means = np.bincount(numbers, values) / np.bincount(numbers).clip(1)
        confidence = dict(enumerate(means.clip(0, 1).round(2).tolist()))
    return [
        Lesion(
            side_at(standard_to_patient, piece.centre),
            round(piece.volume_cm3, 4),
            point_of(piece.centre),
            place_at(standard_to_patient, piece.centre),
            confidence.get(piece.label),
        )
        for piece in pieces
    ]


def measure(
    structure: Structure, mask: sitk.Image, anatomy: Anatomy, probability: sitk.Image | None = None
) -> tuple[list[Lesion], list[Finding]]:
    """`mask` covers the whole reference grid."""
    if not (volume := volume_cm3(mask)):
        return [], []
    box, findings = cropped(mask), []
    low, high = structure.plausible_cm3
    if not low <= volume <= high:
        message = (
            f"{structure.title}: {volume:.2f} cm³ is outside the usual {low:g} to {high:g} cm³."
        )
        findings.append(Finding("implausible_volume", message, structure.key))
    if cut_by_view(box, Grid.of(mask)):
        message = (
            f"{structure.title} touches the edge of the field of view and may extend beyond it."
        )
        findings.append(Finding("cut_by_field_of_view", message, structure.key))
    return lesions_of(box, anatomy.atlas_to_patient, probability), findings


def cut_by_view(box: sitk.Image, grid: Grid) -> bool:
    corners = geometry.apply(np.linalg.inv(grid.to_patient), Grid.of(box).corners).round()
    return bool((corners == 0).any() or (corners == np.subtract(grid.size, 1)).any())


def expected_dice(probability: sitk.Image) -> float:
    """Of the mask at a half, if the probabilities were true. Those near 0 are only noise."""
    values = sitk.GetArrayViewFromImage(probability)
    possible = values[values > 0.1].clip(0, 1)
    drawn = possible[possible > 0.5]
    return float(2 * drawn.sum() / (possible.sum() + len(drawn))) if len(drawn) else 0.0


def describe(
    structure: Structure, mask: sitk.Image, probability: sitk.Image, anatomy: Anatomy
) -> tuple[list[Lesion], list[Finding]]:
    """As `measure`, and whether the model is unsure of what it drew."""
    lesions, findings = measure(structure, mask, anatomy, probability)
    if lesions and (expected := expected_dice(probability)) < _LEAST_EXPECTED_DICE:
        message = (
            f"{structure.title}: the model is unsure of its outline, and expects only "
            f"{int(100 * expected)}% overlap with the true one. Check every slice."
        )
        side, centre = lesions[0].side, lesions[0].centre_lps_mm
        findings.append(Finding("uncertain", message, structure.key, side, centre))
    return lesions, findings


def is_settled(finding: Finding, masks: Mapping[str, sitk.Image]) -> bool:
    """Whether what a finding said was missing has since been drawn."""
    if (mask := masks.get(finding.structure or "")) is None:
        return False
    if finding.is_candidate and finding.place_lps_mm:
        return holds_point(mask, finding.place_lps_mm)
    return finding.code in ("no_cavity", "flair_not_drawn") and volume_cm3(mask) > 0
