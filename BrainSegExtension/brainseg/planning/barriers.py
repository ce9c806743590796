"""Where a glioma can spread: through brain, but not across skull, falx or tentorium."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg.anatomy.atlas import Organ
from brainseg.core import geometry
from brainseg.core.grids import Grid, Mask, image_of, resample

# Marching on a grid overestimates a slanted path. The margin itself is measured exactly.
_PATH_SLACK_MM = 2.0
# A target that reaches less deep than this past a dural fold has only pushed against it.
_CROSSED_VOXELS = 3
_INTO_VENTRICLE_MM = 5.0


@dataclass(frozen=True)
class Barriers:
    """Arrays on `grid`. The falx and the tentorium lie where two compartments meet."""

    grid: Grid
    inside: Mask
    compartments: NDArray[np.uint8]
    """Every voxel's `Organ`: LEFT, RIGHT, CEREBELLUM or BRAINSTEM."""
    passages: dict[frozenset[int], Mask]
    """Where white matter joins two compartments: the corpus callosum and the peduncles."""
    ventricles: Mask | None = None
    tracts: Mask | None = None
    """The thalami and internal capsules, from which a glioma runs down into the midbrain."""


@dataclass(frozen=True)
class Reach:
    allowed: sitk.Image
    """Above a half where a path through brain, no longer than the margin, leads from a target."""
    spares_brainstem: bool


def reachable(barriers: Barriers, distance: sitk.Image, margin_mm: float, trims: bool) -> Reach:
    """`distance` is the straight distance from the target.

    With `trims`, a path ends 5 mm inside a ventricle, and enters the brainstem only from a target
    that lies on one of its tracts.
    """
    grid = barriers.grid.around(Grid.of(distance).corners)
    start = geometry.apply(np.linalg.inv(barriers.grid.to_patient), grid.to_patient[:3, 3]).round()
    box = tuple(slice(int(at), int(at) + n) for at, n in zip(start, grid.size, strict=True))[::-1]
    compartments, limit_mm = barriers.compartments[box], margin_mm + _PATH_SLACK_MM
    straight = sitk.GetArrayFromImage(resample(distance, grid, outside=np.inf))
    target = straight <= 0.9 * grid.spacing[0]  # holds a voxel, however small the target
    seeds = _seeds(target, compartments, barriers.inside[box])
    inside = barriers.inside[box] | (straight == 0)
    on_tract = barriers.tracts is not None and (barriers.tracts[box] & (straight == 0)).any()
    spares = trims and not (on_tract or (compartments[seeds] >= Organ.CEREBELLUM).any())
    folds = np.zeros_like(inside)
    for first, second in permutations(np.unique(compartments).tolist(), 2):
        meeting = (compartments == first) & _dilated(compartments == second, 1)
        passage = barriers.passages.get(frozenset((first, second)))
        is_shut = passage is None or (spares and Organ.BRAINSTEM in (first, second))
        folds |= meeting if passage is None or is_shut else meeting & ~passage[box]

    def reached_through(open_to: Mask) -> Mask:
        return seeds | (_arrival_mm(seeds & ~folds, open_to & ~folds, grid, limit_mm) <= limit_mm)

    if trims and barriers.ventricles is not None:
        ventricles = barriers.ventricles[box] & ~target
        wall = image_of(reached_through(inside & ~ventricles).astype(np.uint8), grid.to_patient)
        depth = sitk.GetArrayFromImage(sitk.SignedMaurerDistanceMap(wall, False, False, True))
        inside = inside & ~(ventricles & (depth > _INTO_VENTRICLE_MM))
    reached = reached_through(inside)
    for number in np.unique(compartments[reached]):  # each side of a fold is given back its half
        own = compartments == number
        reached |= own & _dilated(reached & own, 1)
    allowed = image_of((reached & inside).astype(np.float32), grid.to_patient)
    return Reach(sitk.DiscreteGaussian(allowed, [(0.6 * mm) ** 2 for mm in grid.spacing]), spares)


def _dilated(mask: Mask, voxels: int) -> Mask:
    """By face neighbours, as a front marches."""
    for _ in range(voxels):
        padded = np.pad(mask, 1)
        for axis in range(3):
            for step in (-1, 1):
                mask = mask | np.roll(padded, step, axis)[1:-1, 1:-1, 1:-1]
    return mask


def _dilated_from_others(compartments: NDArray[np.uint8], voxels: int) -> Mask:
    near = np.zeros(compartments.shape, bool)
    for number in np.unique(compartments):
        own = compartments == number
        near |= _dilated(own, voxels) & ~own
    return near


def _seeds(target: Mask, compartments: NDArray[np.uint8], within_dura: Mask) -> Mask:
    """Each part of the target grows in its main compartment, and in any that it truly enters.

    A cavity that spills into the petrous bone has not entered the cerebellum, however near it is.
    """
    deep = within_dura & ~_dilated_from_others(compartments, _CROSSED_VOXELS)
    parts = sitk.GetArrayFromImage(
        sitk.ConnectedComponent(sitk.GetImageFromArray(target.astype(np.uint8)))
    )[target]
    entered = np.zeros((parts.max(initial=0) + 1, len(Organ)), int)
    np.add.at(entered, (parts, compartments[target]), 1)
    grows = entered == entered.max(1, keepdims=True)
    grows[parts[deep[target]], compartments[target & deep]] = True
    seeds = np.zeros_like(target)
    seeds[target] = grows[parts, compartments[target]]
    return seeds


def _arrival_mm(seeds: Mask, open_to: Mask, grid: Grid, limit_mm: float) -> NDArray[np.float64]:
    front = np.argwhere(seeds & _dilated(~seeds, 1))[:, ::-1].tolist()
    speed = image_of(np.where(open_to & ~seeds, 1, 1e-6).astype(np.float32), grid.to_patient)
    return sitk.GetArrayFromImage(sitk.FastMarching(speed, front, stoppingValue=limit_mm + 1))
