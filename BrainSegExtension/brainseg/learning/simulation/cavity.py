"""Resection cavities carved into brains, after Pérez-García et al. 2021."""

from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
import torch
from torch import Tensor

from brainseg.core.geometry import Matrix
from brainseg.learning.simulation.brains import Brain, rounded_depth
from brainseg.learning.simulation.canvas import Canvas
from brainseg.learning.simulation.cavity_wall import with_wall
from brainseg.learning.simulation.craniotomy import with_craniotomy
from brainseg.learning.simulation.sites import outward_from
from brainseg.networks.tensors import blur


class Extent(Enum):
    """What the surgeon took, and what has become of the hole."""

    WHOLE_TUMOUR = auto()
    INSIDE_WALL = auto()  # the tumour's own enhancing wall stays
    ROUND = auto()
    COLLAPSED = auto()
    LOBE = auto()  # wide open to the skull, with clear fluid and a ragged wall
    CEREBELLAR = auto()


@dataclass(frozen=True)
class Resection:
    centre: Matrix
    extent: Extent
    blood: bool = False
    air: bool = False
    size: float = 1.0


def resect(brain: Brain, resection: Resection, canvas: Canvas) -> tuple[Brain, Tensor]:
    """The operated brain, and the share of each voxel that is cavity."""
    random, extent = canvas.random, resection.extent
    way_in = random.near(outward_from(resection.centre), 0.2)
    way_in /= np.linalg.norm(way_in)
    depth = _cavity_depth(brain, resection, way_in, canvas)
    room = _room(brain, resection, canvas)
    cavity = canvas.filled(depth) * room
    # Scraps that the ventricles or the skull have cut off would not have been reached.
    cavity = cavity * (blur(cavity, (1.2, 1.2, 1.2)) > 0.22)
    if random.happens(0.85):
        brain = with_craniotomy(brain, resection.centre, way_in, canvas)
    rim_chance = {Extent.LOBE: 0.3, Extent.INSIDE_WALL: 0.45}.get(extent, 0.75)
    brain = with_wall(brain, cavity, random.happens(rim_chance), canvas)
    edge = random.uniform(0.3, 0.9) / min(canvas.spacing)
    contents = _contents(brain, resection, depth, cavity, canvas)
    brain = brain.painted(blur(cavity, (edge, edge, edge)), contents)
    brain = replace(brain, undrawn=brain.undrawn * (1 - cavity))
    return brain.relabelled(lambda share: share * (1 - cavity)), cavity


def _room(brain: Brain, resection: Resection, canvas: Canvas) -> Tensor:
    """A cavity stays inside the skull, and on its side of the falx and the tentorium."""
    draw = canvas.random.uniform
    inside = brain.depth_mm + (draw(0, 2) if resection.extent is Extent.LOBE else draw(-2, 0.7))
    if resection.extent is Extent.CEREBELLAR:
        behind_brainstem = canvas.filled(canvas.points[1] - 17)
        cerebellum = (3 * blur(brain.hindbrain, (1, 1, 1))).clamp_max(1)
        return canvas.filled(inside) * cerebellum * behind_brainstem * (1 - brain.ventricle)
    off_midline = np.sign(resection.centre[0]) * canvas.points[0]
    at_falx = 8 if resection.extent is Extent.LOBE and resection.centre[2] < 20 else draw(0.5, 2.5)
    cerebrum = (1 - brain.ventricle - brain.hindbrain).clamp_min(0)
    return canvas.filled(torch.minimum(inside, off_midline - at_falx)) * cerebrum


