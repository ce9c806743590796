"""Whole simulated exams with known tumours, for measuring the product from end to end.

The test set is frozen: its heads and shapes are the pack's test split and its seeds are fixed.
Choose thresholds and checkpoints on the validation split.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk

from brainseg.core import geometry
from brainseg.core.diameters import axial_planes, longest_line
from brainseg.core.geometry import Vector
from brainseg.core.grids import Grid, image_of
from brainseg.core.masks import volume_cm3
from brainseg.learning.simulation.canvas import Canvas
from brainseg.learning.simulation.pack import Pack
from brainseg.learning.simulation.posterior_fossa import Fossa, paint_posterior_fossa
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.simulation.scanner import acquire
from brainseg.learning.simulation.schwannoma import Tumour, random_tumour
from brainseg.learning.simulation.tissues import Tissue

_VOXELS: list[Vector] = [(0.5, 0.5, 1.5), (0.8, 0.8, 1.0), (1.0, 1.0, 1.0), (0.6, 0.6, 1.0)]


@dataclass(frozen=True)
class Group:
    name: str
    count: int
    volumes_cm3: tuple[float, float]
    tumours: int = 1
    cystic: bool = False
    operated: bool = False


GROUPS = (
    Group("0.03 to 0.1 cm³", 40, (0.03, 0.1)),
    Group("0.1 to 6 cm³", 20, (0.1, 6)),
    Group("6 to 18 cm³", 10, (6, 18)),
    Group("cystic", 10, (1, 18), cystic=True),
    Group("remnant", 10, (1, 6), operated=True),
    Group("both sides", 10, (0.1, 6), tumours=2),
    Group("no tumour", 20, (1, 1), tumours=0),
)


@dataclass(frozen=True)
class SimulatedExam:
    image: sitk.Image
    mask: sitk.Image
    fossa: Fossa
    canvas: Canvas

    def true_measures(self) -> tuple[float, float, int]:
        """The extrameatal volume and diameter and the Koos grade of its one tumour.

        Grade 4 is a tumour that takes 3 mm or more of where the brainstem or its peduncle lay.
        """
        fossa, points = self.fossa, Grid.of(self.mask).points()
        inside, depth = fossa.tumour_depth.numpy() > 0, fossa.tumour_depth.numpy()
        known = ~np.isnan(in_bone := fossa.depth_in_bone.numpy())
        known &= points[..., 0] * points[inside][:, 0].mean() > 0
        places = np.column_stack([points[known], np.ones(known.sum())])
        plane = np.linalg.lstsq(places, in_bone[known], rcond=None)[0]
        beyond = -(points @ plane[:3] + plane[3])
        if beyond[inside].max() < 2:
            return 0.0, 0.0, 1
        outside = image_of((inside & (beyond > 0)).astype(np.uint8), Grid.of(self.mask).to_patient)
        before, after = (c.points.numpy().copy() for c in (fossa.anatomy, self.canvas))
        labels = fossa.labels.numpy()
        pons = (labels == Tissue.BRAINSTEM) | (
            (labels == Tissue.CEREBELLAR_WHITE) & (before[1] < 12)
        )
        grade = 2
        if (touched := pons & (depth > -0.8)).any():
            before[0], after[0] = np.abs(before[0]), np.abs(after[0])
            pushed = np.linalg.norm(before - after, axis=0)
            grade = 4 if np.quantile((depth + pushed)[touched], 0.95) >= 3 else 3
        return volume_cm3(outside), longest_line(*axial_planes(outside))[0], grade


def simulate_exam(
    pack: Pack,
    tumours: list[Tumour],
    random: RandomSource,
    voxel: Vector,
    extent_mm: Vector = (150, 140, 66),
    t2: bool = False,
) -> SimulatedExam:
    """A slab through the posterior fossa."""
    x, y, z = (round(mm / step) for mm, step in zip(extent_mm, voxel, strict=True))
    pose = geometry.affine(random.rotation((7, 4, 4)), random.near((0, 14, -2), 3))
    canvas = Canvas.centred((x, y, z), voxel, pose, random)
    head = random.pick(pack.label_maps + pack.scans)
    fossa = paint_posterior_fossa(head, random.pick(pack.label_maps), tumours, canvas, t2)
    ideal, depth = fossa.image, fossa.tumour_depth
    values = (200 * acquire(ideal, canvas, voxel[2])).numpy().round().astype(np.int16)
    to_patient = geometry.centred_voxels((x, y, z), voxel)
    mask = image_of((depth > 0).numpy().astype(np.uint8), to_patient)
    return SimulatedExam(image_of(values, to_patient), mask, fossa, canvas)


def simulated_exams(pack: Pack, t2: bool = False) -> Iterator[tuple[Group, SimulatedExam]]:
    for number, group in enumerate(GROUPS):
        for index in range(group.count):
            random = RandomSource((2, number, index), pack.device)
            first = random.pick((1.0, -1.0))
            tumours = [
                replace(
                    random_tumour(
                        pack.shapes, random, random.log_uniform(*group.volumes_cm3), side
                    ),
                    cystic=group.cystic,
                    operated=group.operated,
                )
                for side in (first, -first)[: group.tumours]
            ]
            yield group, simulate_exam(pack, tumours, random, _VOXELS[index % len(_VOXELS)], t2=t2)


def measured_exams(pack: Pack, count: int = 60) -> Iterator[SimulatedExam]:
    """Solid tumours of every Koos grade, on T1c."""
    for index in range(count):
        random = RandomSource((4, index), pack.device)
        side = random.pick((1.0, -1.0))
        tumour = random_tumour(pack.shapes, random, random.log_uniform(0.08, 14), side)
        solid = replace(tumour, cystic=False, operated=False)
        yield simulate_exam(pack, [solid], random, _VOXELS[1 + index % 2], (130, 110, 60))
