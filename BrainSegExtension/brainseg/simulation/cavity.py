"""Resection cavities carved into brains, after Pérez-García et al. 2021."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from brainseg.align.tensors import blur
from brainseg.atlas import Matrix
from brainseg.simulation.brains import Brain, rounded_depth
from brainseg.simulation.canvas import Canvas
from brainseg.simulation.chance import Chance
from brainseg.simulation.scanner import acquire

_CEREBRUM_CENTRE = np.array([0.0, -5.0, 38.0])
_CEREBRUM_RADII = np.array([66.0, 84.0, 58.0])


@dataclass(frozen=True)
class Resection:
    centre: Matrix
    of_the_tumour: bool
    blood: bool
    air: bool
    lobectomy: bool = False
    """Wide open to the skull, with CSF-like fluid and a ragged wall."""
    size: float = 1.0


def random_site(chance: Chance) -> Matrix:
    """Somewhere in the outer cerebrum, often the temporal lobe."""
    if chance.happens(0.25):
        return chance.near((chance.pick((-43, 43)), -24, 10), (6, 14, 7))
    direction = chance.rotation(120)[:, 0]
    direction[2] = max(direction[2], -0.3)
    site = _CEREBRUM_CENTRE + _CEREBRUM_RADII * direction * chance.uniform(0.55, 0.95)
    site[0] = np.copysign(max(abs(site[0]), 12), site[0])
    return np.asarray(site)


def random_pole(chance: Chance) -> Matrix:
    """Where a lobe can be taken off: mostly the temporal pole, else the frontal or any surface."""
    side = chance.pick((-1, 1))
    if chance.happens(0.5):
        return chance.near((40 * side, -36, 2), (5, 9, 5))
    if chance.happens(0.4):
        return chance.near((22 * side, -76, 48), (6, 5, 12))
    return _CEREBRUM_CENTRE + 1.2 * (random_site(chance) - _CEREBRUM_CENTRE)


def resect(brain: Brain, resection: Resection, canvas: Canvas) -> tuple[Brain, Tensor]:
    """The operated brain, and the share of each voxel that is cavity."""
    chance = canvas.chance
    depth = _cavity_depth(brain, resection, canvas)
    side = np.sign(resection.centre[0])
    room = torch.minimum(brain.depth_mm + chance.uniform(-1, 0.7), side * canvas.points[0] - 0.5)
    if resection.lobectomy:
        room = torch.minimum(brain.depth_mm + chance.uniform(0, 2.5), side * canvas.points[0] - 8)
    allowed = canvas.filled(room) * (1 - brain.spared)
    cavity = canvas.filled(depth) * allowed
    brain = _add_wall(brain, depth, allowed * canvas.filled(brain.depth_mm - 1.5), canvas)
    if chance.happens(
        0.25 if resection.lobectomy else 0.5
    ):  # thickened dura under the bone flap, which is not tumour
        flap = canvas.blob(resection.centre, chance.within((25, 25, 25), (55, 55, 55)))
        layer = (1.3 - (brain.depth_mm + chance.uniform(0.8, 2)).abs()).clamp(0, 1)
        brain = brain.painted(
            flap * layer, [chance.uniform(1.3, 2.4), 0.7, 0.9, chance.uniform(0.8, 1.7)]
        )
    soft_edged = canvas.filled(depth / chance.log_uniform(1, 2.5)) * allowed
    brain = brain.painted(soft_edged, _contents(brain, resection, depth, cavity, canvas))
    left = 1 - cavity
    return replace(
        brain, enhancing=brain.enhancing * left, core=brain.core * left, flair=brain.flair * left
    ), cavity


def _cavity_depth(brain: Brain, resection: Resection, canvas: Canvas) -> Tensor:
    chance = canvas.chance
    bent = canvas.warped(chance.uniform(0.5, 3.5), chance.uniform(14, 30))
    if resection.lobectomy:
        radii = chance.uniform(17, 32) * chance.near((1, 1.1, 0.85), 0.15)
        depth = bent.ellipsoid_depth(resection.centre, radii, chance.rotation(25))
        # The wall follows what is left of the gyri.
        sulci = (1 - blur(brain.images[0], (1, 1, 1))).clamp(-0.2, 0.6)
        return depth + chance.uniform(0, 2) * canvas.field(7) + chance.uniform(0, 8) * sulci
    radius = chance.uniform(6, 27) if not resection.of_the_tumour else chance.uniform(5, 20)
    depth = bent.ellipsoid_depth(
        resection.centre,
        resection.size * radius * chance.near((1, 1, 1), 0.22),
        chance.rotation(90),
    )
    if resection.of_the_tumour and chance.happens(0.88):
        taken = brain.core if chance.happens(0.8) else brain.flair
        margin = chance.uniform(-1.5, 3) + chance.uniform(0, 1.2) * canvas.field(25)
        # Beyond the blur's reach the depth levels off, so the margin must stay below that level.
        hollow = rounded_depth(taken, canvas, 4) + margin.clamp_max(3.8)
        depth = torch.maximum(hollow, depth.clamp_max(4) - chance.uniform(0, 5))
    if chance.happens(0.5):  # the surgeon's way in
        outward = resection.centre - _CEREBRUM_CENTRE
        end = chance.near(resection.centre + 60 * outward / np.linalg.norm(outward), 10)
        width = resection.size * chance.uniform(3, 11)
        depth = torch.maximum(depth, bent.tube_depth(resection.centre, end, width))
    return depth + chance.uniform(0, 0.7) * canvas.field(chance.uniform(4, 8))


def _add_wall(brain: Brain, depth: Tensor, tissue: Tensor, canvas: Canvas) -> Brain:
    """Gliosis, an enhancing rim that may be nodular, and haemosiderin."""
    chance, draw = canvas.chance, canvas.chance.uniform
    if chance.happens(0.7):
        reach = draw(0, 3) + draw(0.5, 3) * canvas.field(draw(12, 30))
        near = rounded_depth(canvas.filled(depth), canvas, 7) + 8.75
        gliosis = (
            ((near + reach - 5.5) / 2).clamp(0, 1)
            * near.clamp(0, 1)
            * tissue
            * (brain.images[0] > 0.7)
        )
        change = [draw(-0.25, -0.03)] * 2 + [draw(0.4, 1.0), draw(0.3, 0.8)]
        fresh = gliosis * (1 - brain.flair) * (1 + 0.15 * canvas.field(7))
        images = brain.images + fresh * fresh.new_tensor(change)[:, None, None, None]
        brain = replace(brain, images=images, flair=torch.maximum(brain.flair, gliosis))
    if chance.happens(0.55):
        width = (draw(0, 2.2) + draw(0.3, 1.6) * canvas.field(draw(8, 25))).clamp(0, 4.5)
        outer, inner = canvas.filled(depth + width), canvas.filled(depth)
        rim = (
            tissue
            * (outer - inner)
            / (1 - inner + 1e-3)
            * (depth > -1 - width)
            * (depth > depth.min() + 1.2)
        )
        colour = rim.new_tensor([draw(1.35, 2.4), draw(0.75, 1.05), draw(0.9, 1.7), draw(1.1, 1.8)])
        brain = brain.painted(rim, colour[:, None, None, None] * (1 + 0.1 * canvas.field(4)))
        enhancing, core, flair = (
            torch.maximum(s, rim) for s in (brain.enhancing, brain.core, brain.flair)
        )
        brain = replace(brain, enhancing=enhancing, core=core, flair=flair)
    if chance.happens(0.3):
        stain = (1 - (depth + 0.4).abs()).clamp_min(0) * tissue * draw(0.3, 0.8)
        brain = replace(
            brain,
            images=brain.images * (1 - stain * stain.new_tensor([0, 0, 1, 1])[:, None, None, None]),
        )
    return brain


def _contents(
    brain: Brain, resection: Resection, depth: Tensor, cavity: Tensor, canvas: Canvas
) -> Tensor:
    """Fluid from CSF-like to protein-rich, with clots, settled blood and air."""
    chance, draw = canvas.chance, canvas.chance.uniform
    protein = draw(0, 1) if chance.happens(0.15 if resection.lobectomy else 0.55) else 0
    rich = depth.new_tensor(
        [draw(0.5, 0.85)] * 2 + [float(brain.fluid[2]) * draw(0.9, 1.2), draw(1.0, 2.2)]
    )
    fluid = brain.fluid.lerp(rich, protein) * draw(0.8, 1.15)
    contents = fluid[:, None, None, None] * (1 + draw(0, 0.06) * canvas.field(draw(5, 20)))

    def mixed(share: Tensor, values: list[float]) -> Tensor:
        return contents.lerp(depth.new_tensor(values)[:, None, None, None], share.clamp(0, 1))

    if chance.happens(0.3):  # strands and debris
        strands = 1 - canvas.field(draw(8, 20)).abs() * draw(3, 8)
        contents = mixed(strands * draw(0.2, 0.6), [0.8, 0.75, 1.3, 1.2])
    if resection.lobectomy:  # vessels, membranes and tags of tissue
        tags = canvas.field(draw(3, 8)) - draw(0.8, 2) + (1 - depth / 5).clamp(0, 1)
        contents = mixed(
            tags * draw(0.2, 0.8), [draw(0.7, 1.2), 0.8, draw(0.6, 1.5), draw(0.8, 1.3)]
        )
    # The patient lies supine: blood settles at the back and air rises to the front.
    backward = canvas.points[1] + draw(-0.4, 0.4) * canvas.points[2]
    levels = backward[cavity > 0.5]
    if len(levels) > 10 and resection.blood:
        clots = 2 * (canvas.field(draw(6, 20)) + draw(-0.8, 0.6) - draw(0, 0.2) * depth)
        settled = canvas.filled(backward - levels.quantile(draw(0.45, 0.9)))
        t1, t2 = draw(0.7, 1.9), draw(0.35, 2.0)
        contents = mixed(
            clots if chance.happens(0.6) else settled,
            [t1 * draw(0.8, 1), t1, t2, t2 * draw(0.7, 1.1)],
        )
    if len(levels) > 10 and resection.air:
        risen = canvas.filled(levels.quantile(draw(0.03, 0.4)) - backward)
        contents = mixed(risen + 3 * (canvas.field(6) - draw(1.3, 3)).clamp_min(0), [0.05] * 4)
    # The scan around it has noise of its own, and smoothness must not give the cavity away.
    return contents + draw(0, 0.06) * chance.noise(contents.shape)


def acquire_sequences(brain: Brain, canvas: Canvas, slice_mm: float, present: list[bool]) -> Tensor:
    """Each present sequence, with its own contrast, shading and slices; zeros for the rest."""
    chance, images = canvas.chance, torch.zeros_like(brain.images)
    for index in np.flatnonzero(present):
        image = brain.images[index]
        image = torch.where(
            image > 1, 1 + (image - 1) * chance.log_uniform(0.7, 1.35), image
        ).clamp_min(0)
        thickness = slice_mm if chance.happens(0.75) or not index else chance.uniform(1, 6.5)
        images[index] = acquire(image, canvas, thickness, shading=0.1, most_noise=0.07)
    return images
