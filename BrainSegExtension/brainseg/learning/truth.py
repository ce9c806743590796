"""A case's contours as masks on its T1c, for each rater and by majority vote."""

from collections.abc import Callable
from functools import cache, reduce
from operator import or_
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from brainseg.anatomy.head_finder import find_head
from brainseg.anatomy.other_image import register_to
from brainseg.anatomy.regions import Anatomy
from brainseg.core import geometry
from brainseg.core.errors import BrainSegError
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, image_of, moved
from brainseg.core.masks import cropped, mask_on, volume_cm3
from brainseg.core.sequences import title_of
from brainseg.core.structures import structure_for
from brainseg.io.contours import read_stored_mask
from brainseg.io.dicom.contour_files import read_rois
from brainseg.io.dicom.series import DicomSeries
from brainseg.io.identity import Images, check_belongs
from brainseg.io.image_file import read_label_map
from brainseg.io.scan import Scan, read_scans, read_series
from brainseg.networks.device import Runner
from brainseg.tasks.task import Task
from brainseg.workflows.cases.case import Case, Drawing, Source

Raters = dict[str, sitk.Image]


def reference_scan(task: Task, case: Case) -> Scan:
    name = task.reference_among(case.images)
    return read_scans({name: case.images[name]}, {})[name]


def rater_masks(case: Case, t1c: Scan, run: Runner) -> dict[str, Raters]:
    """By structure and rater. An ROI without contours was not drawn, and is left out."""
    grid, read_labels = Grid.of(t1c.image), cache(read_label_map)
    exam = Images(grid, t1c.header, lambda: t1c.image, lambda _: head_in(t1c, run).pose)

    @cache
    def place(source: Source | None) -> tuple[DicomSeries, Matrix]:
        if source is None:
            if not t1c.series:
                raise BrainSegError("A structure set needs its T1c as DICOM.")
            return t1c.series, np.eye(4)
        series, title = read_series(source), "series that the contours were drawn on"
        return series, register_to(series.read_image(), title, t1c.image, head_in(t1c, run), run)

    masks: dict[str, Raters] = {}
    for key, drawings in case.drawings.items():
        for drawing in drawings:
            if drawing.rois:
                mask = _from_rois(drawing, *place(drawing.drawn_on))
            else:
                mask = _from_file(drawing, read_labels, exam)
            if mask is not None:
                raters = masks.setdefault(key, {})
                rater = (
                    f"{drawing.rater} {len(raters) + 1}"
                    if drawing.rater in raters
                    else drawing.rater
                )
                raters[rater] = mask_on(
                    grid, mask, key, structure_for(key).role in ("organ", "target")
                )
    for key, raters in masks.items():
        marked = [mask for mask in raters.values() if volume_cm3(mask)]
        if len(marked) > 1 and not volume_cm3(sitk.NaryAdd(marked) > 1):
            raise BrainSegError(
                f"Its {len(marked)} contours of '{key}' do not overlap, so they are not raters of "
                "one lesion. Keep one, or join them."
            )
    return masks


def _from_file(
    drawing: Drawing, read_labels: Callable[[Path], sitk.Image], exam: Images
) -> sitk.Image:
    if not drawing.labels:
        # The cohort's layout is the user's word that a mask lies in its case's frame.
        check_belongs(mask := read_stored_mask(drawing.path, ""), exam, same_frame=True)
        return mask.image
    labels = read_labels(drawing.path)
    if np.isin(sitk.GetArrayViewFromImage(labels), drawing.undrawn_labels).any():
        raise BrainSegError(f"{drawing.path.name} is only partly drawn: it has the label 'ignore'.")
    inside = np.isin(sitk.GetArrayViewFromImage(labels), drawing.labels)
    return image_of(inside.astype(np.uint8), Grid.of(labels).to_patient)


def _from_rois(drawing: Drawing, series: DicomSeries, motion: Matrix) -> sitk.Image | None:
    """ROIs that lie apart are parts of one structure. Overlapping ones are rivals."""
    read = read_rois(drawing.path, series, drawing.rois)
    parts = [mask for _, mask in read if mask is not None and volume_cm3(mask)]
    if not parts:
        return None
    whole = reduce(or_, parts)
    if sum(map(volume_cm3, parts)) - volume_cm3(whole) > 0.1 * min(map(volume_cm3, parts)):
        raise BrainSegError(
            f"The ROIs {', '.join(drawing.rois)} match one pattern and overlap. Narrow the "
            "pattern, or name them as raters: --roi KEY@RATER=PATTERN."
        )
    return moved(whole, motion)


def majority(raters: Raters) -> sitk.Image:
    """The voxels that more than half of the raters marked."""
    return sitk.NaryAdd(list(raters.values())) > len(raters) // 2


def head_in(t1c: Scan, run: Runner) -> Anatomy:
    return find_head(t1c.image, run, title_of("t1c"))


def is_paired(task: Task, key: str) -> bool:
    """Clinicians contour an organ such as the cochlea on the treated side only."""
    return task.organs_drawn_on_one_side and structure_for(key).role == "other"


def undrawn_side(truth: sitk.Image, anatomy: Anatomy) -> float:
    """The sign of the standard x on which a paired structure was left out; 0 if on neither."""
    if not volume_cm3(truth):
        return 0
    across = geometry.apply(np.linalg.inv(anatomy.pose), Grid.of(cropped(truth)).corners)[:, 0]
    return -float(np.sign(across[0])) if across.min() * across.max() > 0 else 0
