"""What an operation leaves over the brain: a bone flap, burr holes and thickened dura."""

import numpy as np
import torch

from brainseg.core import geometry
from brainseg.core.geometry import Matrix
from brainseg.learning.simulation.brains import Brain
from brainseg.learning.simulation.canvas import Canvas, move


def with_craniotomy(brain: Brain, site: Matrix, way_in: Matrix, canvas: Canvas) -> Brain:
    """The flap is a disc of skull around the line that leaves `site` along `way_in`."""
    random, draw = canvas.random, canvas.random.uniform
    axes = np.linalg.svd(way_in[:, None])[0].T
    axes[0] = way_in
    along, *across = move(geometry.affine(axes, -axes @ random.near(site, 4)), canvas.points)
    radius = draw(18, 42)
    within = radius - torch.hypot(across[0], across[1] * draw(0.8, 1.2))
    near_side, height = canvas.filled(along + 12), -brain.depth_mm
    flap = (within / 6 + 1).clamp(0, 1) * near_side

    if random.happens(0.7):
        layer = canvas.filled(draw(0.5, 1.6) - (height - draw(0.3, 1.5)).abs())
        dura = [draw(1.2, 2.3), 0.7, 0.9, draw(0.8, 1.7)]
        brain = brain.painted(flap * layer * (height < 1 if brain.stripped else 1), dura)
    if brain.stripped:
        return brain
    if random.happens(0.3):  # a collection between the dura and the flap, which is not cavity
        layer = canvas.filled(torch.minimum(height - 2, draw(3, 6) - height))
        brain = brain.painted(canvas.filled(within) * near_side * layer, brain.fluid * draw(1, 1.8))

    bone = canvas.filled(torch.minimum(height - 1, draw(7, 10) - height)) * near_side
    gaps = canvas.filled(draw(0.6, 1.8) - within.abs())
    holes = torch.zeros_like(gaps)
    for _ in range(1 + random.count(3)):
        angle = draw(0, 2 * np.pi)
        apart = torch.hypot(across[0] - radius * np.cos(angle), across[1] - radius * np.sin(angle))
        holes = torch.maximum(holes, canvas.filled(draw(3, 7) - apart))
    scar = [draw(0.3, 2), draw(0.3, 0.9), draw(0.6, 2), draw(0.5, 1.4)]
    brain = brain.painted(bone * torch.maximum(gaps, holes), scar)
    if random.happens(0.6):  # plates and screws leave voids
        over = canvas.filled(draw(1.5, 4) - (height - draw(6, 11)).abs()) * near_side
        brain = brain.painted(holes * over, [0.1] * 4)
    if random.happens(0.5):  # the flap's marrow has lost its fat
        brain = brain.painted(bone * canvas.filled(within) * draw(0.2, 0.7), [draw(0.2, 0.9)] * 4)
    return brain
