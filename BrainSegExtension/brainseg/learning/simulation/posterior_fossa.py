"""The posterior fossa on T1 with contrast agent or on thin T2, with all that mimics a tumour."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from brainseg.anatomy import atlas
from brainseg.core.geometry import Vector
from brainseg.learning.simulation.canvas import Canvas
from brainseg.learning.simulation.heads import Head, add_fat_and_marrow
from brainseg.learning.simulation.inner_ear import (
    Ear,
    paint_canal_and_labyrinth,
    paint_petrous_bone,
)
from brainseg.learning.simulation.painting import Painting
from brainseg.learning.simulation.schwannoma import (
    Tumour,
    hollowed_out,
    place_tumour,
    pushed_aside,
    with_tumour_on_t1c,
    with_tumour_on_t2,
)
from brainseg.learning.simulation.tissues import Tissue, t1_brightness, thin_t2_brightness
from brainseg.networks.tensors import blur

# Neighbours on the left side: two end points, how far they wander, and radii, all in mm.
_Neighbour = tuple[Vector, Vector, float, tuple[float, float]]
_BEHIND_BONE: dict[str, _Neighbour] = {
    "petrous apex marrow": ((16, -22, -6), (26, -15, -4), 2.0, (2.0, 5.5)),
    "jugular bulb": ((29, -4, -30), (30, -1, -17), 2.0, (3.5, 7.0)),
    "sigmoid sinus": ((38, 8, -22), (53, 20, -4), 2.5, (3.0, 6.0)),
    "superior petrosal sinus": ((12, -20, 3), (52, 10, 3), 1.5, (0.7, 2.0)),
    "inferior petrosal sinus": ((10, -21, -3), (24, -7, -18), 1.5, (1.2, 3.0)),
    "cavernous sinus": ((12, -36, 4), (14, -22, 0), 2.0, (2.5, 5.0)),
    "carotid artery": ((33, -15, -15), (17, -27, -11), 1.2, (2.0, 3.0)),
    "geniculate ganglion": ((38, -15, -3), (44, -6, -5), 1.5, (0.6, 1.4)),
    "mastoid fluid": ((48, -6, -8), (54, 0, -12), 4.0, (1.5, 5.0)),
}
_IN_CISTERN: dict[str, _Neighbour] = {
    "choroid plexus": ((11, 7, -14), (19, 2, -13), 1.5, (1.2, 3.0)),
    "petrosal vein": ((18, 2, 2), (27, -4, 4), 2.0, (0.6, 1.4)),
    "artery loop": ((4, -14, -10), (23, -3, -6), 2.5, (0.4, 0.9)),
    "basilar artery": ((5, -8, -25), (1, -17, 10), 3.0, (1.2, 2.4)),
}
_LIKE_BRAIN: dict[str, _Neighbour] = {
    "flocculus": ((17, 9, -7), (23, 5, -9), 1.2, (2.0, 4.0)),
    "trigeminal nerve": ((15, -5, 3), (16, -19, 3), 1.0, (1.1, 1.9)),
    "lower cranial nerves": ((10, 4, -17), (25, 0, -16), 1.0, (0.5, 1.0)),
}
_EAR_REACH_MM = 24.0
_OPENING_KNOWN_MM = 13.0


@dataclass(frozen=True)
class Fossa:
    """Ideal anatomy, and what is known of it."""

    image: Tensor
    tumour_depth: Tensor
    cochlea: Tensor
    depth_in_bone: Tensor
    """Beyond the plane of a canal's opening. It is NaN away from the canals."""
    anatomy: Canvas
    """Where each voxel was taken from the head, which a tumour may have pushed aside."""
    labels: Tensor
    brightness: Tensor


