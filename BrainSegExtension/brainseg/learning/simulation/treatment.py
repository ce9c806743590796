"""What radiotherapy and a recurrence leave near a cavity: oedema, with faint enhancement in it."""

from dataclasses import replace

import numpy as np
import torch

from brainseg.core.geometry import Matrix
from brainseg.learning.simulation.brains import Brain
from brainseg.learning.simulation.canvas import Canvas


def with_treatment_effects(brain: Brain, site: Matrix, canvas: Canvas) -> Brain:
    random, draw = canvas.random, canvas.random.uniform
    bent = canvas.warped(draw(1.5, 4), draw(10, 22))
    radii = random.log_uniform(9, 26) * random.near((1, 1, 1), 0.25)
    depth = bent.ellipsoid_depth(site, radii, random.rotation(90))
    own_side = canvas.filled(np.sign(site[0]) * canvas.points[0])
    tissue = (
        canvas.filled(brain.depth_mm - 2.5) * own_side * (1 - brain.ventricle) * (1 - brain.core)
    )
    tissue = tissue * ((brain.images[0] - 0.6) * 8).clamp(0, 1) * (brain.images[0] < 1.35)

    oedema = (depth / draw(2, 5) + 0.5).clamp(0, 1) * tissue
    change = [draw(-0.22, -0.03)] * 2 + [draw(0.4, 1.0), draw(0.35, 0.8)]
    fresh = oedema * (1 - brain.flair) * (1 + 0.12 * canvas.field(9))
    images = brain.images + fresh * fresh.new_tensor(change)[:, None, None, None]

    patches = canvas.field(draw(7, 18)) + draw(0.1, 0.6) * canvas.field(draw(2.5, 5))
    uptake = (draw(1, 3) * (patches - draw(0, 1.1))).clamp(0, 1) * tissue * canvas.filled(depth - 2)
    images[0] += uptake * random.log_uniform(0.25, 0.8) * (1 + 0.2 * canvas.field(3))
    seen = (1.4 * uptake).clamp_max(1)
    brain = replace(brain, images=images, flair=torch.maximum(brain.flair, oedema))
    brain = replace(brain, undrawn=brain.undrawn * (1 - seen))
    return brain.relabelled(lambda share: torch.maximum(share, seen))
