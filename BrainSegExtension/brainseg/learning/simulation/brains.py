"""Brains in four sequences, from real gliomas or healthy heads, with the skull around them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from brainseg.core.geometry import Matrix
from brainseg.learning.simulation.canvas import Canvas, covering
from brainseg.learning.simulation.heads import Head
from brainseg.learning.simulation.tissues import Tissue, t1_brightness, t2_brightness
from brainseg.networks.tensors import blur, sample

SEQUENCES = ("t1c", "t1", "t2", "flair")

# Gliomas are stored in 8 bits, with the median of the brain at this value.
STORED_GLIOMA_LEVEL = 40
# A whole head's depth is stored from this far outside the skull to this far inside it.
STORED_DEPTH_REACH_MM, STORED_DEPTH_STEPS_PER_MM = 16, 3


class Part(IntEnum):
    """The labels of a stored glioma. Each tumour structure is a part and those after it."""

    OUTSIDE = 0
    BRAIN = 1
    HINDBRAIN = 2
    VENTRICLE = 3
    OEDEMA = 4
    SOLID = 5  # core that neither enhances nor lies within enhancement
    NECROSIS = 6
    ENHANCING = 7


@dataclass(frozen=True)
class Glioma:
    """A stripped brain in four sequences, or a whole head in T1c and FLAIR."""

    scans: Tensor
    parts: Tensor
    atlas_to_index: Matrix
    core_centre: Matrix
    fluid: Matrix
    depth: Tensor | None = None
    """Of a whole head, whose only label is OEDEMA: the depth below the skull's inner surface."""
    slice_mm: float = 0


@dataclass(frozen=True)
class Brain:
    """`images` and `fluid` follow SEQUENCES, with brain near 1; the rest are shares."""

    images: Tensor
    fluid: Tensor
    depth_mm: Tensor
    """Below the inner surface of the skull; true only within about a centimetre of it."""
    ventricle: Tensor
    hindbrain: Tensor
    enhancing: Tensor
    walled: Tensor
    """Enhancement and what it encloses, which is all that counts as core after an operation."""
    core: Tensor
    flair: Tensor
    undrawn: Tensor
    """Tumour in which nobody drew the core or the enhancement."""
    sequences: tuple[bool, ...] = (True, True, True, True)
    slice_mm: float = 0
    """The thickness of the slices that it was scanned with, if they show."""
    stripped: bool = False

    def painted(self, share: Tensor, values: Tensor | list[float]) -> "Brain":
        colour = torch.as_tensor(values, device=share.device)
        colour = colour[:, None, None, None] if colour.ndim == 1 else colour
        return replace(self, images=self.images.lerp(colour, share))

    def relabelled(self, change: Callable[[Tensor], Tensor]) -> "Brain":
        """With the same change made to the share of every tumour structure."""
        return replace(
            self,
            enhancing=change(self.enhancing),
            walled=change(self.walled),
            core=change(self.core),
            flair=change(self.flair),
        )


def rounded_depth(mask: Tensor, canvas: Canvas, sigma_mm: float) -> Tensor:
    """Millimetres below the smoothed surface of a mask, levelling off at 1.25 sigmas."""
    return (blur(mask, list(sigma_mm / np.array(canvas.spacing))) - 0.5) * 2.5 * sigma_mm


def _skull_depth(inside: Tensor, canvas: Canvas) -> Tensor:
    near = rounded_depth(inside, canvas, 4)
    return torch.where(
        near < -3, torch.minimum(near, rounded_depth(inside, canvas, 12) * 1.2), near
    )


def glioma_brain(glioma: Glioma, canvas: Canvas, stripped_share: float = 0.25) -> Brain:
    if glioma.depth is not None:
        return _whole_head(glioma, glioma.depth, canvas)
    brain, inside = stripped_brain(glioma, canvas)
    if canvas.random.happens(stripped_share):
        return brain
    return _inside_a_skull(brain, inside, canvas)


def _fluid_of(glioma: Glioma) -> Tensor:
    usual = glioma.fluid.clip((0, 0, 1.8, 0), (0.62, 0.62, 9, 0.6))
    return torch.tensor(usual, dtype=torch.float32, device=glioma.parts.device)


def stripped_brain(glioma: Glioma, canvas: Canvas) -> tuple[Brain, Tensor]:
    """As it was stored, and the share of each voxel that its scans cover."""
    box, indices = covering(glioma.parts, glioma.atlas_to_index, canvas)
    parts = glioma.parts[box]
    masks = [parts == Part.VENTRICLE, parts == Part.HINDBRAIN] + [
        parts >= part
        for part in (Part.ENHANCING, Part.NECROSIS, Part.SOLID, Part.OEDEMA, Part.BRAIN)
    ]
    stored = torch.cat([glioma.scans[(slice(None), *box)], torch.stack(masks)])
    values = sample(stored.float(), indices)
    images, (ventricle, hindbrain, enhancing, walled, core, flair, inside) = values[:4], values[4:]
    return Brain(
        images / STORED_GLIOMA_LEVEL,
        _fluid_of(glioma),
        _skull_depth(inside, canvas),
        *(ventricle, hindbrain, enhancing, walled, core, flair, torch.zeros_like(flair)),
        stripped=True,
    ), inside