def paint_posterior_fossa(
    head: Head, vessel_donor: Head, tumours: list[Tumour], canvas: Canvas, t2: bool = False
) -> Fossa:
    """A real head had no contrast agent, so it borrows the vessels of a label map."""
    random = canvas.random
    canvas = canvas.warped(random.uniform(0, 0.7), 18)
    shift = random.near((0, 0, 0), (1.5, 1.5, 1.5))
    placed = [place_tumour(tumour, canvas, shift) for tumour in tumours]
    anatomy = canvas.warped(random.uniform(0, 0.35), 3)
    depths = torch.full_like(canvas.points[0], -10.0)
    for tumour, (depth, centre) in zip(tumours, placed, strict=True):
        anatomy, depths = pushed_aside(anatomy, centre, tumour), torch.maximum(depths, depth)
    if random.happens(0.5):
        anatomy = anatomy.mirrored()
    labels = head.labels(anatomy)
    if t2:
        brightness = thin_t2_brightness(random)
        image = _background_on_t2(head, labels, brightness, anatomy)
    else:
        brightness = t1_brightness(random, enhanced=random.happens(0.9))
        image = _background_on_t1c(head, vessel_donor, labels, brightness, anatomy)
    cochlea, in_bone = torch.zeros_like(image), torch.full_like(image, torch.nan)
    for side in atlas.SIDES.values():
        one_side, ear = canvas if side > 0 else canvas.mirrored(), Ear.random(shift, random)
        if ear.distance_from_opening(one_side).min() > _EAR_REACH_MM:
            continue
        ear = ear.around(depths.where(one_side.points[0] > 0, -10), one_side)
        painting = Painting(image, one_side.warped(random.uniform(0.1, 0.5), 7))
        paint_petrous_bone(painting, ear, labels, brightness)
        _paint_neighbours(painting, ear, labels, t2)
        not_brain = (labels < Tissue.CORTEX) | (ear.depth_in_bone(one_side) > 0)
        cochlea += paint_canal_and_labyrinth(painting, ear, brightness, t2, not_brain.float())
        known = ear.distance_from_opening(one_side) < _OPENING_KNOWN_MM
        image, in_bone = painting.image, ear.depth_in_bone(one_side).where(known, in_bone)
    depths = torch.full_like(image, -10.0)
    for tumour, (depth, centre) in zip(tumours, placed, strict=True):
        if tumour.operated:
            image, depth = hollowed_out(image, depth, centre, tumour, brightness, canvas)
        if t2:
            image = with_tumour_on_t2(image, depth, tumour, float(brightness[Tissue.CSF]), canvas)
        else:
            image = with_tumour_on_t1c(image, depth, tumour, canvas)
        depths = torch.maximum(depths, depth)
    if t2 and random.happens(0.35):  # the dark bands of a balanced steady-state sequence
        band = 1 - canvas.field(random.uniform(25, 60)).abs() * random.uniform(5, 16)
        image = image * (1 - random.uniform(0.2, 0.7) * band.clamp_min(0))
    return Fossa(image.clamp_min(0), depths, cochlea, in_bone, anatomy, labels, brightness)


