"""Coarse heads for the anatomy network: any contrast, pose, lesion or field of view."""

import numpy as np
import torch
from torch import Tensor

from brainseg.core import geometry
from brainseg.learning.simulation.canvas import Canvas
from brainseg.learning.simulation.heads import Head, add_fat_and_marrow
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.simulation.scanner import acquire, box_view
from brainseg.learning.simulation.tissues import Tissue, any_brightness, t1_brightness
from brainseg.networks.tensors import blur


def simulate_head(
    head: Head, size: tuple[int, int, int], spacing: float, random: RandomSource
) -> tuple[Tensor, Tensor, Tensor]:
    """An image, its `Tissue` labels, and each voxel's position in the standard frame."""
    scale = np.diag(random.near((1, 1, 1), 0.04) * random.log_uniform(0.9, 1.12))
    centre = random.near((0, -10, 15), (12, 18, 24))
    pose = geometry.affine(random.rotation((15, 9, 9)) @ scale, centre)
    canvas = Canvas.centred(size, (spacing,) * 3, pose, random)
    positions = canvas.points
    canvas = canvas.warped(random.uniform(0, 1.8), 35)
    if random.happens(0.5):
        canvas = canvas.mirrored()

    image, labels = paint_head(head, canvas, t1_share=0.75)
    if random.happens(0.03):
        image, labels = _no_head(canvas), torch.zeros_like(labels)
    elif random.happens(0.3):
        image = _add_frame(image, labels, canvas)
    slice_mm = random.uniform(3, 7.5) if random.happens(0.3) else 0
    image = acquire(image, canvas, slice_mm, shading=0.25)
    view = _view(labels, canvas)
    return image * view, labels * view, positions


def paint_head(head: Head, canvas: Canvas, t1_share: float) -> tuple[Tensor, Tensor]:
    """Ideal anatomy with lesions, and its `Tissue` labels."""
    random = canvas.random
    labels = head.labels(canvas)
    enhanced = random.happens(0.6)
    brightness = (
        t1_brightness(random, enhanced) if random.happens(t1_share) else any_brightness(random)
    )
    image = head.image(canvas, brightness)
    if head.scan is None:
        image = blur(add_fat_and_marrow(image, labels, canvas), (0.45, 0.45, 0.45))
    elif enhanced:
        image = _enhance_real_scan(image, labels, canvas)
    return _add_lesions(image, labels, canvas), labels


def _enhance_real_scan(image: Tensor, labels: Tensor, canvas: Canvas) -> Tensor:
    """The real heads had no contrast agent: flatten grey against white and light up vessels."""
    draw = canvas.random.uniform
    brain = labels >= Tissue.CORTEX
    image = torch.where(brain, image.lerp(torch.ones_like(image), draw(0, 0.6)), image)
    vessels = (canvas.field(draw(5, 12)) - draw(0.3, 1.2)).clamp(0, 1)
    return image + draw(0.5, 2) * vessels * (labels <= Tissue.CSF) * (image > 0.25)


def _add_lesions(image: Tensor, labels: Tensor, canvas: Canvas) -> Tensor:
    """Tumours and cavities leave the labels alone, so the network learns to see past them."""
    random = canvas.random
    inside = labels >= Tissue.CSF
    for _ in range(random.count(3)):
        at_canal = random.happens(0.3)
        radius = random.uniform(5, 18) if at_canal else random.uniform(8, 32)
        centre = random.within((-60, -80, 10), (60, 60, 90))
        if at_canal:
            centre = random.near((random.pick((-20, 20)), 0, -3), 3)
        radii = radius * random.near((1, 1, 1), 0.2)
        depth = canvas.ellipsoid_depth(centre, radii, random.rotation(90)) + 2 * canvas.field(12)
        rim = random.uniform(0.6, 2.6)
        middle = random.uniform(0.05, 0.7) if random.happens(0.7) else rim
        value = rim + (middle - rim) * canvas.filled(depth - random.uniform(-2, 5))
        image = image.lerp(value, canvas.filled(depth) * inside)
    return image


def _add_frame(image: Tensor, labels: Tensor, canvas: Canvas) -> Tensor:
    """The bright rods of a stereotactic frame's indicator box."""
    random = canvas.random
    air = (labels <= Tissue.UNLABELLED_FAR) & (image < 0.15)
    for _ in range(4):
        x = random.pick((-1, 1)) * random.uniform(85, 105)
        bottom, top = ((x, random.uniform(-80, 60), z) for z in (-80.0, 120.0))
        image = image + random.uniform(1, 4) * canvas.tube(bottom, top, 2.5) * air
    return image


def _no_head(canvas: Canvas) -> Tensor:
    draw = canvas.random.uniform
    body = canvas.blob((0, 0, 0), canvas.random.within((50, 50, 50), (160, 160, 160)))
    for _ in range(3):
        body = body * (1 + draw(-0.9, 1.2) * (canvas.field(draw(8, 50)) * draw(1, 5)).clamp(0, 1))
    return body


def stripped_view(labels: Tensor, canvas: Canvas) -> Tensor:
    inner = (labels >= canvas.random.pick((Tissue.CSF, Tissue.VENTRICLE))).float()
    return blur(inner, (0.8, 0.8, 0.8)) > canvas.random.uniform(0.3, 0.5)


def _view(labels: Tensor, canvas: Canvas) -> Tensor:
    """All of the head, a slab, a crop around the posterior fossa, or the stripped brain."""
    random = canvas.random
    if random.happens(0.1):
        return stripped_view(labels, canvas)
    if random.happens(0.4):
        return torch.ones_like(labels, dtype=torch.bool)
    x, y, z = random.near((0, 0, -3), (8, 10, 8))
    if random.happens(0.3):
        return box_view(
            canvas, (x, y, random.uniform(-30, 80)), (400, 400, random.uniform(40, 160))
        )
    if random.happens(0.5):
        return box_view(canvas, (x, y, z), (400, 400, random.uniform(25, 90)))
    if random.happens(0.2):
        x += random.pick((-25, 25))
    width, length, height = random.within((70, 60, 35), (170, 150, 100))
    return box_view(canvas, (x, y, z), (width, length, height))
