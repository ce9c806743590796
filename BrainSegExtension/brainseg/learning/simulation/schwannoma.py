"""Vestibular schwannomas with clinicians' shapes, among everything else that is bright there."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from brainseg.anatomy import atlas
from brainseg.core import geometry
from brainseg.core.geometry import Matrix, Vector
from brainseg.learning.simulation.canvas import Canvas, move
from brainseg.learning.simulation.heads import Head, add_fat_and_marrow
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.simulation.tissues import Tissue, t1_brightness
from brainseg.networks.tensors import blur, sample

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


# Bright neighbours on the left side: two end points, how far they wander, and radii, all in mm.
_Neighbour = tuple[Vector, Vector, float, tuple[float, float]]
_BEHIND_BONE: dict[str, _Neighbour] = {
    "petrous apex marrow": ((16, -22, -6), (26, -15, -4), 2.0, (2.0, 5.5)),
    "jugular bulb": ((29, -4, -30), (30, -1, -17), 2.0, (3.5, 7.0)),
    "sigmoid sinus": ((38, 8, -22), (53, 20, -4), 2.5, (3.0, 6.0)),
    "superior petrosal sinus": ((12, -20, 3), (52, 10, 3), 1.5, (0.7, 2.0)),
    "inferior petrosal sinus": ((10, -21, -3), (24, -7, -18), 1.5, (1.2, 3.0)),
    "cavernous sinus": ((12, -36, 4), (14, -22, 0), 2.0, (2.5, 5.0)),
    "geniculate ganglion": ((38, -15, -3), (44, -6, -5), 1.5, (0.6, 1.4)),
    "mastoid fluid": ((48, -6, -8), (54, 0, -12), 4.0, (1.5, 5.0)),
}
_IN_CISTERN: dict[str, _Neighbour] = {
    "choroid plexus": ((11, 7, -14), (19, 2, -13), 1.5, (1.2, 3.0)),
    "petrosal vein": ((18, 2, 2), (27, -4, 4), 2.0, (0.6, 1.4)),
    "artery loop": ((4, -14, -10), (23, -3, -6), 2.5, (0.4, 0.9)),
    "basilar artery": ((5, -8, -25), (1, -17, 10), 3.0, (1.2, 2.4)),
}


def paint_posterior_fossa(
    head: Head, vessel_donor: Head, tumours: list[Tumour], canvas: Canvas
) -> tuple[Tensor, Tensor]:
    """Ideal contrast-enhanced T1 anatomy, and the depth of each voxel below a tumour's surface.

    A real head had no contrast agent, so it borrows the vessels of the label map `vessel_donor`.
    """
    random = canvas.random
    canvas = canvas.warped(random.uniform(0, 0.7), 18)
    shift = random.near((0, 0, 0), (1.5, 1.5, 1.2))
    placed = [_place(tumour, canvas, shift) for tumour in tumours]

    anatomy = canvas.warped(random.uniform(0, 0.35), 3)
    for tumour, (_, centre) in zip(tumours, placed, strict=True):
        anatomy = _pushed_aside(anatomy, centre, tumour)
    if random.happens(0.5):
        anatomy = anatomy.mirrored()
    labels = head.labels(anatomy)
    brightness = t1_brightness(random, enhanced=random.happens(0.9))
    image = _background(head, vessel_donor, labels, brightness, anatomy)
    for side in atlas.SIDES.values():
        if (side * canvas.points[0]).max() > 18:
            one_side = canvas if side > 0 else canvas.mirrored()
            image = _add_neighbours(image, labels, brightness, one_side, shift)

    depths = torch.full_like(image, -10.0)
    for tumour, (depth, centre) in zip(tumours, placed, strict=True):
        if tumour.operated:
            image, depth = _operate(image, depth, centre, tumour, brightness, canvas)
        image = _add_tumour(image, depth, tumour, canvas)
        depths = torch.maximum(depths, depth)
    return image.clamp_min(0), depths


def _place(tumour: Tumour, canvas: Canvas, shift: Matrix) -> tuple[Tensor, Matrix]:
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


def _pushed_aside(canvas: Canvas, centre: Matrix, tumour: Tumour) -> Canvas:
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


def _background(
    head: Head, donor: Head, labels: Tensor, brightness: Tensor, canvas: Canvas
) -> Tensor:
    random = canvas.random
    image = head.image(canvas, brightness)
    if head.scan is None:
        image = add_fat_and_marrow(image, labels, canvas)
        image = image * (1 + random.uniform(0, 0.07) * canvas.field(random.uniform(2, 6)))
        cistern = (canvas.field(2.5) - 1.2).clamp(0, 1) * (labels == Tissue.CSF)
        image = image + random.uniform(0, 1) * cistern
    elif random.happens(0.2):
        return image
    else:
        sharpen = 1.5 / np.array(canvas.spacing)  # the stored scans have 2 mm voxels
        image = (image + random.uniform(0, 1.2) * (image - blur(image, list(sharpen)))).clamp_min(0)
        vessels = torch.zeros_like(brightness)
        vessels[[Tissue.ARTERY, Tissue.VEIN]] = brightness[[Tissue.ARTERY, Tissue.VEIN]]
        image = torch.maximum(image, donor.painted(canvas, vessels) * (labels <= Tissue.CSF))
    if random.happens(0.6):  # dura and tentorium: thin, patchy sheets
        sheet = random.pick((labels >= Tissue.CSF, labels >= Tissue.CEREBELLAR_CORTEX)).float()
        edge = (
            1 - (blur(sheet, list(1.2 / np.array(canvas.spacing))) - 0.3).abs() / 0.22
        ).clamp_min(0)
        patchy = (canvas.field(12) + random.uniform(-0.5, 1)).clamp(0, 1)
        image = image + random.uniform(0.2, 1.3) * edge * patchy
    return image


def _add_neighbours(
    image: Tensor, labels: Tensor, brightness: Tensor, canvas: Canvas, shift: Matrix
) -> Tensor:
    random = canvas.random
    canvas = canvas.warped(random.uniform(0.2, 0.9), 7)
    mottled = 1 + random.uniform(0.03, 0.25) * canvas.field(random.uniform(2, 6))
    not_brain = (labels < Tissue.CORTEX).float()
    fluid = float(brightness[Tissue.CSF])

    def draw(image: Tensor, share: Tensor, value: float, where: Tensor = not_brain) -> Tensor:
        return image.lerp(value * mottled, share * where)

    opening, fundus = np.add(atlas.CANAL_OPENING, shift), np.add(atlas.CANAL_FUNDUS, shift)
    for table, where in ((_BEHIND_BONE, (labels < Tissue.CSF).float()), (_IN_CISTERN, not_brain)):
        for start, end, wander, radii in table.values():
            if random.happens(0.45):
                ends = random.near(start + shift, wander), random.near(end + shift, wander)
                share = canvas.tube(*ends, random.uniform(*radii))
                image = draw(image, share, random.uniform(1.1, 3.0), where)
    for _ in range(random.count(3)):  # anything else, anywhere but at the canal
        centre = random.within((0, -35, -32), (55, 30, 28))
        radii_mm = random.log_uniform(1.2, 8) * random.near((1, 1, 1), 0.25)
        if np.linalg.norm(centre - opening - (3, 0, 0)) > 14 + 1.3 * radii_mm.max():
            anywhere = torch.ones_like(image) if random.happens(0.3) else not_brain
            image = draw(image, canvas.blob(centre, radii_mm), random.uniform(1.1, 3), anywhere)
    for _ in range(random.count(2)):
        start_mm = random.within((0, -25, -25), (45, 25, 20))
        share = canvas.tube(start_mm, random.near(start_mm, 14), random.uniform(0.3, 0.9))
        image = draw(image, share, random.uniform(1.2, 2.8))
    if random.happens(0.8):  # the canal, its nerves and the labyrinth, none of which enhance
        image = draw(image, canvas.tube(opening - (3, 0, 0), fundus, random.uniform(2, 3.4)), fluid)
        nerve = canvas.tube(opening + (-11, 4, -1), fundus, random.uniform(0.7, 1.6))
        image = draw(image, nerve, random.uniform(0.5, 1.05))
        for centre_mm in (atlas.COCHLEA, (39, -4, -5)):
            labyrinth = canvas.blob(random.near(centre_mm + shift, 0.7), (3.2, 2.6, 2))
            image = draw(image, labyrinth, random.uniform(0.25, 0.8))
    return image


def _operate(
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


def _add_tumour(image: Tensor, depth: Tensor, tumour: Tumour, canvas: Canvas) -> Tensor:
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
