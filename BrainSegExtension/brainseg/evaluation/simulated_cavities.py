"""Whole simulated post-operative exams with known cavities.

The test set is frozen: its heads are the pack's test split and its seeds are fixed. Choose
thresholds and checkpoints on the validation split.
"""

from collections.abc import Iterator

import numpy as np
import SimpleITK as sitk

from brainseg import atlas
from brainseg.align.grids import image_of
from brainseg.atlas import Vector
from brainseg.simulation.brains import SEQUENCES, Brain, glioma_brain, healthy_brain
from brainseg.simulation.canvas import Canvas
from brainseg.simulation.cavity import Resection, acquire_sequences, random_site, resect
from brainseg.simulation.chance import Chance
from brainseg.structures.masks import volume_cm3
from brainseg.training.pack import Pack

_EXAMS = 40
_SMALLEST_CM3 = 3
_VOXEL_MM = 1.5

Exam = tuple[dict[str, sitk.Image], sitk.Image]


def head_canvas(chance: Chance) -> Canvas:
    pose = atlas.affine(chance.rotation((7, 4, 4)), (0, -5, 28))
    return Canvas.centred((116, 140, 108), (_VOXEL_MM,) * 3, pose, chance)


def operated_exam(
    brain: Brain, resection: Resection, canvas: Canvas, slice_voxels: int, stripped: bool
) -> Exam:
    """The sequences that the brain has, with slices `slice_voxels` apart, and the true cavity."""
    present = [bool(image.any()) for image in brain.images]
    brain, cavity = resect(brain, resection, canvas)
    images = acquire_sequences(brain, canvas, slice_voxels * _VOXEL_MM, present)
    if stripped:
        images = images * canvas.filled(brain.depth_mm + 3)
    spacing: Vector = (_VOXEL_MM, _VOXEL_MM, slice_voxels * _VOXEL_MM)
    to_patient = atlas.affine(np.diag(spacing), (-87, -105, -80))
    stored = (200 * images[:, ::slice_voxels]).numpy().round().astype(np.int16)
    scans = {
        name: image_of(values, to_patient)
        for name, values, given in zip(SEQUENCES, stored, present, strict=True)
        if given
    }
    return scans, image_of((cavity[::slice_voxels] > 0.5).numpy().astype(np.uint8), to_patient)


def simulated_exams(pack: Pack) -> Iterator[tuple[Resection, Exam]]:
    """Two in three are hollowed-out gliomas; half have blood or air; half have 6 mm slices."""
    for index in range(_EXAMS):
        for attempt in range(100):
            chance = Chance((4, index, attempt), pack.device)
            canvas = head_canvas(chance)
            if glioma := chance.pick(pack.gliomas) if index % 3 else None:
                brain, site = glioma_brain(glioma, canvas), glioma.core_centre
            else:
                head = chance.pick(pack.label_maps + pack.scans)
                brain, site = healthy_brain(head, pack.label_maps[0], canvas), random_site(chance)
            resection = Resection(
                site, bool(glioma), blood=index % 8 in (0, 1, 2), air=index % 8 in (2, 3)
            )
            scans, truth = operated_exam(
                brain, resection, canvas, (1, 4)[index % 2], stripped=bool(glioma)
            )
            if volume_cm3(truth) >= _SMALLEST_CM3:
                yield resection, (scans, truth)
                break
