"""Which of the hollows that the network sees is the resection cavity."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import torch
from numpy.typing import NDArray

from brainseg.anatomy.regions import Anatomy
from brainseg.core import geometry
from brainseg.core.checksums import box_around
from brainseg.core.findings import Finding, Point, point_of
from brainseg.core.grids import Grid, Volume, image_of
from brainseg.core.masks import pieces_of
from brainseg.core.morphology import dilated
from brainseg.networks.tensors import blur
from brainseg.tasks.glioma.fine_cavity import redrawn
from brainseg.tasks.refiner import Refiner

_POSSIBLE = 0.2
_SMALLEST_CM3 = 0.3


@dataclass(frozen=True)
class _Candidate:
    """`region` reaches down to a low probability, so that it joins the parts of one hollow."""

    region: NDArray[np.bool_]
    drawn_cm3: float
    confidence: float
    """The mean probability of the part that would be drawn, or the highest if none would."""
    deepest: Point

    @property
    def weight(self) -> float:
        return self.drawn_cm3 * self.confidence**4


def _candidates(probability: Volume, grid: Grid) -> list[_Candidate]:
    """The likeliest comes first."""
    possible = image_of((probability > _POSSIBLE).astype(np.uint8), grid.to_patient)
    labels, pieces = pieces_of(possible)
    numbers, found = sitk.GetArrayViewFromImage(labels), []
    for piece in (piece for piece in pieces if piece.volume_cm3 >= _SMALLEST_CM3):
        region = numbers == piece.label
        box = box_around(region)
        values = probability[box] * region[box]
        smooth = blur(torch.from_numpy(np.pad(values, 3)), (1.5, 1.5, 1.5))[3:-3, 3:-3, 3:-3]
        peak = np.unravel_index((smooth.numpy() * values).argmax(), values.shape)
        index = np.add(peak, [span.start for span in box])[::-1]
        drawn = values[values > 0.5]
        confidence = float(drawn.mean() if len(drawn) else values.max())
        deepest = point_of(geometry.apply(grid.to_patient, index))
        found.append(
            _Candidate(region, len(drawn) * grid.spacing[0] ** 3 / 1000, confidence, deepest)
        )
    return sorted(found, key=lambda each: (-each.weight, -each.confidence))


def _about(code: str, message: str, candidate: _Candidate, anatomy: Anatomy) -> Finding:
    where = f"{anatomy.place_of(candidate.deepest)}, {candidate.confidence:.0%} sure"
    side = anatomy.side_of(candidate.deepest)
    return Finding(code, message.format(where), "cavity", side, candidate.deepest)


def with_likeliest_cavity(
    maps: dict[str, Volume], grid: Grid, anatomy: Anatomy, refiner: Refiner | None = None
) -> tuple[dict[str, Volume], list[Finding]]:
    """For an operated head. Every other candidate becomes a finding."""
    candidates, findings = _candidates(maps["cavity"], grid), []
    cavity = np.zeros_like(maps["cavity"])
    if candidates and candidates[0].drawn_cm3 >= _SMALLEST_CM3:
        chosen = candidates.pop(0)
        cavity = maps["cavity"] * dilated(chosen.region, 1)
        cavity = redrawn(cavity, grid, chosen.deepest, refiner) if refiner else cavity
    else:
        message = "No cavity was found. If there is one, add it with a click."
        findings.append(Finding("no_cavity", message, "cavity"))
    message = "A possible cavity ({}) was not drawn as one. If it is one, add it with a click."
    # Beside a drawn cavity, a hollow of which the network would draw nothing is no candidate.
    listed = [each for each in candidates if each.drawn_cm3] if cavity.any() else candidates
    findings += [_about("other_cavity", message, each, anatomy) for each in listed]
    return _as_necrosis(maps, candidates)[0] | {"cavity": cavity}, findings


def without_cavity(
    maps: dict[str, Volume], grid: Grid, anatomy: Anatomy
) -> tuple[dict[str, Volume], list[Finding]]:
    """For an unoperated head. A model that is not told so may still see a cavity."""
    seen = [each for each in _candidates(maps["cavity"], grid) if each.drawn_cm3 >= _SMALLEST_CM3]
    maps, elsewhere = _as_necrosis(maps, seen)
    message = "Something looks like a cavity ({}), and was left out, as there was no operation."
    findings = [_about("cavity_seen", message, each, anatomy) for each in elsewhere]
    return maps | {"cavity": np.zeros_like(maps["cavity"])}, findings


def _as_necrosis(
    maps: dict[str, Volume], hollows: list[_Candidate]
) -> tuple[dict[str, Volume], list[_Candidate]]:
    """Hollows that touch the core join it, so that a GTV holds them. Also returns the others."""
    maps, elsewhere = dict(maps), []
    for hollow in hollows:
        near = dilated(hollow.region, 1)
        if "core" in maps and (maps["core"][near] > 0.5).any():
            for key in maps.keys() & {"core", "flair"}:
                maps[key] = (maps[key] + maps["cavity"] * near).clip(0, 1)
        else:
            elsewhere.append(hollow)
    return maps, elsewhere
