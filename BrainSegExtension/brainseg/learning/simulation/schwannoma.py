"""Vestibular schwannomas with clinicians' shapes, on T1 with contrast agent or on T2."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from brainseg.anatomy import atlas
from brainseg.core import geometry
from brainseg.core.geometry import Matrix
from brainseg.learning.simulation.canvas import Canvas, move
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.simulation.tissues import Tissue
from brainseg.networks.tensors import sample

STORED_STEPS_PER_MM = 8


@dataclass(frozen=True)
class Shape:
    """A real tumour as its depth below the surface, placed at the left canal."""

    depth: Tensor
    atlas_to_index: Matrix
    volume_cm3: float
    centroid: Matrix
    lateral_tip: Matrix


@dataclass(frozen=True)
class Tumour:
    shape: Shape
    volume_cm3: float
    side: float = 1.0
    cystic: bool = False
    operated: bool = False


def place_tumour(tumour: Tumour, canvas: Canvas, shift: Matrix) -> tuple[Tensor, Matrix]:
    """Resize a shape about its tip in the canal; return its depth and its centre."""
    random, shape = canvas.random, tumour.shape
    scale = (tumour.volume_cm3 / shape.volume_cm3) ** (1 / 3)
    stretch = random.near((1, 1, 1), 0.08)
    tip = shape.lateral_tip + shift + random.near((0, 0, 0), 0.7)
    if tumour.volume_cm3 < 0.3:  # small ones lie along the canal, anywhere in it
        stretch[0] *= random.uniform(1, 1.5)
        tip = (
            random.near(atlas.CANAL_FUNDUS, 0.7)
            + shift
            + random.uniform(0, 1) * np.array([-6, 1, 0])
        )
    linear = random.rotation(8) @ np.diag(scale * stretch / stretch.prod() ** (1 / 3))
    to_atlas = geometry.affine(linear, tip - linear @ shape.lateral_tip)
    to_atlas = np.diag([tumour.side, 1, 1, 1]) @ to_atlas
    indices = move(shape.atlas_to_index @ np.linalg.inv(to_atlas), canvas.points)
    depth = sample(shape.depth.float(), indices, outside="border") * scale / STORED_STEPS_PER_MM
    return depth, geometry.apply(to_atlas, shape.centroid)


def _radius_mm(tumour: Tumour) -> float:
    return float((tumour.volume_cm3 * 1000 / 4.19) ** (1 / 3))


def pushed_aside(canvas: Canvas, centre: Matrix, tumour: Tumour) -> Canvas:
    """Mass effect: the brainstem and cerebellum give way, the petrous bone does not."""
    radius = _radius_mm(tumour)
    if radius < 5:
        return canvas
    offset = move(geometry.affine(np.eye(3), -centre), canvas.points)
    distance = offset.square().sum(0).sqrt_() + 0.1
    x, y, _ = canvas.points
    soft = ((28 - tumour.side * x + 0.9 * y) / 12).clamp(0, 1)
    push = canvas.random.uniform(0.2, 0.8) * (radius - 4) * soft
    push = (
        push * (distance / radius).clamp_max(1) * torch.exp(-(distance - radius).clamp_min(0) / 16)
    )
    return replace(canvas, points=canvas.points - offset * (push / distance))


def hollowed_out(
    image: Tensor, depth: Tensor, centre: Matrix, tumour: Tumour, brightness: Tensor, canvas: Canvas
) -> tuple[Tensor, Tensor]:
    """Hollow the tumour out from behind and beside, and sometimes pack the approach with fat."""
    random, radius = canvas.random, _radius_mm(tumour)
    middle = centre + radius * random.near((0.3 * tumour.side, 0.55, 0), 0.25)
    radii = radius * random.within((0.6, 0.6, 0.7), (1.05, 1.05, 1.2))
    removed = canvas.ellipsoid_depth(middle, radii, random.rotation(90)) + 0.7 * canvas.field(6)
    image = image.lerp(brightness[Tissue.CSF], canvas.filled(depth))
    if random.happens(0.4):
        graft = canvas.blob(
            random.near((50 * tumour.side, 3, -5), 2), random.within((5, 5, 5), (11, 11, 11))
        )
        image = image.lerp(random.uniform(1.5, 3) * (1 + 0.2 * canvas.field(3)), graft)
    return image, torch.minimum(depth, -removed)


def with_tumour_on_t1c(image: Tensor, depth: Tensor, tumour: Tumour, canvas: Canvas) -> Tensor:
    random, radius = canvas.random, _radius_mm(tumour)
    if random.happens(0.4):  # a cleft of fluid or cortical bone around it
        cleft = canvas.filled(depth + random.uniform(0.3, 1.3)) * (canvas.field(10) + 0.6).clamp(
            0, 1
        )
        image = image.lerp(image.clamp_max(random.uniform(0.2, 0.6)), cleft)
    level = random.log_uniform(1.3, 3.4)
    texture = random.uniform(0.02, 0.13) * canvas.field(random.uniform(1.5, 4))
    value = level * (1 + texture + random.uniform(0, 0.1) * canvas.field(10))
    if radius > 4 and random.happens(0.5):  # a patchy middle that enhances less
        patches = (canvas.field(random.uniform(2, 7)) + random.uniform(-0.8, 0.8)).clamp(0, 1)
        middle = ((depth - random.uniform(0.5, 2)) / 1.5).clamp(0, 1)
        value = value.lerp(value.new_tensor(random.uniform(0.6, 0.8 * level)), patches * middle)
    if tumour.cystic:
        cysts = 3 * (canvas.field(radius * random.uniform(0.7, 2)) + random.uniform(-0.4, 1.2))
        within_wall = canvas.filled(depth - random.uniform(0.5, 2.2))
        value = value.lerp(
            value.new_tensor(random.uniform(0.3, 0.95)), cysts.clamp(0, 1) * within_wall
        )
    return image.lerp(value, canvas.filled(depth))


def with_tumour_on_t2(
    image: Tensor, depth: Tensor, tumour: Tumour, fluid: float, canvas: Canvas
) -> Tensor:
    """Between the brain and the fluid in brightness, and the more mottled the larger it is."""
    random, draw, radius = canvas.random, canvas.random.uniform, _radius_mm(tumour)
    soft = (image > 0.6) * (canvas.field(10) + draw(-0.5, 1)).clamp(0, 1)
    if radius > 5 and random.happens(0.6):  # a cleft of fluid between it and the brain
        image = image.lerp(image.new_tensor(fluid), canvas.filled(depth + draw(0.3, 1.5)) * soft)
    level = draw(0.75, 1.1) + (fluid - 1) * draw(0, min(0.62, 0.2 + radius / 18))
    grain = random.log_uniform(0.03, 0.12 + radius / 45) * canvas.field(draw(1, 2.8))
    value = level * (1 + grain + draw(0, 0.17) * canvas.field(draw(3.5, 10)))
    if tumour.cystic:
        cysts = 3 * (canvas.field(radius * draw(0.4, 1.5)) + draw(-0.9, 0.6))
        within_wall = canvas.filled(depth - draw(0.4, 1.5))
        value = value.lerp(
            value.new_tensor(fluid * draw(0.7, 1.1)), cysts.clamp(0, 1) * within_wall
        )
    if random.happens(0.65):  # its capsule, and the nerves and vessels stretched over it
        capsule = canvas.filled(draw(0.2, 0.8) - depth) * (canvas.field(7) + draw(0, 1)).clamp(0, 1)
        value = value.lerp(value.new_tensor(draw(0.2, 1)), capsule)
    return image.lerp(value.clamp(0.1, 1.15 * fluid), canvas.filled(depth))


def random_tumour(
    shapes: list[Shape], random: RandomSource, volume_cm3: float, side: float = 1.0
) -> Tumour:
    """A tumour of the given volume, with the shape of a real one not far from that size."""
    candidates = [random.pick(shapes) for _ in range(6)]
    shape = min(candidates, key=lambda s: abs(np.log(s.volume_cm3 / volume_cm3)))
    cystic = volume_cm3 > 0.5 and random.happens(0.5 if volume_cm3 > 4 else 0.25)
    return Tumour(
        shape, volume_cm3, side, cystic, operated=volume_cm3 > 0.8 and random.happens(0.15)
    )
