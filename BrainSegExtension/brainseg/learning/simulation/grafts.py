"""Many gliomas from a few: a real tumour is turned, resized and set into another brain."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from brainseg.core import geometry
from brainseg.core.geometry import Matrix
from brainseg.learning.simulation.brains import Brain, Glioma, Part, glioma_brain, stripped_brain
from brainseg.learning.simulation.canvas import Canvas, move
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.simulation.sites import random_site
from brainseg.networks.tensors import blur


@dataclass(frozen=True)
class Graft:
    donor: Glioma
    centre: Matrix
    size: float


def random_graft(donor: Glioma, random: RandomSource) -> Graft:
    """Deep enough for most of its core to fit, since a cut ring would look like a cavity."""
    size = random.log_uniform(0.5, 1.2)
    voxel_mm3 = 1 / abs(np.linalg.det(donor.atlas_to_index))
    core_mm3 = float((donor.parts >= Part.SOLID).sum()) * voxel_mm3
    radius_mm = size * np.cbrt(core_mm3 * 3 / (4 * np.pi))
    site = random_site(random)
    deep = np.array([np.copysign(30, site[0]), -5, 38])
    return Graft(donor, site + (deep - site) * min(1, radius_mm / 40), size)


def healthy_side(host: Glioma, canvas: Canvas, stripped_share: float = 0.25) -> Brain:
    """The hemisphere away from the tumour, and its mirror image."""
    points = canvas.points.clone()
    points[0] = -np.sign(host.core_centre[0]) * points[0].abs()
    return glioma_brain(host, replace(canvas, points=points), stripped_share)


def grafted(host: Brain, graft: Graft, canvas: Canvas) -> Brain:
    random = canvas.random
    linear = random.rotation(90) @ np.diag(random.near((1, 1, 1), 0.1)) / graft.size
    to_donor = geometry.affine(linear, graft.donor.core_centre - linear @ graft.centre)
    tumour, inside = stripped_brain(
        graft.donor, replace(canvas, points=move(to_donor, canvas.points))
    )
    core = (3 * blur(tumour.core, (1, 1, 1))).clamp_max(1)
    own_side = canvas.filled(np.sign(graft.centre[0]) * canvas.points[0])
    cerebrum = (1 - host.ventricle - host.hindbrain).clamp_min(0)
    room = canvas.filled(host.depth_mm - 1.5) * torch.maximum(core, cerebrum * own_side)
    # Some of the donor's normal tissue comes along, so that no seam marks the tumour's edge.
    around = (random.uniform(3, 7) * blur(tumour.flair, (2, 2, 2))).clamp_max(1)
    share = room * torch.maximum(tumour.flair, around * (inside > 0.99))
    return replace(
        host.painted(share, tumour.images),
        ventricle=host.ventricle * (1 - core),
        hindbrain=host.hindbrain * (1 - core),
        undrawn=host.undrawn * (1 - share),
        walled=host.walled.lerp(tumour.walled, share),
        enhancing=host.enhancing.lerp(tumour.enhancing, share),
        core=host.core.lerp(tumour.core, share),
        flair=host.flair.lerp(tumour.flair, share),
    )


def with_other_contrast(brain: Brain, canvas: Canvas) -> Brain:
    """Enhancement and oedema that stand out more or less than they did, and unevenly."""
    random, (t1c, t1, *t2_like) = canvas.random, brain.images
    lesion = (2 * blur(brain.flair, (2, 2, 2))).clamp_max(1)
    uneven = 1 + 0.15 * canvas.field(random.uniform(15, 40))
    unenhanced = t1 if brain.sequences[1] else 0.9
    gain = uneven * random.log_uniform(0.45, 1.5) - 1
    t1c = t1c + lesion * (t1c - unenhanced).clamp_min(0) * gain
    # On a spin echo, oedema is hardly darker than the brain.
    if random.happens(0.4):
        t1c = t1c + (brain.flair - brain.core) * (0.95 - t1c).clamp_min(0) * random.uniform(0, 0.7)
    t2_like = [
        image + lesion * (image - 1).clamp_min(0) * (uneven * random.log_uniform(0.6, 1.3) - 1)
        for image in t2_like
    ]
    shade = 1 + lesion * random.uniform(-0.1, 0.1)
    return replace(brain, images=torch.stack([t1c * shade, t1 * shade, *t2_like]))