def _cavity_depth(brain: Brain, resection: Resection, way_in: Matrix, canvas: Canvas) -> Tensor:
    random, draw, extent = canvas.random, canvas.random.uniform, resection.extent
    bent = canvas.warped(draw(1, 4), draw(11, 28))
    if extent is Extent.LOBE:
        radii = draw(17, 32) * random.near((1, 1.1, 0.85), 0.15)
        depth = bent.ellipsoid_depth(resection.centre, radii, random.rotation(25))
        # The wall follows what is left of the gyri.
        sulci = (1 - blur(brain.images[0], (1, 1, 1))).clamp(-0.2, 0.6)
        return depth + draw(0, 2) * canvas.field(7) + draw(0, 8) * sulci
    if extent is Extent.COLLAPSED:
        radii = random.within((9, 7, 3), (24, 16, 8))
    else:
        radii = random.log_uniform(7, 25) * random.near((1, 1, 1), 0.2) * resection.size
    depth = bent.ellipsoid_depth(resection.centre, radii, random.rotation(90))
    if extent is Extent.WHOLE_TUMOUR:
        taken = brain.core if brain.core.max() > 0.5 and random.happens(0.85) else brain.flair
        margin = draw(-1.5, 3) + draw(0, 1.2) * canvas.field(25)
        # Beyond the blur's reach the depth levels off, so the margin must stay below that level.
        hollow = rounded_depth(taken, canvas, 4) + margin.clamp_max(3.8)
        depth = torch.maximum(hollow, depth.clamp_max(4) - draw(2, 8))
    elif extent is Extent.INSIDE_WALL:
        below = canvas.height_above(1 - brain.walled, 8)
        wall = (draw(1, 4.5) + draw(0, 1.2) * canvas.field(20)).clamp(0.8, 6.5)
        taken = torch.maximum(canvas.filled(below - wall), brain.walled - brain.enhancing)
        depth = rounded_depth(taken, canvas, draw(1.5, 3)) + 0.3
    if random.happens(0.55):  # the surgeon's way in
        end = resection.centre + 70 * way_in
        width = resection.size * (draw(2.5, 6) if extent is Extent.COLLAPSED else draw(3, 10))
        depth = torch.maximum(depth, bent.tube_depth(resection.centre, end, width))
    return depth + draw(0, 0.6) * canvas.field(draw(4, 9))


def _contents(
    brain: Brain, resection: Resection, depth: Tensor, cavity: Tensor, canvas: Canvas
) -> Tensor:
    """Fluid from CSF-like to protein-rich, with clots, settled blood and air."""
    random, draw = canvas.random, canvas.random.uniform
    lobe = resection.extent is Extent.LOBE
    protein = draw(0, 1) if random.happens(0.2 if lobe else 0.6) else 0
    rich = depth.new_tensor(
        [draw(0.55, 0.85)] * 2 + [float(brain.fluid[2]) * draw(0.9, 1.2), draw(1.0, 2.2)]
    )
    fluid = brain.fluid.lerp(rich, protein) * draw(0.8, 1.15)
    contents = fluid[:, None, None, None] * (1 + draw(0, 0.08) * canvas.field(draw(5, 20)))

    def mixed(share: Tensor, values: list[float]) -> Tensor:
        return contents.lerp(depth.new_tensor(values)[:, None, None, None], share.clamp(0, 1))

    if random.happens(0.35):  # protein settles unevenly, and so brightens one end
        contents = mixed(
            draw(0.15, 0.5) * (canvas.field(draw(20, 40)) + 0.3), [0.85, 0.8, 2.0, 1.5]
        )
    if random.happens(0.3):  # strands and debris
        strands = 1 - canvas.field(draw(8, 20)).abs() * draw(3, 8)
        contents = mixed(strands * draw(0.2, 0.6), [0.8, 0.75, 1.3, 1.2])
    if lobe or random.happens(0.25):  # vessels, membranes and tags of tissue
        tags = canvas.field(draw(3, 8)) - draw(0.8, 2) + (1 - depth / 5).clamp(0, 1)
        contents = mixed(
            tags * draw(0.1, 0.7), [draw(0.7, 1.1), 0.8, draw(0.6, 1.5), draw(0.8, 1.3)]
        )
    # The patient lies supine: blood settles at the back and air rises to the front.
    backward = canvas.points[1] + draw(-0.4, 0.4) * canvas.points[2]
    levels = backward[cavity > 0.5]
    if len(levels) > 10 and resection.blood:
        clots = 2 * (canvas.field(draw(6, 20)) + draw(-0.8, 0.6) - draw(0, 0.2) * depth)
        settled = canvas.filled(backward - levels.quantile(draw(0.45, 0.9)))
        t1, t2 = draw(0.7, 1.7), draw(0.35, 2.0)
        contents = mixed(
            clots if random.happens(0.5) else settled,
            [t1 * draw(0.8, 1), t1, t2, t2 * draw(0.7, 1.1)],
        )
    if len(levels) > 10 and resection.air:
        risen = canvas.filled(levels.quantile(draw(0.03, 0.4)) - backward)
        contents = mixed(risen + 3 * (canvas.field(6) - draw(1.3, 3)).clamp_min(0), [0.05] * 4)
    # The scan around it has noise of its own, and smoothness must not give the cavity away.
    return contents + draw(0, 0.05) * random.noise(contents.shape[1:])
