"""Nested structures in one box of the image, kept consistent while one of them changes."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg.core import geometry
from brainseg.core.findings import Point
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, Mask, image_of, resample
from brainseg.core.masks import cropped, pasted, volume_cm3
from brainseg.tasks.task import Task


def numbered_parts(mask: Mask) -> NDArray[Any]:
    image = sitk.GetImageFromArray(mask.astype(np.uint8))
    return sitk.GetArrayFromImage(sitk.ConnectedComponent(image, True))


def parts_touching(mask: Mask, seeds: Mask) -> list[Mask]:
    numbers = numbered_parts(mask)
    return [numbers == number for number in np.unique(numbers[seeds & mask])]


class Layers:
    """`now` holds each structure that a change to those in `keys` can reach, around `points`."""

    def __init__(
        self,
        task: Task,
        masks: Mapping[str, sitk.Image],
        keys: Collection[str],
        grid: Grid,
        points: Matrix,
    ) -> None:
        self._task, self._whole = task, grid
        related = [*task.nested, task.hollow]
        keys = {
            *keys,
            *(key for key in masks if key in related and not set(keys).isdisjoint(related)),
        }
        boxes = {key: cropped(masks[key]) for key in keys if key in masks}
        corners = [Grid.of(box).corners for box in boxes.values() if volume_cm3(box)]
        self.grid = grid.around(np.concatenate([points, *corners]), margin=4)
        self.now = {key: self.on_box(boxes.get(key)) for key in keys}
        self._before = {key: mask.copy() for key, mask in self.now.items()}

    def on_box(self, mask: sitk.Image | None) -> Mask:
        if mask is None:
            return np.zeros(self.grid.size[::-1], bool)
        return sitk.GetArrayFromImage(resample(mask, self.grid, sitk.sitkNearestNeighbor)) > 0

    def ball(self, point: Point, radius_mm: float) -> Mask:
        """It holds the point's own voxel, however small the radius."""
        centre = geometry.apply(np.linalg.inv(self.grid.to_patient), point)
        x, y, z = (
            ((np.abs(np.arange(size) - at) - 0.5).clip(0) * mm).astype(np.float32) ** 2
            for size, at, mm in zip(self.grid.size, centre, self.grid.spacing, strict=True)
        )
        ball = np.zeros(self.grid.size[::-1], bool)
        box = tuple(np.flatnonzero(each <= radius_mm**2) for each in (z, y, x))
        squared = z[box[0], None, None] + y[box[1], None] + x[box[2]]
        ball[np.ix_(*box)] = squared <= radius_mm**2
        return ball

    def _reached_by_adding(self, key: str) -> tuple[set[str], set[str]]:
        """The structures that gain the voxels, and those that lose them."""
        nested, hollow = self._task.nested, self._task.hollow
        around = nested[nested.index(key) :] if key in nested else [key]
        displaced = nested if key == hollow else [hollow] if key in nested else []
        return self.now.keys() & around, self.now.keys() & displaced

    def open_to(self, key: str, adds: bool) -> dict[str, Mask]:
        """For each structure that adding or removing can change, the voxels where it would."""
        if adds:
            gaining, losing = self._reached_by_adding(key)
        else:
            nested = self._task.nested
            within = nested[: max(nested.index(key) + 1, 2)] if key in nested else [key]
            gaining, losing = set(), self.now.keys() & within
        return {name: self.now[name] != (name in gaining) for name in gaining | losing}

    def add(self, key: str, voxels: Mask) -> None:
        gaining, losing = self._reached_by_adding(key)
        for name in gaining:
            self.now[name] |= voxels
        for name in losing:
            self.now[name] &= ~voxels

    def remove(
        self, key: str, voxels: Mask, as_tumour: bool = True, held: Mask | None = None
    ) -> None:
        """What is taken from the innermost structure is no tumour, and so leaves the next too."""
        nested = self._task.nested
        within = nested[: nested.index(key) + 1] if key in nested else [key]
        for name in self.now.keys() & within:
            self.now[name] &= ~voxels
        if as_tumour and nested[:1] == (key,) and nested[1] in self.now:
            for part in parts_touching(self.now[nested[1]], voxels):
                # With the last of its enhancement goes what that enclosed, unless it is most of it.
                is_spent = (
                    not (part & self.now[key]).any() and (part & voxels).sum() > 0.2 * part.sum()
                )
                is_wanted = held is not None and (part & held).any()
                self.now[nested[1]] &= ~(part if is_spent and not is_wanted else voxels)

    def changed(self) -> dict[str, sitk.Image]:
        """On the whole grid."""
        return {
            key: pasted(image_of(mask.astype(np.uint8), self.grid.to_patient), self._whole)
            for key, mask in self.now.items()
            if not np.array_equal(mask, self._before[key])
        }