def _whole_head(glioma: Glioma, depth: Tensor, canvas: Canvas) -> Brain:
    box, indices = covering(glioma.parts, glioma.atlas_to_index, canvas)
    parts = glioma.parts[box]
    masks = [depth[box], parts == Part.VENTRICLE, parts == Part.HINDBRAIN, parts == Part.OEDEMA]
    stored = torch.cat([glioma.scans[(slice(None), *box)], torch.stack(masks)])
    t1c, t2_flair, below, ventricle, hindbrain, flair = sample(stored.float(), indices)
    none = torch.zeros_like(flair)
    return Brain(
        torch.stack([t1c, none, none, t2_flair]) / STORED_GLIOMA_LEVEL,
        _fluid_of(glioma),
        below / STORED_DEPTH_STEPS_PER_MM - STORED_DEPTH_REACH_MM,
        *(ventricle, hindbrain, none, none, none, flair, flair),
        sequences=(True, False, False, True),
        slice_mm=glioma.slice_mm,
    )


def _inside_a_skull(brain: Brain, inside: Tensor, canvas: Canvas) -> Brain:
    """Gives a stripped brain fluid, dura, bone with marrow, and a scalp."""
    draw = canvas.random.uniform
    gap = (draw(-0.5, 2) + 0.6 * canvas.field(25)).clamp_min(0)
    height, patchy = -brain.depth_mm - gap, canvas.field(20)
    dura = (1 - (height - 0.5).abs()).clamp_min(0) * (canvas.field(30) + draw(0, 1.5)).clamp(0, 2)
    marrow = (draw(0.8, 2) + 0.6 * patchy - (height - draw(2.5, 4)).abs()).clamp(0, 1)
    scalp = (draw(2, 3) - (height - draw(8.5, 10)).abs()).clamp(0, 1) * (1 + 0.2 * patchy)
    fat = marrow * draw(0.5, 2.2) + scalp * draw(0.8, 2.6)
    outside = (
        canvas.filled(-height) * brain.fluid[:, None, None, None]
        + dura * dura.new_tensor([draw(0.5, 1.6), 0.5, 0.3, draw(0.3, 1.1)])[:, None, None, None]
        + fat * dura.new_tensor([1, 1, draw(0.4, 1), draw(0.4, 1)])[:, None, None, None]
        + draw(0.05, 0.2)
    )
    images = brain.images + (1 - inside) * outside
    return replace(brain, images=images, depth_mm=brain.depth_mm + 0.7 * gap, stripped=False)


def healthy_brain(head: Head, vessel_donor: Head, canvas: Canvas) -> Brain:
    """A painted label map in all four sequences, or a real T1 in the first two."""
    random = canvas.random
    labels = head.labels(canvas)
    t1c = t1_brightness(random, enhanced=True)
    vessels = [Tissue.ARTERY, Tissue.VEIN, Tissue.CHOROID]
    if head.scan is None:
        t1 = t1c.clone()
        t1[vessels] = random.uniform(0.4, 0.8)
        tables = torch.stack([t1c, t1, t2_brightness(random, False), t2_brightness(random, True)])
        images = head.painted(canvas, tables) * (1 + 0.04 * canvas.field(6))
        fluid = tables[:, Tissue.VENTRICLE]
    else:
        scan = head.image(canvas, t1c)
        within = scan[labels >= Tissue.CORTEX]
        scan = scan / within.median() if len(within) > 1000 else scan
        bright = torch.zeros_like(t1c)
        bright[vessels] = t1c[vessels] * random.happens(0.7)
        enhanced = torch.maximum(
            scan, vessel_donor.painted(canvas, bright) * (labels <= Tissue.CSF)
        )
        images = torch.stack([enhanced, scan, 0 * scan, 0 * scan])
        fluid = scan.new_tensor([1, 1, 0, 0]) * random.uniform(0.2, 0.35)
    none = torch.zeros_like(images[0])
    return Brain(
        images,
        fluid,
        _skull_depth((labels >= Tissue.CSF).float(), canvas),
        ((labels == Tissue.VENTRICLE) | (labels == Tissue.CHOROID)).float(),
        (labels >= Tissue.CEREBELLAR_CORTEX).float(),
        *(none, none, none, none, none),
        sequences=(True, True, head.scan is None, head.scan is None),
    )


def aged(brain: Brain, canvas: Canvas) -> Brain:
    """Wider ventricles and sulci, and a brain that has shrunk from the skull. None is a cavity."""
    random, draw = canvas.random, canvas.random.uniform
    healthy, uneven = 1 - brain.core, canvas.field(draw(30, 60))
    fluid = brain.fluid[:, None, None, None] * (1 + 0.08 * random.noise(uneven.shape))
    if random.happens(0.7) and brain.ventricle.max() > 0.5:
        wider = (draw(0.5, 4.5) + draw(0, 2) * uneven).clamp(0, 7)
        grown = (blur(brain.ventricle, (2, 2, 2)) * 2.2).clamp_max(1)
        height = blur(canvas.height_above(brain.ventricle * (grown > 0.3), 9), (1, 1, 1))
        share = canvas.filled(wider - height) * healthy * (brain.depth_mm > 3)
        share = share * canvas.filled(canvas.points[0].abs() - 1) * (1 - brain.hindbrain)
        brain = brain.painted(share, fluid)
        brain = replace(
            brain,
            ventricle=torch.maximum(brain.ventricle, share),
            flair=brain.flair * (1 - share),
        )
    if random.happens(0.6):
        darker = (0.95 - blur(brain.images[0], (0.8, 0.8, 0.8))).clamp_min(0) * draw(1, 5)
        shrunk = canvas.filled((draw(0, 3) + uneven).clamp_max(4) - brain.depth_mm)
        soft = canvas.filled(brain.depth_mm) * (brain.images[0] < 1.25)
        share = torch.maximum((darker - 0.25).clamp(0, 1), shrunk) * soft * (1 - brain.flair)
        brain = brain.painted(share, fluid)
    return brain