def _background_on_t1c(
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
        image = _sharpened(image, canvas)
        vessels = torch.zeros_like(brightness)
        vessels[[Tissue.ARTERY, Tissue.VEIN]] = brightness[[Tissue.ARTERY, Tissue.VEIN]]
        image = torch.maximum(image, donor.painted(canvas, vessels) * (labels <= Tissue.CSF))
    if random.happens(0.6):  # dura and tentorium: thin, patchy sheets
        image = image + random.uniform(0.2, 1.3) * _sheets(labels, canvas)
    return image


def _sharpened(scan: Tensor, canvas: Canvas) -> Tensor:
    sigma = 1.5 / np.array(canvas.spacing)  # the stored scans have 2 mm voxels
    return (scan + canvas.random.uniform(0, 1.2) * (scan - blur(scan, list(sigma)))).clamp_min(0)


def _sheets(labels: Tensor, canvas: Canvas) -> Tensor:
    random = canvas.random
    sheet = random.pick((labels >= Tissue.CSF, labels >= Tissue.CEREBELLAR_CORTEX)).float()
    edge = 1 - (blur(sheet, list(1.2 / np.array(canvas.spacing))) - 0.3).abs() / 0.22
    return edge.clamp_min(0) * (canvas.field(12) + random.uniform(-0.5, 1)).clamp(0, 1)


def _background_on_t2(head: Head, labels: Tensor, brightness: Tensor, canvas: Canvas) -> Tensor:
    draw, fluid = canvas.random.uniform, float(brightness[Tissue.CSF])
    outside = blur((labels < Tissue.CSF).float(), list(0.6 / np.array(canvas.spacing)))
    if head.scan is None:
        image = add_fat_and_marrow(head.painted(canvas, brightness), labels, canvas)
    else:  # within the skull, what is dark on T1 is fluid
        scan = _sharpened(head.image(canvas, brightness), canvas)
        wet = ((draw(0.65, 0.85) - scan) / draw(0.2, 0.4)).clamp(0, 1)
        inside = (1.35 - 0.35 * scan).lerp(scan.new_tensor(fluid), wet)
        image = inside.lerp((scan - 0.25).clamp_min(0) * draw(0.8, 2.2), outside)
    # Fat, marrow and veins break up into fine grain, and flowing fluid loses signal in patches.
    grain = draw(0.1, 0.45) * canvas.field(draw(1, 2.5)) + draw(0, 0.3) * canvas.field(draw(3, 7))
    specks = (canvas.field(draw(2, 5)) - draw(0.7, 2)).clamp(0, 1) * draw(0, fluid)
    image = image * (1 + grain * outside) + specks * outside
    flow = (canvas.field(draw(5, 14)) + 0.4 * canvas.field(2) + draw(-0.7, 0.5)).clamp(0, 1)
    flow = draw(0, 0.6) * flow * ((draw(15, 35) - canvas.points[0].abs()) / 15).clamp(0, 1)
    image = image - (image - 1).clamp_min(0) * flow * (1 - outside)
    return image * (1 - draw(0, 0.8) * _sheets(labels, canvas))


def _paint_neighbours(painting: Painting, ear: Ear, labels: Tensor, t2: bool) -> None:
    canvas, random, draw = painting.canvas, painting.canvas.random, painting.canvas.random.uniform
    mottled = 1 + draw(0.03, 0.25) * canvas.field(draw(2, 6))
    not_brain = (labels < Tissue.CORTEX).float()
    in_bone = ((labels < Tissue.CSF) & (ear.depth_in_bone(canvas) > -3)).float()
    for table, where, values in (
        (_BEHIND_BONE, in_bone, (0.1, 3.3) if t2 else (1.1, 3.0)),
        (_IN_CISTERN, not_brain, (0.1, 1.3) if t2 else (1.1, 3.0)),
        (_LIKE_BRAIN, not_brain, (0.8, 1.2) if t2 else (0.75, 1.0)),
    ):
        for start, end, wander, radii in table.values():
            if random.happens(0.5):
                ends = [random.near(ear.shift + end_mm, wander) for end_mm in (start, end)]
                radius = draw(*radii)
                knots = [ends[0], random.near((ends[0] + ends[1]) / 2, wander / 2), ends[1]]
                stroke = painting.curve(knots, [0.7 * radius, 1.1 * radius, 0.7 * radius])
                painting.paint(stroke, draw(*values) * mottled, where=where)
    for _ in range(random.count(3)):  # anything else, anywhere but at the canal
        centre = random.within((0, -35, -32), (55, 30, 28))
        radii_mm = random.log_uniform(1.2, 8) * random.near((1, 1, 1), 0.25)
        if np.linalg.norm(centre - ear.opening - (3, 0, 0)) > 14 + 1.3 * radii_mm.max():
            blob = painting.ellipsoid(centre, radii_mm, random.rotation(90))
            anywhere = random.happens(0.3)
            painting.paint(blob, draw(1.1, 3) * mottled, where=None if anywhere else not_brain)
    for _ in range(random.count(4 if t2 else 2)):  # small vessels
        start_mm = random.within((0, -25, -25), (45, 25, 20))
        knots = [start_mm, random.near(start_mm, 7), random.near(start_mm, 12)]
        value = draw(0.1, 0.9) if t2 else draw(1.2, 2.8)
        painting.paint(painting.curve(knots, draw(0.3, 0.9)), value, where=not_brain)
