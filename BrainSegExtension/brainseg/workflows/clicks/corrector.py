"""A click changes its own neighbourhood, and leaves earlier clicks and manual edits alone."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_

import numpy as np
import SimpleITK as sitk

from brainseg.core.clicks import Click
from brainseg.core.errors import BrainSegError
from brainseg.core.findings import Point
from brainseg.core.grids import Grid, Mask, resample
from brainseg.core.masks import cropped, holds_point, pieces_of, volume_cm3
from brainseg.networks.device import Runner
from brainseg.tasks.exam import AlignedExam
from brainseg.tasks.refiner import Refiner
from brainseg.tasks.task import Task
from brainseg.workflows.clicks.layers import Layers, parts_touching
from brainseg.workflows.clicks.proposal import proposed_change

_CLICK_RADIUS_MM = 0.8
_BRUSH_RADIUS_MM = 2.0
_LONGEST_STROKE = 8
_CRUMB_SHARE = 0.12


class Corrector:
    """Masks lie on the exam's grid. Each method returns those that it changed."""

    def __init__(self, task: Task, exam: AlignedExam, run: Runner) -> None:
        self._task, self._grid = task, exam.grid
        self.refiner = Refiner(task, exam, run)

    def follow(
        self,
        masks: Mapping[str, sitk.Image],
        stroke: Sequence[Click],
        earlier: Sequence[Click] = (),
        painted: Mapping[str, sitk.Image] | None = None,
    ) -> dict[str, sitk.Image]:
        """`stroke` is one click or a row of like ones. `painted` marks what was edited by hand."""
        for click in stroke:
            self._check(click, masks)
        changed: dict[str, sitk.Image] = {}
        for start in range(0, len(stroke), _LONGEST_STROKE):
            part, before = stroke[start : start + _LONGEST_STROKE], [*earlier, *stroke[:start]]
            changed |= self._follow({**masks, **changed}, part, before, painted or {})
        return changed

    def _check(self, click: Click, masks: Mapping[str, sitk.Image]) -> None:
        where = f"The click at {', '.join(f'{mm:.1f}' for mm in click.point)} mm (LPS) lies outside"
        if not self._grid.contains(np.array(click.point)):
            raise BrainSegError(f"{where} the image.")
        if not (self.refiner.is_in_head(click.point) or _is_on(click, masks)):
            raise BrainSegError(f"{where} the brain and its skull.")

    def _follow(
        self,
        masks: Mapping[str, sitk.Image],
        stroke: Sequence[Click],
        earlier: Sequence[Click],
        painted: Mapping[str, sitk.Image],
    ) -> dict[str, sitk.Image]:
        key, adds = stroke[0].structure, stroke[0].adds
        standing = [click for click in earlier if _is_on(click, masks) == click.adds]
        own = [click for click in standing if click.structure == key]
        mask = masks[key] if key in masks else self._grid.blank()
        proposal = proposed_change(self.refiner, mask, stroke, own)
        points = np.array([click.point for click in stroke])
        reach = [points - 3, points + 3, *([Grid.of(proposal).corners] if proposal else [])]
        layers = Layers(self._task, masks, [key], self._grid, np.concatenate(reach))
        clicked = reduce(or_, (layers.ball(click.point, _CLICK_RADIUS_MM) for click in stroke))
        change = layers.on_box(None)
        if proposal:
            change = sitk.GetArrayFromImage(resample(proposal, layers.grid)) > 0.5
        if adds:
            change = self._to_add(layers, stroke, change, clicked)
        else:
            change = self._to_remove(layers, stroke, change, clicked)
        held = self._held(layers.open_to(key, adds), layers, standing, painted, clicked)
        change = (change & ~held) | (clicked & (layers.now[key] != adds))
        if adds:
            layers.add(key, change)
        else:
            layers.remove(key, change, held=held & ~change)
        return layers.changed()

    def _to_add(self, layers: Layers, stroke: Sequence[Click], change: Mask, clicked: Mask) -> Mask:
        key, hollow = stroke[0].structure, self._task.hollow
        change = change & ~layers.now[key]
        if not (change | layers.now[key])[clicked].any():  # the network sees nothing there
            change |= reduce(or_, (layers.ball(click.point, _BRUSH_RADIUS_MM) for click in stroke))
        if key != hollow and hollow in layers.now and not layers.now[hollow][clicked].any():
            change &= ~layers.now[hollow]
        return change

    def _to_remove(
        self, layers: Layers, stroke: Sequence[Click], change: Mask, clicked: Mask
    ) -> Mask:
        """A part that is mostly taken away leaves no crumbs."""
        drawn = layers.now[stroke[0].structure]
        change, voxel_mm = change & drawn, np.array(layers.grid.spacing)
        for part in parts_touching(drawn, clicked):
            size, taken = part.sum(), (part & change).sum()
            voxels = np.argwhere(part)[:, ::-1] * voxel_mm
            off_centre = np.linalg.norm(
                voxels.mean(0) - np.argwhere(clicked & part)[:, ::-1].mean(0) * voxel_mm
            )
            is_central = off_centre < 0.4 * np.cbrt(size * voxel_mm.prod() / 4.19)
            is_minor = size < 0.25 * drawn.sum()
            # The network may hold a part for real. A click at its heart still means all of it.
            refused = taken < min(0.1 * size, 3 * clicked.sum())
            if ((is_minor or is_central) and refused) or (is_minor and taken > 0.4 * size):
                change = change | part
            for rest in parts_touching(part & ~change, part):
                change = (
                    change | rest if rest.sum() < _CRUMB_SHARE * min(size, 4 * taken) else change
                )
        return change

    def _held(
        self,
        changeable: Mapping[str, Mask],
        layers: Layers,
        earlier: Sequence[Click],
        painted: Mapping[str, sitk.Image],
        clicked: Mask,
    ) -> Mask:
        """Where a change would go against a click, or a manual edit that is not itself clicked."""
        held = layers.on_box(None)
        for key in painted.keys() & changeable.keys():
            edits = layers.on_box(painted[key])
            kept = reduce(lambda rest, part: rest & ~part, parts_touching(edits, clicked), edits)
            held |= kept & changeable[key]
        for click in earlier:
            if click.structure in changeable:
                held |= layers.ball(click.point, _CLICK_RADIUS_MM) & changeable[click.structure]
        return held


def _is_on(click: Click, masks: Mapping[str, sitk.Image]) -> bool:
    return click.structure in masks and holds_point(masks[click.structure], click.point)


def relabelled(
    task: Task,
    masks: Mapping[str, sitk.Image],
    grid: Grid,
    key: str,
    centre: Point,
    new_key: str | None,
) -> dict[str, sitk.Image]:
    """Moves the lesion whose centre is nearest into another structure, or deletes it."""
    if not volume_cm3(masks[key]):
        raise BrainSegError("That lesion is no longer there.")
    labels, pieces = pieces_of(cropped(masks[key]))
    lesion = min(pieces, key=lambda piece: math.dist(piece.centre, centre))
    keys = [key, *filter(None, [new_key])]
    layers = Layers(task, masks, keys, grid, Grid.of(labels).corners)
    voxels = layers.on_box(labels == lesion.label)
    if key not in task.nested or new_key not in task.nested:
        layers.remove(key, voxels, as_tumour=new_key is None)
    elif (depth := task.nested.index(new_key)) > task.nested.index(key):
        layers.remove(task.nested[depth - 1], voxels, as_tumour=False)
    if new_key:
        layers.add(new_key, voxels)
    return layers.changed()
