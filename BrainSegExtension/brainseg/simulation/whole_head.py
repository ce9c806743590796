"""Coarse heads for the anatomy network: any contrast, pose, lesion or field of view."""

import numpy as np
import torch
from torch import Tensor

from brainseg import atlas
from brainseg.align.tensors import blur
from brainseg.simulation.canvas import Canvas
from brainseg.simulation.chance import Chance
from brainseg.simulation.heads import Head, add_fat_and_marrow
from brainseg.simulation.scanner import acquire, box_view
from brainseg.simulation.tissues import Tissue, any_brightness, t1_brightness


def simulate_head(
    head: Head, size: tuple[int, int, int], spacing: float, chance: Chance
) -> tuple[Tensor, Tensor, Tensor]:
    """An image, its `Tissue` labels, and each voxel's position in the standard frame."""
    scale = np.diag(chance.near((1, 1, 1), 0.04) * chance.log_uniform(0.9, 1.12))
    centre = chance.near((0, -10, 15), (12, 18, 24))
    pose = atlas.affine(chance.rotation((15, 9, 9)) @ scale, centre)
    canvas = Canvas.centred(size, (spacing,) * 3, pose, chance)
    positions = canvas.points
    canvas = canvas.warped(chance.uniform(0, 1.8), 35)
    if chance.happens(0.5):
        canvas = canvas.mirrored()

    image, labels = paint_head(head, canvas, t1_share=0.75)
    if chance.happens(0.03):
        image, labels = _no_head(canvas), torch.zeros_like(labels)
    elif chance.happens(0.3):
        image = _add_frame(image, labels, canvas)
    slice_mm = chance.uniform(3, 7.5) if chance.happens(0.3) else 0
    image = acquire(image, canvas, slice_mm, shading=0.25)
    view = _view(labels, canvas)
    return image * view, labels * view, positions


def paint_head(head: Head, canvas: Canvas, t1_share: float) -> tuple[Tensor, Tensor]:
    """Ideal anatomy with lesions, and its `Tissue` labels."""
    chance = canvas.chance
    labels = head.labels(canvas)
    enhanced = chance.happens(0.6)
    brightness = (
        t1_brightness(chance, enhanced) if chance.happens(t1_share) else any_brightness(chance)
    )
    image = head.image(canvas, brightness)
    if head.scan is None:
        image = blur(add_fat_and_marrow(image, labels, canvas), (0.45, 0.45, 0.45))
    elif enhanced:
        image = _enhance_real_scan(image, labels, canvas)
    return _add_lesions(image, labels, canvas), labels


def _enhance_real_scan(image: Tensor, labels: Tensor, canvas: Canvas) -> Tensor:
    """The real heads had no contrast agent: flatten grey against white and light up vessels."""
    draw = canvas.chance.uniform
    brain = labels >= Tissue.CORTEX
    image = torch.where(brain, image.lerp(torch.ones_like(image), draw(0, 0.6)), image)
    vessels = (canvas.field(draw(5, 12)) - draw(0.3, 1.2)).clamp(0, 1)
    return image + draw(0.5, 2) * vessels * (labels <= Tissue.CSF) * (image > 0.25)


def _add_lesions(image: Tensor, labels: Tensor, canvas: Canvas) -> Tensor:
    """Tumours and cavities leave the labels alone, so the network learns to see past them."""
    chance = canvas.chance
    inside = labels >= Tissue.CSF
    for _ in range(chance.count(3)):
        at_canal = chance.happens(0.3)
        radius = chance.uniform(5, 18) if at_canal else chance.uniform(8, 32)
        centre = chance.within((-60, -80, 10), (60, 60, 90))
        if at_canal:
            centre = chance.near((chance.pick((-20, 20)), 0, -3), 3)
        radii = radius * chance.near((1, 1, 1), 0.2)
        depth = canvas.ellipsoid_depth(centre, radii, chance.rotation(90)) + 2 * canvas.field(12)
        rim = chance.uniform(0.6, 2.6)
        middle = chance.uniform(0.05, 0.7) if chance.happens(0.7) else rim
        value = rim + (middle - rim) * canvas.filled(depth - chance.uniform(-2, 5))
        image = image.lerp(value, canvas.filled(depth) * inside)
    return image


def _add_frame(image: Tensor, labels: Tensor, canvas: Canvas) -> Tensor:
    """The bright rods of a stereotactic frame's indicator box."""
    chance = canvas.chance
    air = (labels <= Tissue.UNLABELLED_FAR) & (image < 0.15)
    for _ in range(4):
        x = chance.pick((-1, 1)) * chance.uniform(85, 105)
        bottom, top = ((x, chance.uniform(-80, 60), z) for z in (-80.0, 120.0))
        image = image + chance.uniform(1, 4) * canvas.tube(bottom, top, 2.5) * air
    return image


def _no_head(canvas: Canvas) -> Tensor:
    draw = canvas.chance.uniform
    body = canvas.blob((0, 0, 0), canvas.chance.within((50, 50, 50), (160, 160, 160)))
    for _ in range(3):
        body = body * (1 + draw(-0.9, 1.2) * (canvas.field(draw(8, 50)) * draw(1, 5)).clamp(0, 1))
    return body


def stripped_view(labels: Tensor, canvas: Canvas) -> Tensor:
    inner = (labels >= canvas.chance.pick((Tissue.CSF, Tissue.VENTRICLE))).float()
    return blur(inner, (0.8, 0.8, 0.8)) > canvas.chance.uniform(0.3, 0.5)


def _view(labels: Tensor, canvas: Canvas) -> Tensor:
    """All of the head, a slab, a crop around the posterior fossa, or the stripped brain."""
    chance = canvas.chance
    if chance.happens(0.1):
        return stripped_view(labels, canvas)
    if chance.happens(0.4):
        return torch.ones_like(labels, dtype=torch.bool)
    x, y, z = chance.near((0, 0, -3), (8, 10, 8))
    if chance.happens(0.3):
        return box_view(
            canvas, (x, y, chance.uniform(-30, 80)), (400, 400, chance.uniform(40, 160))
        )
    if chance.happens(0.5):
        return box_view(canvas, (x, y, z), (400, 400, chance.uniform(25, 90)))
    if chance.happens(0.2):
        x += chance.pick((-25, 25))
    width, length, height = chance.within((70, 60, 35), (170, 150, 100))
    return box_view(canvas, (x, y, z), (width, length, height))
