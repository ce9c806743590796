"""The part of a module's logic that corrects a draft: clicks, whole lesions, undo and redo."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import slicer

from brainseg.core.clicks import Click, clicks_along
from brainseg.core.errors import BrainSegError
from brainseg.core.findings import Finding, Point
from brainseg.core.geometry import Vector
from brainseg.core.record import Lesion
from BrainSegSlicer import drafts, outlines, records, segments, volumes
from BrainSegSlicer.click_history import ClickHistory
from BrainSegSlicer.dependencies import ensure_packages
from BrainSegSlicer.protocol import Draft, FollowClicks, Masks, Relabel, Request, Rethreshold
from BrainSegSlicer.segments import Placement
from BrainSegSlicer.state import TaskState
from BrainSegSlicer.volumes import Node
from BrainSegSlicer.voxels import Voxels
from BrainSegSlicer.worker import Job, shared_worker

# Shared by all logic objects. A draft that is opened again is a new node, with a new history.
_histories: dict[Node, ClickHistory] = {}


class ClickLogic(TaskState):
    def add(self, key: str, *points_ras: Vector) -> Job:
        """Draw or extend a structure at a point of the views, or along a line through several."""
        return self._click(key, self._own_points(points_ras), adds=True)

    def remove(self, key: str, *points_ras: Vector) -> Job:
        """Take away the part of a structure at a point, or along a line through several."""
        return self._click(key, self._own_points(points_ras), adds=False)

    def accept(self, candidate: Finding) -> Job:
        """Draw what a finding points to."""
        if not (candidate.structure and candidate.place_lps_mm):
            raise BrainSegError("That finding points to nothing that could be drawn.")
        return self._click(candidate.structure, [candidate.place_lps_mm], adds=True)

    def prepareClicks(self) -> Job:
        """Have the worker load what a click needs, so that the first is as quick as the others."""
        return self._submit_clicks([])

    def relabelLesion(self, key: str, lesion: Lesion, new_key: str | None) -> Job:
        """Move one lesion into another structure. With None, it is deleted."""
        node, _ = self._result()
        if unknown := {key, new_key or key} - {*self.clickableKeys()}:
            raise BrainSegError(f"The lesions of '{min(unknown)}' cannot be changed in this way.")
        masks = self._noticed_masks(node)
        request = Relabel(records.record_of(node), masks, key, lesion.centre_lps_mm, new_key)
        return shared_worker().submit(request, self._applying(node, []))

    def clickableKeys(self) -> list[str]:
        node = self.segmentation()
        structures = outlines.structures_by_segment(node, self.task).values() if node else []
        return self.task.clickable(structure.key for structure in structures)

    def canUndo(self) -> bool:
        return bool((history := self._chosen_history()) and history.done)

    def canRedo(self) -> bool:
        return bool((history := self._chosen_history()) and history.undone)

    def undo(self) -> None:
        self._step(ClickHistory.undo)

    def redo(self) -> None:
        self._step(ClickHistory.redo)

    def _step(self, step: Callable[[ClickHistory], dict[str, Voxels]]) -> None:
        if node := self.segmentation():
            self._noticed_masks(node)
            if masks := step(self._history(node)):
                self._write(node, masks)

    def _own_points(self, points_ras: Sequence[Vector]) -> list[Point]:
        frame = self._result()[0].GetParentTransformNode()
        if not points_ras:
            raise BrainSegError("A click needs a point.")
        return [volumes.carried((-r, -a, s), None, frame) for r, a, s in points_ras]

    def _click(self, key: str, points: list[Point], adds: bool) -> Job:
        key = self.task.checked_click(Click(key, points[0]), self.clickableKeys()).structure
        return self._submit_clicks(clicks_along(key, points, adds))

    def _submit_clicks(self, stroke: list[Click]) -> Job:
        node, sources = self._result()
        ensure_packages()
        masks, history = self._noticed_masks(node), self._history(node)
        request = FollowClicks(
            record=records.record_of(node),
            exam_id=drafts.exam_id_of(node),
            volumes=_volumes_unless_kept(node, sources),
            device=self.options.device,
            masks=masks,
            painted=history.painted,
            stroke=stroke,
            earlier=history.clicks,
        )
        return _submit_on_exam(request, self._applying(node, stroke))

    def applyThresholds(self) -> Job:
        """Draw p and q again by the options' thresholds, around the core as it stands."""
        node, sources = self._result()
        recorded, state = records.record_of(node).structures, outlines.state_of(node, self.task)
        by_rule = [key for key, each in recorded.items() if each.method == "rule-based"]
        if not (by_rule and sources.keys() >= {"p", "q"} and state.keys() >= {"core", "flair"}):
            raise BrainSegError(
                "This draft has no p and q regions by the rule, or lacks their maps."
            )
        if any(
            recorded[key].drawn_by != "rule" or recorded[key].checksum != state.get(key)
            for key in by_rule
        ):
            raise BrainSegError(
                "p or q has been edited, and new thresholds would discard that. They will count "
                "at the next click on Segment."
            )
        ensure_packages()
        request = Rethreshold(
            record=records.record_of(node),
            exam_id=drafts.exam_id_of(node),
            volumes=_volumes_unless_kept(node, sources),
            device=self.options.device,
            masks=self._noticed_masks(node),
            thresholds=self.options.thresholds,
        )

        def finish(answer: Draft) -> Node:
            outlines.check_unchanged(node, self.task, state)
            self._write(node, answer.masks)
            records.set_record(node, answer.record)
            # No earlier click may bring back a region of other thresholds.
            _histories.pop(node, None)
            return node

        return _submit_on_exam(request, finish)

    def _applying(self, node: Node, stroke: list[Click]) -> Callable[[Masks], list[str]]:
        """What takes an answer into the draft, and returns the keys that it changed."""
        state = outlines.state_of(node, self.task)

        def apply(answer: Masks) -> list[str]:
            outlines.check_unchanged(node, self.task, state)
            if answer.masks:
                self._history(node).add(answer.masks, stroke)
                self._write(node, answer.masks)
            return list(answer.masks)

        return apply

    def _write(self, node: Node, masks: Mapping[str, Voxels]) -> None:
        placement = Placement.on_lattice(records.record_of(node).lattice)
        outlines.put_masks(node, self.task, placement, masks)

    def _masks(self, node: Node) -> dict[str, Voxels]:
        record = records.record_of(node)
        assert record.drawn_on
        grid = Voxels(np.broadcast_to(0, record.drawn_on.size[::-1]), record.lattice)
        return {
            structure.key: segments.mask_on(
                node, each, grid, node.GetParentTransformNode()
            ).cropped()
            for each, structure in outlines.structures_by_segment(node, self.task).items()
            if structure.role in ("lesion", "other")
        }

    def _noticed_masks(self, node: Node) -> dict[str, Voxels]:
        least_mm3 = 0.9 * abs(np.linalg.det(records.record_of(node).lattice))
        if any(segments.voxel_mm3(node, each) < least_mm3 for each in segments.segment_ids(node)):
            raise BrainSegError(
                "This draft was given a finer grid than its image's, and a click would make it "
                "coarse again. Go on in the Segment Editor."
            )
        self._history(node).notice(masks := self._masks(node))
        return masks

    def _chosen_history(self) -> ClickHistory | None:
        return self._history(node) if (node := self.segmentation()) else None

    def _history(self, node: Node) -> ClickHistory:
        if node not in _histories:
            for gone in [each for each in _histories if not slicer.mrmlScene.IsNodePresent(each)]:
                del _histories[gone]
            place = records.record_of(node).drawn_on
            assert place
            _histories[node] = ClickHistory(place, self._masks(node))
        return _histories[node]


def _volumes_unless_kept(node: Node, sources: Mapping[str, Node]) -> dict[str, Voxels]:
    shared_worker().start()
    if shared_worker().kept_exam == drafts.exam_id_of(node):
        return {}
    names = [name for name in sources if name not in ("dwi", "p", "q")]
    names += ["p", "q"] * (sources.keys() >= {"p", "q"})
    return {name: volumes.world_voxels(sources[name]) for name in names}


def _submit_on_exam(request: FollowClicks | Rethreshold, apply: Callable[[Any], object]) -> Job:
    worker = shared_worker()

    def finish(answer: object) -> object:
        worker.kept_exam = request.exam_id
        return apply(answer)

    job = worker.submit(cast(Request[object], request), finish)
    if request.volumes:
        worker.kept_exam = None
    return job
