"""The worker's side of a click. It keeps the last aligned exam, so that none is aligned twice."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from brainseg.anatomy.lesions import lesions_of
from brainseg.core import geometry
from brainseg.core.findings import point_of
from brainseg.core.grids import Grid, values_on
from brainseg.core.masks import cropped, pasted, volume_cm3
from brainseg.core.progress import ProgressCallback, Steps
from brainseg.core.tidying import tidied
from brainseg.io.scan import Scan
from brainseg.networks.device import Runner, choose_device
from brainseg.tasks.exam import AlignedExam
from brainseg.tasks.gbm_dti.predict import MirrorFit, draw_by_rule
from brainseg.tasks.registry import get_task
from brainseg.tasks.task import Task
from brainseg.tasks.views import brain_grid
from brainseg.workflows.clicks.corrector import Corrector, relabelled
from brainseg.workflows.exam_reading import aligned_exam
from BrainSegSlicer.protocol import Draft, FollowClicks, Masks, Relabel, Rethreshold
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

    @cached_property
    def mirror(self) -> geometry.Matrix:
        return MirrorFit(self.exam).run()


_kept: list[_KeptExam] = []


def keep_exam(exam_id: str, task: Task, exam: AlignedExam, device: str) -> None:
    _kept[:] = [_KeptExam(exam_id, task, exam, device)]


def _exam_for(request: FollowClicks | Rethreshold, progress: ProgressCallback) -> _KeptExam:
    task = get_task(request.record.task)
    if request.volumes:
        scans = {name: Scan(image) for name, image in images_from(request.volumes).items()}
        run = Runner(choose_device(request.device))
        exam, _ = aligned_exam(task, scans, None, run, Steps(progress))
        exam = replace(exam, operated=bool(request.record.operated))
        keep_exam(request.exam_id, task, exam, request.device)
    (kept,) = (each for each in _kept if each.exam_id == request.exam_id)
    return kept


def rethreshold(request: Rethreshold, progress: ProgressCallback) -> Draft:
    kept, record = _exam_for(request, progress), request.record
    exam = replace(kept.exam, thresholds=request.thresholds)
    to_exam = exam.grid.to_patient @ np.linalg.inv(record.lattice)
    masks = {
        key: pasted(image_from(Voxels(each.array, to_exam @ each.to_lps)), exam.grid)
        for key, each in request.masks.items()
    }
    grid = brain_grid(exam.anatomy, 1.5, 1)
    maps = {
        key: np.nan_to_num(values_on(sitk.Cast(masks[key], sitk.sitkFloat32), grid))
        for key in masks.keys() & {"core", "flair", "cavity"}
    }
    keys = [key for key, each in record.structures.items() if each.method == "rule-based"]
    ruled = draw_by_rule(exam, grid, maps, keys, kept.mirror)
    drawn = {
        key: pasted(cropped(image > 0.5), exam.grid) for key, image in ruled.probabilities.items()
    }
    drawn = tidied(drawn, kept.task.smallest_lesion_cm3, None, ())
    back, structures = np.linalg.inv(to_exam), dict(record.structures)
    boxes = {
        key: Voxels(box.array, back @ box.to_lps)
        for key, box in zip(drawn, map(mask_box_from, drawn.values()), strict=True)
    }
    for key, mask in drawn.items():
        structures[key] = replace(
            structures[key],
            volume_cm3=round(volume_cm3(mask), 4),
            lesions=[each.moved(back) for each in lesions_of(mask, exam.anatomy.atlas_to_patient)],
            checksum=boxes[key].checksum(record.lattice),
        )
    findings = [
        f
        for f in record.findings
        if f.code not in ("rule_based", "threshold_not_met") and f.structure not in keys
    ]
    record = replace(
        record,
        structures=structures,
        findings=list(dict.fromkeys(findings + ruled.findings)),
        measures=kept.task.measures(masks | drawn) | ruled.measures,
    )
    return Draft(record, boxes)


def follow_clicks(request: FollowClicks, progress: ProgressCallback) -> Masks:
    kept = _exam_for(request, progress)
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
