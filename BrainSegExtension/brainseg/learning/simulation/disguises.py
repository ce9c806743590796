"""Changes to a lesion's looks that keep a network from learning its few real tumours by heart.

A network that knows them by heart draws only the plainest part of a tumour that it has not seen.
"""

from dataclasses import replace

import torch

from brainseg.learning.simulation.glioma_scenes import Scene
from brainseg.networks.tensors import blur


def disguised(scene: Scene) -> Scene:
    """The same structures, with sectors that have faded, another depth of dark, and new texture."""
    brain, canvas, random = scene.brain, scene.canvas, scene.canvas.random
    if not brain.flair.any():
        return scene
    draw, images = random.uniform, brain.images.clone()
    lesion = (2 * blur(brain.flair, (2, 2, 2))).clamp_max(1) * (1 - scene.cavity)
    # Enhancement after an operation is simulated, and often faint already.
    for fading, chance in ((images[:1], 0.2 if scene.operated else 0.55), (images[2:], 0.35)):
        if random.happens(chance):
            sectors = (canvas.field(draw(14, 40)) + draw(0, 1)).clamp(0, 1)
            fading -= (fading - 1).clamp_min(0) * (draw(0.25, 0.62) * sectors * lesion)
    if random.happens(0.5):
        darkness = (0.95 - images[:2]).clamp_min(0)
        images[:2] -= darkness * (draw(-0.45, 0.35) * lesion * (1 - brain.ventricle))
    if random.happens(0.6):
        strength = torch.tensor([draw(-0.1, 0.1) for _ in images], device=images.device)
        # It reaches into healthy brain too, or the texture would give the lesion away.
        reach = torch.maximum(0.7 * lesion, canvas.field(50).clamp(0, 0.5))
        images *= 1 + strength[:, None, None, None] * (canvas.field(draw(5, 16)) * reach)
    return replace(scene, brain=replace(brain, images=images))
