"""Whole simulated exams with known tumours, for measuring the product from end to end.

The test set is frozen: its heads and shapes are the pack's test split and its seeds are fixed.
Choose thresholds and checkpoints on the validation split.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk

from brainseg.core import geometry
from brainseg.core.geometry import Vector
from brainseg.core.grids import image_of
from brainseg.learning.simulation.canvas import Canvas
from brainseg.learning.simulation.pack import Pack
from brainseg.learning.simulation.posterior_fossa import paint_posterior_fossa
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.simulation.scanner import acquire
from brainseg.learning.simulation.schwannoma import Tumour, random_tumour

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


def simulate_exam(
    pack: Pack,
    tumours: list[Tumour],
    random: RandomSource,
    voxel: Vector,
    extent_mm: Vector = (150, 140, 66),
) -> tuple[sitk.Image, sitk.Image]:
    """A slab through the posterior fossa, and the true mask."""
    x, y, z = (round(mm / step) for mm, step in zip(extent_mm, voxel, strict=True))
    pose = geometry.affine(random.rotation((7, 4, 4)), random.near((0, 14, -2), 3))
    canvas = Canvas.centred((x, y, z), voxel, pose, random)
    head = random.pick(pack.label_maps + pack.scans)
    fossa = paint_posterior_fossa(head, random.pick(pack.label_maps), tumours, canvas)
    ideal, depth = fossa.image, fossa.tumour_depth
    values = (200 * acquire(ideal, canvas, voxel[2])).numpy().round().astype(np.int16)
    to_patient = geometry.centred_voxels((x, y, z), voxel)
    return image_of(values, to_patient), image_of((depth > 0).numpy().astype(np.uint8), to_patient)


def simulated_exams(pack: Pack) -> Iterator[tuple[Group, sitk.Image, sitk.Image]]:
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
            yield group, *simulate_exam(pack, tumours, random, _VOXELS[index % len(_VOXELS)])
