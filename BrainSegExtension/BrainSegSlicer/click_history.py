"""What clicks did to a draft, so that they can be undone, and told apart from manual edits."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from brainseg.core import geometry
from brainseg.core.clicks import Click
from brainseg.core.record import DrawnOn
from BrainSegSlicer.voxels import Voxels

Indices = NDArray[np.intp]
"""The sorted, flat indices of a mask's voxels on the draft's grid."""
_NONE: Indices = np.zeros(0, np.intp)
_MOST_STEPS = 50


@dataclass(frozen=True)
class Step:
    added: dict[str, Indices]
    removed: dict[str, Indices]
    clicks: list[Click]


class ClickHistory:
    """It lasts while Slicer runs, and is not saved with the scene."""

    def __init__(self, place: DrawnOn, masks: Mapping[str, Voxels]) -> None:
        self._shape, self._lattice = place.size[::-1], np.array(place.to_patient)
        self._known = {key: self._indices(mask) for key, mask in masks.items()}
        self._painted: dict[str, Indices] = {}
        self.done: list[Step] = []
        self.undone: list[Step] = []

    @property
    def clicks(self) -> list[Click]:
        return [click for step in self.done for click in step.clicks]

    @property
    def painted(self) -> dict[str, Voxels]:
        return {key: self._voxels(indices) for key, indices in self._painted.items()}

    def notice(self, masks: Mapping[str, Voxels]) -> None:
        """Whatever differs from what BrainSeg last left was edited by hand, and stays so."""
        now = {key: self._indices(mask) for key, mask in masks.items()}
        for key, indices in now.items():
            if not np.array_equal(indices, known := self._known.get(key, _NONE)):
                edited = np.setxor1d(indices, known, assume_unique=True)
                self._painted[key] = np.union1d(self._painted.get(key, _NONE), edited)
                self.undone = []
                for step in (step for step in self.done if key in step.added):
                    step.added[key] = _without(step.added[key], edited)
                    step.removed[key] = _without(step.removed[key], edited)
        for deleted in self._known.keys() - now.keys():
            for step in (*self.done, *self.undone):
                step.added.pop(deleted, None)
                step.removed.pop(deleted, None)
        self._known = now

    def add(self, changed: Mapping[str, Voxels], clicks: list[Click]) -> None:
        step = Step({}, {}, clicks)
        for key, mask in changed.items():
            before, self._known[key] = self._known.get(key, _NONE), self._indices(mask)
            step.added[key] = _without(self._known[key], before)
            step.removed[key] = _without(before, self._known[key])
        self.done, self.undone = [*self.done[1 - _MOST_STEPS :], step], []

    def undo(self) -> dict[str, Voxels]:
        """The masks without the last step's change, and with every manual edit."""
        if not self.done:
            return {}
        self.undone.append(step := self.done.pop())
        return self._changed(step.removed, step.added)

    def redo(self) -> dict[str, Voxels]:
        if not self.undone:
            return {}
        self.done.append(step := self.undone.pop())
        return self._changed(step.added, step.removed)

    def _changed(self, added: dict[str, Indices], removed: dict[str, Indices]) -> dict[str, Voxels]:
        for key in added:
            kept = _without(self._known.get(key, _NONE), removed[key])
            self._known[key] = np.union1d(kept, added[key])
        return {key: self._voxels(self._known[key]) for key in added}

    def _indices(self, mask: Voxels) -> Indices:
        first = geometry.apply(np.linalg.inv(self._lattice), mask.to_lps[:3, 3]).round().astype(int)
        voxels = [along + at for along, at in zip(mask.array.nonzero(), first[::-1], strict=True)]
        return np.asarray(np.ravel_multi_index(voxels, self._shape))

    def _voxels(self, indices: Indices) -> Voxels:
        array = np.zeros(self._shape, np.uint8)
        array.flat[indices] = 1
        return Voxels(array, self._lattice).cropped()


def _without(indices: Indices, others: Indices) -> Indices:
    return indices[~np.isin(indices, others, kind="table")] if len(others) else indices
