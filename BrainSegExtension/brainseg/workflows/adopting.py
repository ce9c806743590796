"""Make a plan from structures as they now stand, edits included."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from brainseg.anatomy.lesions import MEASURED, is_settled
from brainseg.core.errors import BrainSegError
from brainseg.core.extras import Extras
from brainseg.core.findings import Finding
from brainseg.core.geometry import Matrix
from brainseg.core.masks import checksum_on
from brainseg.core.progress import ProgressCallback, Steps
from brainseg.core.record import ResultRecord
from brainseg.core.sources import MaskSource, StrPath, paths_of
from brainseg.core.structures import STRUCTURES, Structure, structure_for
from brainseg.io.archives import opening_archives
from brainseg.io.contours import key_of, read_contours, read_stored_mask
from brainseg.io.dicom.contour_files import ContourFile, contour_file_at
from brainseg.io.identity import Images, check_belongs, drawn_elsewhere, is_same_pose
from brainseg.io.image_file import is_image_file
from brainseg.io.scan import Scan, Source
from brainseg.io.stored_mask import StoredMask, on_grid_with_record
from brainseg.tasks.exam import AlignedExam
from brainseg.tasks.registry import get_task
from brainseg.tasks.result import Placed, Result
from brainseg.tasks.task import Task
from brainseg.workflows.cases.case import Picks
from brainseg.workflows.cases.find import exam_inputs
from brainseg.workflows.exam_reading import aligned_exam
from brainseg.workflows.pipeline import Request, run_pipeline
from brainseg.workflows.returned_contours import read_returned

if TYPE_CHECKING:  # torch loads while the images are read
    from brainseg.networks.device import Runner

_NO_EXTRAS = Extras()
# These speak of the masks or the grids, and are found again from how things now stand.
_FOUND_AGAIN = (*MEASURED, "identity_unconfirmed", "edit_not_in_gtv", "rois_left_out")


@dataclass(frozen=True)
class Contours:
    """Masks on the reference grid that are known to belong there, and their record on that grid."""

    masks: dict[Structure, sitk.Image]
    record: ResultRecord | None
    findings: Sequence[Finding] = ()
    planning: Placed | None = None
    """The same masks on the planning image, if they were drawn there."""


@dataclass(frozen=True)
class Setting:
    """What contours are to be placed on."""

    scan: Scan
    exam: AlignedExam
    planning: Scan | None
    run: "Runner"


@opening_archives()
def plan(
    task: str,
    t1c: Source | Mapping[str, Source],
    masks: StrPath | Mapping[str, MaskSource],
    out: StrPath | None = None,
    *,
    device: str = "auto",
    series: Mapping[str, str] | None = None,
    same_frame: bool = False,
    extras: Extras = _NO_EXTRAS,
    progress: ProgressCallback | None = None,
) -> Result:
    """Write what `segment` writes, but from structures as they now stand.

    Targets whose sources have changed are made again. A target that was edited is kept.

    Args:
        task: "vs", "cavity" or "gbm-dti".
        t1c: The image that the structures were drawn on. For a schwannoma it may be images by
            sequence, so that a T2 can stand alone or beside the T1c.
        masks: A result folder, a folder of masks, a Slicer segmentation, an RTSTRUCT, a DICOM SEG,
            or masks by name.
        out: The folder to write the result into. Without it, nothing is written.
        device: "auto", "cpu", "cuda" or "mps".
        series: For "t1c" or "planning", the number or UID of one of several series.
        same_frame: Says that masks on another grid lie in the image's frame of reference.
        extras: Targets, organs and further files.
        progress: Is told the share done and what happens now.

    Raises:
        BrainSegError: If a mask belongs to another exam, or a target misses what it must hold.

    Example:
        >>> extras = brainseg.Extras(targets="eortc")
        >>> brainseg.plan("cavity", "exam/", "edited.seg.nrrd", "plan/", extras=extras)
    """
    declared = get_task(task)
    inputs = t1c if isinstance(t1c, Mapping) else _images_at(declared, t1c, device, extras)
    if not inputs or inputs.keys() - declared.references:
        raise BrainSegError(f"A plan for this task takes: {', '.join(declared.references)}.")
    files = paths_of(masks.values()) if isinstance(masks, Mapping) else [Path(masks)]
    if not isinstance(masks, Mapping) and (file := contour_file_at(Path(masks))):
        contours_on = partial(returned_contours, declared, file)
    else:
        contours_on = partial(_stored_contours, declared, _read_masks(masks), same_frame)
    request = Request(
        task=declared,
        inputs=inputs,
        out=out,
        device=device,
        series=series or {},
        extras=extras,
        other_files=files,
    )
    return plan_request(request, contours_on, progress)


def _images_at(task: Task, source: Source, device: str, extras: Extras) -> Mapping[str, Source]:
    """A folder of image files is an exam, as it is for `segment`."""
    if isinstance(source, str | Path) and Path(source).is_dir():
        files = [each for each in Path(source).glob("[!.]*") if each.is_file()]
        if files and all(map(is_image_file, files)):
            found = exam_inputs(task, Path(source), None, Picks(), device, extras)
            return {name: found[name] for name in task.references if name in found}
    return {task.references[0]: source}


def _read_masks(masks: StrPath | Mapping[str, MaskSource]) -> dict[str, StoredMask]:
    if not isinstance(masks, Mapping):
        return read_contours(Path(masks))
    named = {name: read_stored_mask(each, name) for name, each in masks.items()}
    stored = {key_of(name, mask): mask for name, mask in named.items()}
    if len(stored) < len(masks) or not stored:
        raise BrainSegError("Give each structure once, and at least one.")
    return stored


def _stored_contours(
    task: Task, stored: dict[str, StoredMask], same_frame: bool, setting: Setting
) -> Contours:
    scan, exam = setting.scan, setting.exam
    images = Images(exam.grid, scan.header, lambda: scan.image, lambda _: exam.anatomy.pose)
    for mask in stored.values():
        check_belongs(mask, images, same_frame)
        # Two series of one frame do not lie alike if the patient moved between them.
        if (
            (record := mask.record)
            and record.pose is not None
            and not (
                same_frame
                or record.t1c_fingerprint == images.fingerprint
                or is_same_pose(record.pose, exam.anatomy.pose)
            )
        ):
            raise drawn_elsewhere(mask.name)
    return contours_of(task, *on_grid_with_record(stored, exam.grid))


def returned_contours(task: Task, file: ContourFile, setting: Setting) -> Contours:
    from brainseg.anatomy.other_image import register_to

    returned = read_returned(task, file, setting.scan, setting.planning)
    motion: Matrix = np.eye(4)
    if on_planning_image := returned.scan is setting.planning:
        mr, head = setting.scan.image, setting.exam.anatomy
        motion = register_to(returned.scan.image, "planning image", mr, head, setting.run)
    returned = returned.with_sides(motion @ setting.exam.anatomy.atlas_to_patient)
    planning = Placed(returned.scan, motion, returned.over(motion)) if on_planning_image else None
    contours = contours_of(task, *returned.on(setting.exam.grid, motion))
    return replace(contours, findings=returned.findings, planning=planning)


def contours_of(task: Task, masks: dict[str, sitk.Image], record: ResultRecord | None) -> Contours:
    """A mask that its record does not know as it stands counts as edited."""
    recorded = record.structures if record else {}
    by_rule = [key for key, each in recorded.items() if each.method == "rule-based"]
    named = {}
    for structure in task.structures_for(masks, by_rule):
        mask, algorithm = masks[structure.key], "SEMIAUTOMATIC"
        if record:
            algorithm = record.algorithm_of(structure.key, checksum_on(record.lattice, mask))
        named[replace(structure, algorithm=algorithm)] = mask
    return Contours(named, record)


def plan_request(
    request: Request,
    contours_on: Callable[[Setting], Contours],
    progress: ProgressCallback | None = None,
) -> Result:
    task, steps = request.task, Steps(progress)

    def adopt(scans: dict[str, Scan], planning: Scan | None, run: "Runner") -> Result:
        from brainseg.anatomy.head_finder import head_finder

        exam, _ = aligned_exam(task, scans, None, run, steps)
        contours = contours_on(Setting(scans[task.reference_among(scans)], exam, planning, run))
        in_order = sorted(contours.masks, key=lambda s: [*STRUCTURES, s.key].index(s.key))
        exam = replace(exam, contrast_confirmed=request.extras.contrast_confirmed)
        result = Result(task, scans, exam, in_order, {}, {}, [], [head_finder().card])
        masks = {structure.key: contours.masks[structure] for structure in in_order}
        result = result.including(masks, contours.findings)
        if drawn := contours.planning:
            result = replace(result, planning=drawn, on_planning_grid=drawn.masks)
        return _with_history(result, contours.record) if contours.record else result

    return run_pipeline(request, adopt, steps)


def _with_history(result: Result, record: ResultRecord) -> Result:
    recorded = {key: each for key, each in record.structures.items() if key in result.masks}
    authors = {key: record.author_of(key, result.checksums[key]) for key in recorded}
    kept = [
        f for f in record.findings if f.code not in _FOUND_AGAIN and not is_settled(f, result.masks)
    ]
    operated = result.exam.operated if record.operated is None else record.operated
    return replace(
        result,
        exam=replace(result.exam, operated=operated),
        findings=[*kept, *result.findings, *_erased_but_in_core(result, record)],
        drafted_by=record.drafters,
        clicked=frozenset(key for key, author in authors.items() if author == "clicks"),
        made_from={key: each.made_from for key, each in recorded.items() if each.made_from},
        target_settings=record.target_settings,
    )


def _erased_but_in_core(result: Result, record: ResultRecord) -> list[Finding]:
    """Erasing from the innermost structure leaves the same voxels in the one around it."""
    if len(present := [key for key in result.task.nested[:2] if key in result.masks]) < 2:
        return []
    inner, outer = present
    if not ((before := record.structures.get(inner)) and outer in record.structures):
        return []
    also_erased = max(record.structures[outer].volume_cm3 - result.volumes_cm3[outer], 0)
    if before.checksum == result.checksums[inner]:
        return [f for f in record.findings if f.code == "edit_not_in_gtv" and not also_erased]
    centres = np.reshape([each.centre_lps_mm for each in result.lesions[inner]], (-1, 3))
    gone = [
        each
        for each in before.lesions
        if np.linalg.norm(centres - each.centre_lps_mm, axis=1).min(initial=np.inf) > 5
    ]
    erased = max(before.volume_cm3 - result.volumes_cm3[inner], sum(e.volume_cm3 for e in gone))
    if erased < 0.001 or also_erased > 0.8 * erased:
        return []
    titles = [structure_for(key).title.lower() for key in (inner, outer)]
    message = (
        f"About {erased - also_erased:.2g} cm³ was erased from the {titles[0]} but is still in the "
        f"{titles[1]}, and so in any GTV. Erase it from the {titles[1]} too, if it is not tumour."
    )
    side, place = (gone[0].side, gone[0].centre_lps_mm) if gone else (None, None)
    return [Finding("edit_not_in_gtv", message, outer, side, place)]
