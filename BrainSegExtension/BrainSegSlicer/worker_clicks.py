"""The worker's side of a click. It keeps the last aligned exam, so that none is aligned twice."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from brainseg.core import geometry
from brainseg.core.findings import point_of
from brainseg.core.grids import Grid
from brainseg.core.progress import ProgressCallback, Steps
from brainseg.io.scan import Scan
from brainseg.networks.device import Runner, choose_device
from brainseg.tasks.exam import AlignedExam
from brainseg.tasks.registry import get_task
from brainseg.tasks.task import Task
from brainseg.workflows.clicks.corrector import Corrector, relabelled
from brainseg.workflows.exam_reading import aligned_exam
from BrainSegSlicer.protocol import FollowClicks, Masks, Relabel
from BrainSegSlicer.voxel_images import image_from, images_from, mask_box_from
from BrainSegSlicer.voxels import Voxels


@dataclass
class _KeptExam:
    exam_id: str
    task: Task
    exam: AlignedExam
    device: str

    @cached_property
    def corrector(self) -> Corrector:
        return Corrector(self.task, self.exam, Runner(choose_device(self.device)))


_kept: list[_KeptExam] = []


def keep_exam(exam_id: str, task: Task, exam: AlignedExam, device: str) -> None:
    _kept[:] = [_KeptExam(exam_id, task, exam, device)]


def follow_clicks(request: FollowClicks, progress: ProgressCallback) -> Masks:
    task = get_task(request.record.task)
    if request.volumes:
        scans = {name: Scan(image) for name, image in images_from(request.volumes).items()}
        exam, _ = aligned_exam(
            task, scans, (), Runner(choose_device(request.device)), Steps(progress)
        )
        keep_exam(
            request.exam_id,
            task,
            replace(exam, operated=bool(request.record.operated)),
            request.device,
        )
    (kept,) = (each for each in _kept if each.exam_id == request.exam_id)
    # The exam lies where the views showed it, and has the same voxels as the segmentation.
    to_exam = kept.exam.grid.to_patient @ np.linalg.inv(request.record.lattice)
    masks, painted = (
        {key: image_from(Voxels(each.array, to_exam @ each.to_lps)) for key, each in named.items()}
        for named in (request.masks, request.painted)
    )
    stroke, earlier = (
        [replace(click, point=point_of(geometry.apply(to_exam, click.point))) for click in clicks]
        for clicks in (request.stroke, request.earlier)
    )
    changed = kept.corrector.follow(masks, stroke, earlier, painted)
    boxes = {key: mask_box_from(mask) for key, mask in changed.items()}
    back = np.linalg.inv(to_exam)
    return Masks({key: Voxels(box.array, back @ box.to_lps) for key, box in boxes.items()})


def relabel(request: Relabel, _: ProgressCallback) -> Masks:
    record = request.record
    assert record.drawn_on
    grid, masks = Grid(record.drawn_on.size, record.lattice), images_from(request.masks)
    changed = relabelled(
        get_task(record.task), masks, grid, request.key, request.centre, request.new_key
    )
    return Masks({key: mask_box_from(mask) for key, mask in changed.items()})
