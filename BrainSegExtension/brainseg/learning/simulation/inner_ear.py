"""The left petrous bone: its face to the cistern, the canal with its nerves, and the labyrinth."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from brainseg.anatomy import atlas
from brainseg.core.geometry import Matrix
from brainseg.learning.simulation.canvas import Canvas
from brainseg.learning.simulation.painting import Painting, axes_along
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.simulation.tissues import Tissue

# The median shape of the 139 cochleae that clinicians drew in Vestibular-Schwannoma-SEG.
_COCHLEAR_AXIS = (0.4, -0.87, -0.28)
_COCHLEAR_RADII_MM = np.array([1.9, 3.1, 3.0])
_WIDEST_CANAL_MM = 5.5
_FACE_REACH_MM = 17.0


@dataclass(frozen=True)
class Ear:
    """In the standard frame. `inward` is the normal of the bone's face, pointing into the bone."""

    shift: Matrix
    opening: Matrix
    inward: Matrix

    @staticmethod
    def random(shift: Matrix, random: RandomSource) -> "Ear":
        inward = random.near(atlas.INTO_PETROUS_BONE, 0.09)
        opening = random.near(np.add(atlas.CANAL_OPENING, shift) + (-0.5, 1.5, 0), (1.2, 1, 1.2))
        return Ear(shift, opening, inward / np.linalg.norm(inward))

    @property
    def fundus(self) -> Matrix:
        return np.asarray(self.shift + atlas.CANAL_FUNDUS)

    def depth_in_bone(self, canvas: Canvas) -> Tensor:
        along = torch.tensordot(canvas.points.new_tensor(self.inward), canvas.points, 1)
        return along - float(self.inward @ self.opening)

    def distance_from_opening(self, canvas: Canvas) -> Tensor:
        offset = canvas.points - canvas.points.new_tensor(self.opening)[:, None, None, None]
        return offset.square().sum(0).sqrt()

    def around(self, tumour_depth: Tensor, canvas: Canvas) -> "Ear":
        """With its face moved back to where a tumour becomes too wide for any canal."""
        axis = axes_along(self.fundus - self.opening)
        inside = tumour_depth > 0
        across = (canvas.points[:, inside].T - tumour_depth.new_tensor(self.fundus)) @ (
            tumour_depth.new_tensor(axis[:, 1:])
        )
        wide = self.depth_in_bone(canvas)[inside][across.norm(dim=1) > _WIDEST_CANAL_MM]
        if len(wide) < 30:
            return self
        back = float(wide.quantile(0.97).clamp(-1, 3.5)) / float(axis[:, 0] @ self.inward)
        return replace(self, opening=self.opening + back * axis[:, 0])


def paint_petrous_bone(painting: Painting, ear: Ear, labels: Tensor, brightness: Tensor) -> None:
    """Dense bone behind the face, and fluid before it. Further off, the head stays as it is."""
    canvas, draw = painting.canvas, painting.canvas.random.uniform
    near = ((_FACE_REACH_MM - ear.distance_from_opening(canvas)) / 6).clamp(0, 1)
    height = canvas.points[2] - float(ear.opening[2])
    cerebrum = (labels >= Tissue.CORTEX) & (labels < Tissue.CEREBELLAR_CORTEX)
    near = near * ~cerebrum * canvas.filled(draw(5, 9) - height)
    depth = ear.depth_in_bone(canvas) + draw(0, 0.4) * canvas.field(10)
    in_bone, bone = canvas.filled(depth), min(float(brightness[Tissue.BONE]), draw(0.03, 0.25))
    opened = near * (1 - in_bone) * (labels < Tissue.ARTERY)
    painting.image.lerp_(brightness[Tissue.CSF], opened)
    painting.image.lerp_(depth.new_tensor(bone), near * in_bone * canvas.filled(draw(2, 9) - depth))
    capsule = painting.ellipsoid(ear.fundus + (4, 0, 0), (draw(9, 13), draw(8, 11), draw(6, 8)))
    painting.paint(capsule, bone, where=in_bone * ~cerebrum)


