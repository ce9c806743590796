"""What lines a resection cavity: gliosis, an enhancing rim and haemosiderin."""

from dataclasses import replace

import torch
from torch import Tensor

from brainseg.learning.simulation.brains import Brain
from brainseg.learning.simulation.canvas import Canvas

_REACH_MM = 12.0


def with_wall(brain: Brain, cavity: Tensor, enhances: bool, canvas: Canvas) -> Brain:
    random = canvas.random
    height = canvas.height_above(cavity, _REACH_MM)
    tissue = (1 - brain.ventricle) * (height < _REACH_MM)
    if random.happens(0.75):
        brain = _with_gliosis(brain, height, tissue * canvas.filled(brain.depth_mm - 2), canvas)
    if enhances:
        brain = _with_rim(brain, height, tissue * canvas.filled(brain.depth_mm + 0.5), canvas)
    if random.happens(0.3):
        stain = (1 - (height - 0.4).abs()).clamp_min(0) * tissue * random.uniform(0.3, 0.8)
        on_t2 = stain.new_tensor([0, 0, 1, 1])[:, None, None, None]
        brain = replace(brain, images=brain.images * (1 - stain * on_t2))
    return brain


def _with_gliosis(brain: Brain, height: Tensor, tissue: Tensor, canvas: Canvas) -> Brain:
    draw = canvas.random.uniform
    reach = (draw(1, 7) + draw(0.5, 3) * canvas.field(draw(12, 30))).clamp_max(_REACH_MM - 2)
    gliosis = ((reach - height) / 3 + 0.5).clamp(0, 1) * tissue * (brain.images[0] > 0.7)
    change = [draw(-0.22, -0.02)] * 2 + [draw(0.4, 1.0), draw(0.3, 0.8)]
    fresh = gliosis * (1 - brain.flair) * (1 + 0.15 * canvas.field(7))
    images = brain.images + fresh * fresh.new_tensor(change)[:, None, None, None]
    return replace(brain, images=images, flair=torch.maximum(brain.flair, gliosis))


def _with_rim(brain: Brain, height: Tensor, tissue: Tensor, canvas: Canvas) -> Brain:
    """From a thin line to the thick, feathery and often faint enhancement after treatment."""
    random, draw = canvas.random, canvas.random.uniform
    thick = random.happens(0.45)
    mean, deviation = (draw(2, 5), draw(1, 3)) if thick else (draw(1, 3), draw(0.3, 1.4))
    mottle = canvas.field(draw(2.5, 6))
    width = mean + deviation * canvas.field(draw(10, 28)) + 0.15 * mean * mottle
    width = width.clamp_max(_REACH_MM - 2)
    fading_mm = draw(1.5, 4) if thick else min(canvas.spacing)
    rim = ((width - height) / fading_mm + 0.5).clamp(0, 1) * width.clamp(0, 1) * tissue
    on_t1c = random.log_uniform(1.18, 1.9 if thick else 2.4)
    colour = rim.new_tensor([on_t1c, draw(0.75, 1.05), draw(0.9, 1.7), draw(1.1, 1.8)])
    uneven = 1 + draw(0.02, 0.1) * mottle + draw(0, 0.08) * canvas.field(15)
    brain = brain.painted(rim * (1 - brain.enhancing), colour[:, None, None, None] * uneven)
    seen = (1.3 * rim).clamp_max(1)
    brain = replace(brain, undrawn=brain.undrawn * (1 - seen))
    return brain.relabelled(lambda share: torch.maximum(share, seen))
