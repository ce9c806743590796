"""A patch of a glioma patient's head, operated or not, as a scanner would show it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from brainseg.core import geometry
from brainseg.core.geometry import Matrix
from brainseg.learning.simulation import sites
from brainseg.learning.simulation.brains import (
    Brain,
    Glioma,
    Part,
    aged,
    glioma_brain,
    healthy_brain,
)
from brainseg.learning.simulation.canvas import Canvas
from brainseg.learning.simulation.cavity import Extent, Resection, resect
from brainseg.learning.simulation.grafts import (
    grafted,
    healthy_side,
    random_graft,
    with_other_contrast,
)
from brainseg.learning.simulation.pack import Pack
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.simulation.scanner import Slices, acquire_planes
from brainseg.learning.simulation.treatment import with_treatment_effects
from brainseg.networks.tensors import blur

CanvasAt = Callable[[Matrix], Canvas]
"""Lays a canvas over a site in the standard frame."""


@dataclass(frozen=True)
class Scene:
    brain: Brain
    cavity: Tensor
    canvas: Canvas
    operated: bool


@dataclass(frozen=True)
class Scanned:
    """`images` follow SEQUENCES, and `targets` are cavity, enhancing, core and flair.

    NaN marks a sequence that is missing, and a target that is not known.
    """

    images: Tensor
    targets: Tensor
    inside: Tensor


def canvas_near(
    site: Matrix,
    size: tuple[int, int, int],
    spacing: float,
    scatter_mm: float,
    random: RandomSource,
) -> Canvas:
    stretch = random.near((1, 1, 1), 0.08) * (random.pick((-1, 1)), 1, 1)
    turn = random.rotation((11, 7, 11))
    pose = geometry.affine(turn @ np.diag(stretch), random.near(site, scatter_mm))
    return Canvas.centred(size, (spacing,) * 3, pose, random).warped(random.uniform(0, 2.4), 28)


def unoperated_scene(
    pack: Pack, canvas_at: CanvasAt, random: RandomSource, whole_head_share: float = 0.42
) -> Scene:
    kind = random.weighted({"whole head": whole_head_share, "stripped": 0.3, "graft": 0.28})
    if kind == "graft":
        brain, canvas, _ = _grafted_tumour(pack, canvas_at, random, stripped_share=0.6)
    else:
        whole = kind == "whole head"
        glioma = random.pick(pack.whole_heads) if whole else _enhancing(pack.gliomas, random)
        canvas = canvas_at(glioma.core_centre)
        brain = glioma_brain(glioma, canvas, stripped_share=0.6)
    return Scene(with_other_contrast(brain, canvas), torch.zeros_like(brain.core), canvas, False)


def operated_scene(pack: Pack, canvas_at: CanvasAt, random: RandomSource) -> Scene:
    """A cavity in or beside a real tumour, or in otherwise healthy brain."""
    kind = random.weighted({"graft": 0.42, "stripped": 0.16, "whole head": 0.14, "healthy": 0.28})
    extents = {Extent.INSIDE_WALL: 4.0, Extent.COLLAPSED: 2.5, Extent.ROUND: 1.5}
    extents |= {Extent.WHOLE_TUMOUR: 2}
    if kind == "graft":
        brain, canvas, site = _grafted_tumour(pack, canvas_at, random, stripped_share=0.15)
    elif kind == "healthy":
        extents = {Extent.LOBE: 3, Extent.ROUND: 3, Extent.COLLAPSED: 3, Extent.CEREBELLAR: 1}
        extents = {random.weighted(extents): 1}
        site = _site_of(next(iter(extents)), random)
        canvas = canvas_at(site)
        brain = _healthy(pack, canvas, stripped_share=0.15)
    else:
        whole = kind == "whole head"
        glioma = random.pick(pack.whole_heads) if whole else _enhancing(pack.gliomas, random)
        site, canvas = glioma.core_centre, canvas_at(glioma.core_centre)
        brain = glioma_brain(glioma, canvas)
    brain = with_other_contrast(brain, canvas)
    if random.happens(0.25):
        brain = aged(brain, canvas)
    if random.happens(0.4):
        brain = with_treatment_effects(brain, random.near(site, 11), canvas)
    extent, size = random.weighted(extents), random.uniform(0.7, 1)
    if extent is Extent.INSIDE_WALL and brain.walled.sum() * math.prod(canvas.spacing) < 3000:
        extent = Extent.ROUND
    if kind != "healthy" and random.happens(0.08):  # a recurrence, far from any cavity
        return Scene(brain, torch.zeros_like(brain.core), canvas, True)
    beside = kind != "healthy" and extent in (Extent.COLLAPSED, Extent.ROUND)
    shift = sites.outward_from(site) * random.uniform(0, 14) * beside
    resection = Resection(
        random.near(site + shift, 7 if beside else 2),
        extent,
        blood=random.happens(0.08 if extent is Extent.LOBE else 0.18),
        air=random.happens(0.12),
        size=size,
    )
    return Scene(*resect(brain, resection, canvas), canvas, True)


def decoy_scene(pack: Pack, canvas_at: CanvasAt, random: RandomSource) -> Scene:
    """Healthy anatomy, mostly of a head that was operated elsewhere."""
    site = sites.random_decoy_site(random) if random.happens(0.7) else sites.random_pole(random)
    canvas = canvas_at(site)
    if random.happens(0.45):
        brain = glioma_brain(random.pick(pack.whole_heads), canvas)
    else:
        brain = _healthy(pack, canvas, stripped_share=0.3)
    if random.happens(0.45):
        brain = aged(brain, canvas)
    return Scene(brain, torch.zeros_like(brain.core), canvas, random.happens(0.65))


def _site_of(extent: Extent, random: RandomSource) -> Matrix:
    if extent is Extent.CEREBELLAR:
        return sites.random_cerebellar_site(random)
    return sites.random_pole(random) if extent is Extent.LOBE else sites.random_site(random)


def _enhancing(gliomas: Sequence[Glioma], random: RandomSource) -> Glioma:
    """Favours those that enhance, as a glioblastoma does."""
    first = random.pick(gliomas)
    enhancing, core = ((first.parts >= part).sum() for part in (Part.ENHANCING, Part.SOLID))
    return first if enhancing > 0.1 * core or random.happens(0.4) else random.pick(gliomas)


def _healthy(pack: Pack, canvas: Canvas, stripped_share: float) -> Brain:
    random = canvas.random
    kind = random.weighted({"whole head": 0.5, "stripped": 0.24, "scan": 0.16, "painted": 0.1})
    if kind in ("scan", "painted"):
        head = random.pick(pack.scans if kind == "scan" else pack.label_maps)
        return healthy_brain(head, random.pick(pack.label_maps), canvas)
    hosts = pack.whole_heads if kind == "whole head" else pack.gliomas
    return healthy_side(random.pick(hosts), canvas, stripped_share)


def _grafted_tumour(
    pack: Pack, canvas_at: CanvasAt, random: RandomSource, stripped_share: float
) -> tuple[Brain, Canvas, Matrix]:
    graft = random_graft(_enhancing(pack.gliomas, random), random)
    canvas = canvas_at(graft.centre)
    hosts = pack.gliomas if random.happens(0.2 + stripped_share) else pack.whole_heads
    host = healthy_side(random.pick(hosts), canvas, stripped_share)
    brain = grafted(host, graft, canvas)
    return replace(brain, slice_mm=host.slice_mm), canvas, graft.centre


def scanned(
    scene: Scene, wanted: Sequence[bool], slice_mm: float, axial_share: float = 0.85
) -> Scanned:
    """The `wanted` sequences that the scene has, and what a reader would draw on their slices."""
    brain, canvas, random = scene.brain, scene.canvas, scene.canvas.random
    slices = Slices.random(canvas, slice_mm, 1 if brain.slice_mm else axial_share)
    images = torch.full_like(brain.images, torch.nan)
    for index in np.flatnonzero(np.logical_and(wanted, brain.sequences)):
        image = brain.images[index]
        brighter = 1 + (image - 1) * random.log_uniform(0.75, 1.3)
        image = torch.where(image > 1, brighter, image).clamp_min(0)
        own = slices
        if index and not brain.slice_mm and random.happens(0.25):
            own = Slices.random(canvas, random.uniform(1, 6.5))
        image = own.averaged(acquire_planes(image, canvas, shading=0.09, most_noise=0.06))
        images[index] = image ** random.log_uniform(0.75, 1.3) * random.log_uniform(0.93, 1.08)
        if index and random.happens(0.08):  # what registration leaves
            images[index] = images[index].roll(random.pick((-1, 1)), random.count(2))
    inside = _believed_inside(scene)
    if brain.stripped:
        images = images * canvas.filled(brain.depth_mm + 2.5)

    core = brain.walled if scene.operated else brain.core
    targets = slices.averaged(torch.stack([scene.cavity, brain.enhancing, core, brain.flair]))
    # On a thick slice, a reader marks enhancement that fills only part of it.
    targets[1] = (targets[1] * (1 + 0.1 * slice_mm)).clamp_max(1 - targets[0])
    targets[2:] = torch.maximum(targets[2:], targets[1])
    targets[1:] *= inside > 0
    undrawn, t1c = brain.undrawn > 0.2, brain.images[0]
    if scene.operated:  # a tumour's own cyst would be neither rightly cavity nor rightly not
        targets[0].masked_fill_(undrawn & (t1c < 0.6) & (targets[0] < 0.1), torch.nan)
    targets[1].masked_fill_(undrawn & (t1c > 1.05), torch.nan)
    targets[2].masked_fill_(undrawn & (t1c > 1.05) if scene.operated else undrawn, torch.nan)
    targets[3].masked_fill_(images[2:].isnan().all(0), torch.nan)
    return Scanned(images, targets, inside)


def _believed_inside(scene: Scene) -> Tensor:
    """The head finder's mask, which can take in some bone, or leave out the edge of a cavity."""
    canvas, draw = scene.canvas, scene.canvas.random.uniform
    unevenness = draw(1, 2) if canvas.random.happens(0.25) else 0.7
    slack = (draw(-1, 2.5) + unevenness * canvas.field(25)).clamp(-2.5, 5)
    if scene.cavity.any() and canvas.random.happens(0.3):
        slack = slack - draw(4, 14) * blur(scene.cavity, (4, 4, 4))
    return canvas.filled(scene.brain.depth_mm + slack.clamp_min(-4.3))


def usual_slice_mm(scene: Scene) -> float:
    """A lesion that was set into a thick-slice scan must be as blurred as the head around it."""
    brain, random = scene.brain, scene.canvas.random
    simulated = bool(scene.cavity.any() or brain.core.any())
    if brain.slice_mm:
        return brain.slice_mm * random.uniform(0.8, 1.2) if simulated else 0
    return random.uniform(3, 7.5) if random.happens(0.4 if scene.operated else 0.2) else 0
