"""Whole simulated post-operative exams with known cavities, carved into real heads.

The test set is frozen: its heads are the pack's test split and its seeds are fixed. Choose
thresholds and checkpoints on the validation split.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import SimpleITK as sitk

from brainseg.core import geometry
from brainseg.core.grids import image_of
from brainseg.core.masks import volume_cm3
from brainseg.learning.simulation.brains import SEQUENCES
from brainseg.learning.simulation.canvas import Canvas
from brainseg.learning.simulation.glioma_scenes import Scene, operated_scene, scanned
from brainseg.learning.simulation.pack import Pack
from brainseg.learning.simulation.randomness import RandomSource

_EXAMS = 60
_SMALLEST_CM3 = 1
_VOXEL_MM = 1.5

SimulatedExam = tuple[dict[str, sitk.Image], sitk.Image]


def head_canvas(random: RandomSource) -> Canvas:
    pose = geometry.affine(random.rotation((7, 4, 4)), (0, -5, 28))
    return Canvas.centred((116, 140, 108), (_VOXEL_MM,) * 3, pose, random)


def as_exam(scene: Scene, wanted: Sequence[bool], slice_voxels: int) -> SimulatedExam:
    """The wanted sequences that the scene has, in axial slices, and the true cavity."""
    scan = scanned(scene, wanted, slice_voxels * _VOXEL_MM, axial_share=1)
    spacing = np.array([1, 1, slice_voxels]) * _VOXEL_MM
    to_patient = geometry.affine(np.diag(spacing), (-87, -105, -80))
    scans = {
        name: image_of((200 * values[::slice_voxels]).numpy().round().astype(np.int16), to_patient)
        for name, values in zip(SEQUENCES, scan.images, strict=True)
        if not values.isnan().any()
    }
    cavity = scan.targets[0, ::slice_voxels] > 0.5
    return scans, image_of(cavity.numpy().astype(np.uint8), to_patient)


def _operated_head(pack: Pack, random: RandomSource) -> Scene:
    return operated_scene(pack, lambda _site: head_canvas(random), random)


def simulated_exams(pack: Pack) -> Iterator[SimulatedExam]:
    """In whole heads with their own skulls. Half have only a T1c, and slices are as they were."""
    for index in range(_EXAMS):
        for attempt in range(100):
            random = RandomSource((4, index, attempt), pack.device)
            scene = _operated_head(pack, random)
            if not (scene.brain.slice_mm and scene.cavity.any()):
                continue
            slice_voxels = min(5, round(scene.brain.slice_mm / _VOXEL_MM))
            scans, truth = as_exam(scene, [True, False, False, bool(index % 2)], slice_voxels)
            if volume_cm3(truth) >= _SMALLEST_CM3:
                yield scans, truth
                break