def paint_canal_and_labyrinth(
    painting: Painting, ear: Ear, brightness: Tensor, t2: bool, not_brain: Tensor
) -> Tensor:
    """Returns the share of each voxel that lies in the cochlea's contour."""
    random, draw = painting.canvas.random, painting.canvas.random.uniform
    fluid, fundus, opening = float(brightness[Tissue.CSF]), ear.fundus, ear.opening
    width = draw(1.9, 3.3)
    knots = [opening + 0.25 * (opening - fundus), (opening + fundus) / 2, fundus - (1, 0, 0)]
    canal = painting.curve(knots, [width + draw(0.3, 1.5), width, draw(1.5, 2.1)])
    if not t2 and random.happens(0.4):  # the dura that lines it
        painting.paint(canal, draw(0.5, 1.3), 0.5, not_brain)
    painting.paint(canal, fluid * draw(0.8, 1.1), where=not_brain)
    root = random.near(opening + (-10, 7, -2), 1.2)
    for offset in ((0, -1, 0.8), (0, 1, 0), (0, -0.6, -1))[: 2 + random.count(1)]:
        knots = [root + offset, random.near(opening + offset, 0.5), fundus + offset]
        painting.paint(painting.curve(knots, draw(0.35, 0.9 if t2 else 1.1)), draw(0.55, 1.05))
    lymph = fluid * draw(0.55, 1.1) if t2 else min(fluid * draw(0.6, 1.5), 0.7)
    vestibule = random.near(fundus + (5.5, 2.5, 0), 0.6)
    tilt = axes_along(random.near((0.6, 0.8, 0), 0.15))
    painting.paint(painting.ellipsoid(vestibule, (draw(2.5, 3.2), 1.6, 2.2), tilt), lymph)
    for out, across in (
        ((0.9, 0.3, 0.1), (-0.3, 0.9, -0.2)),
        ((0, 0, 1), (0.7, -0.7, 0)),
        ((0.6, 0.8, 0), (0, 0, 1)),
    ):
        angles = np.linspace(-2.7, 2.7, 8)[:, None]
        loop = vestibule + 3.3 * ((1.2 + np.cos(angles)) * out + np.sin(angles) * across)
        painting.paint(painting.curve(list(loop), draw(0.4, 0.65)), lymph, where=not_brain)
    knee = random.near(fundus + (3.5, -6, 2.5), 0.7)
    facial = painting.curve([fundus + (0, -1, 1), knee, knee, knee + (8, 8, -3)], 0.65)
    painting.paint(facial, draw(0.3, 1 if t2 else 1.5))
    return _paint_cochlea(painting, ear, vestibule, lymph)


def _paint_cochlea(painting: Painting, ear: Ear, vestibule: Matrix, lymph: float) -> Tensor:
    random = painting.canvas.random
    centre = random.near(ear.fundus + np.subtract(atlas.COCHLEA, atlas.CANAL_FUNDUS), 0.45)
    axes, size = axes_along(random.near(_COCHLEAR_AXIS, 0.1)), random.uniform(0.92, 1.1)
    along = np.linspace(0, 1, 20)[:, None]
    angles = 5 * np.pi * along + random.uniform(0, 2 * np.pi)
    turns = (3.1 - 2.4 * along) * np.hstack([np.cos(angles), np.sin(angles)])
    spiral = centre + size * np.hstack([3.2 * along - 1.3, turns]) @ axes.T
    contour = painting.ellipsoid(centre, size * _COCHLEAR_RADII_MM, axes)
    painting.paint(contour, lymph * random.uniform(0.2, 0.7), -0.3)
    painting.paint(painting.curve(list(spiral), list(np.linspace(1, 0.7, 20))), lymph)
    hook = [centre + (0, 1, -2.3), vestibule + (-0.5, -2, -3.5), vestibule + (0, 0, -1.5)]
    painting.paint(painting.curve(hook, 0.85), lymph)
    return painting.share(contour)
