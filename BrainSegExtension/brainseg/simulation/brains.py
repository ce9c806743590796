"""Brains in four sequences, from real gliomas or healthy heads, with the skull around them."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from brainseg.align.tensors import blur, sample
from brainseg.atlas import Matrix
from brainseg.simulation.canvas import Canvas, covering
from brainseg.simulation.heads import Head
from brainseg.simulation.tissues import Tissue, t1_brightness, t2_brightness

SEQUENCES = ("t1c", "t1", "t2", "flair")

# Gliomas are stored in 8 bits, with the median of the brain at this value.
STORED_GLIOMA_LEVEL = 40


class Part(IntEnum):
    """The labels of a stored glioma. Each tumour structure is a part and those after it."""

    OUTSIDE = 0
    BRAIN = 1
    SPARED = 2  # ventricles and hindbrain, which no cavity enters
    OEDEMA = 3
    NECROSIS = 4
    ENHANCING = 5


@dataclass(frozen=True)
class Glioma:
    scans: Tensor
    parts: Tensor
    atlas_to_index: Matrix
    core_centre: Matrix
    fluid: Matrix


@dataclass(frozen=True)
class Brain:
    """`images` and `fluid` follow SEQUENCES, with brain near 1; the rest are shares."""

    images: Tensor
    fluid: Tensor
    depth_mm: Tensor
    """Below the inner surface of the skull; true only within a few millimetres of it."""
    spared: Tensor
    enhancing: Tensor
    core: Tensor
    flair: Tensor

    def painted(self, share: Tensor, values: Tensor | list[float]) -> "Brain":
        colour = torch.as_tensor(values, device=share.device)
        colour = colour[:, None, None, None] if colour.ndim == 1 else colour
        return replace(self, images=self.images.lerp(colour, share))


def rounded_depth(mask: Tensor, canvas: Canvas, sigma_mm: float) -> Tensor:
    """Millimetres below the smoothed surface of a mask, levelling off at 1.25 sigmas."""
    return (blur(mask, list(sigma_mm / np.array(canvas.spacing))) - 0.5) * 2.5 * sigma_mm


def glioma_brain(glioma: Glioma, canvas: Canvas) -> Brain:
    brain, inside = stripped_brain(glioma, canvas)
    return _inside_a_skull(brain, inside, canvas) if canvas.chance.happens(0.75) else brain


def stripped_brain(glioma: Glioma, canvas: Canvas) -> tuple[Brain, Tensor]:
    """As it was stored, and the share of each voxel that its scans cover."""
    box, indices = covering(glioma.parts, glioma.atlas_to_index, canvas)
    parts = glioma.parts[box]
    masks = [
        parts >= Part.BRAIN,
        parts == Part.SPARED,
        parts >= Part.ENHANCING,
        parts >= Part.NECROSIS,
        parts >= Part.OEDEMA,
    ]
    images = sample(glioma.scans[(slice(None), *box)].float(), indices) / STORED_GLIOMA_LEVEL
    inside, *shares = sample(torch.stack(masks).float(), indices)
    fluid = images.new_tensor(glioma.fluid.clip((0, 0, 1.8, 0), (0.62, 0.62, 9, 0.6)))
    return Brain(images, fluid, rounded_depth(inside, canvas, 4), *shares), inside


def _inside_a_skull(brain: Brain, inside: Tensor, canvas: Canvas) -> Brain:
    """The gliomas came stripped. Give back what a generous mask lets in: fluid, dura and marrow."""
    draw = canvas.chance.uniform
    gap = (draw(-0.5, 2) + 0.6 * canvas.field(25)).clamp_min(0)
    height = -brain.depth_mm - gap
    dura = (1 - (height - 0.5).abs()).clamp_min(0) * (canvas.field(30) + draw(0, 1.5)).clamp(0, 2)
    marrow = (height - draw(0.3, 2.8) + 0.6 * canvas.field(20)).clamp(0, 1) * draw(0.5, 2.8)
    outside = (
        canvas.filled(-height) * brain.fluid[:, None, None, None]
        + dura * dura.new_tensor([draw(0.5, 1.6), 0.5, 0.3, draw(0.3, 1.1)])[:, None, None, None]
        + marrow * dura.new_tensor([1, 1, draw(0.4, 1), draw(0.4, 1)])[:, None, None, None]
        + draw(0.05, 0.2)
    )
    return replace(
        brain, images=brain.images + (1 - inside) * outside, depth_mm=brain.depth_mm + 0.7 * gap
    )


def healthy_brain(head: Head, vessel_donor: Head, canvas: Canvas) -> Brain:
    """A painted label map in all four sequences, or a real T1 in the first two."""
    chance = canvas.chance
    labels = head.labels(canvas)
    t1c = t1_brightness(chance, enhanced=True)
    vessels = [Tissue.ARTERY, Tissue.VEIN, Tissue.CHOROID]
    if head.scan is None:
        t1 = t1c.clone()
        t1[vessels] = chance.uniform(0.4, 0.8)
        tables = torch.stack([t1c, t1, t2_brightness(chance, False), t2_brightness(chance, True)])
        images = head.painted(canvas, tables) * (1 + 0.04 * canvas.field(6))
        fluid = tables[:, Tissue.VENTRICLE]
    else:
        scan = head.image(canvas, t1c)
        within = scan[labels >= Tissue.CORTEX]
        scan = scan / within.median() if len(within) > 1000 else scan
        bright = torch.zeros_like(t1c)
        bright[vessels] = t1c[vessels] * chance.happens(0.7)
        enhanced = torch.maximum(
            scan, vessel_donor.painted(canvas, bright) * (labels <= Tissue.CSF)
        )
        images = torch.stack([enhanced, scan, 0 * scan, 0 * scan])
        fluid = scan.new_tensor([1, 1, 0, 0]) * chance.uniform(0.2, 0.35)
    spared = (
        (labels == Tissue.VENTRICLE)
        | (labels == Tissue.CHOROID)
        | (labels >= Tissue.CEREBELLAR_CORTEX)
    )
    none = torch.zeros_like(images[0])
    return Brain(
        images,
        fluid,
        rounded_depth((labels >= Tissue.CSF).float(), canvas, 4),
        spared.float(),
        none,
        none,
        none,
    )
