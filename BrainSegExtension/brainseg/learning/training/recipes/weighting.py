"""The network that tells a T1, a T2 and a FLAIR apart, and all three from anything else."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from brainseg.anatomy.weighting_input import WEIGHTINGS, weighting_input
from brainseg.core import geometry
from brainseg.learning.simulation import tissues
from brainseg.learning.simulation.brains import STORED_GLIOMA_LEVEL, Glioma
from brainseg.learning.simulation.canvas import Canvas, covering
from brainseg.learning.simulation.pack import Pack
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.simulation.scanner import acquire
from brainseg.learning.simulation.tissues import Tissue
from brainseg.learning.training.recipes.glioma import GLIOMA_PACK_KINDS, GLIOMA_TERMS
from brainseg.learning.training.recipes.recipe import HEADS_CREDIT, Recipe
from brainseg.networks.card import ModelCard
from brainseg.networks.tensors import blur, sample

# For each weighting, how often it comes from stripped gliomas, whole heads, IXI and label maps.
_SOURCES = {
    "t1": {"stripped": 0.4, "whole": 0.35, "scan": 0.15, "painted": 0.1},
    "t2": {"stripped": 0.7, "painted": 0.3},
    "flair": {"stripped": 0.45, "whole": 0.45, "painted": 0.1},
    "other": {"stripped": 0.55, "painted": 0.45},
}


def _example(pack: Pack, random: RandomSource) -> tuple[Tensor, Tensor]:
    kind = random.weighted({"t1": 0.35, "t2": 0.2, "flair": 0.3, "other": 0.15})
    linear = random.rotation(8) @ np.diag(
        random.near((1, 1, 1), 0.06) * (random.pick((-1, 1)), 1, 1)
    )
    pose = geometry.affine(linear, random.near((0, -5, 28), (14, 20, 17)))
    canvas = Canvas.centred((32, 32, 24), (WEIGHTING.card.spacing_mm,) * 3, pose, random)
    source = random.weighted(_SOURCES[kind])
    if source in ("stripped", "whole"):
        glioma = random.pick(pack.gliomas if source == "stripped" else pack.whole_heads)
        image, inside = _of_glioma(glioma, kind, canvas)
    else:
        head = random.pick(pack.scans if source == "scan" else pack.label_maps)
        image = head.image(canvas, _brightness(kind, random))
        inside = (head.labels(canvas) >= Tissue.CSF).float()
    if source != "whole" and random.happens(0.3):  # as a spin echo flattens contrast
        image = image.lerp(torch.ones_like(image), random.uniform(0, 0.45))
    thick = source != "whole" and random.happens(0.55)
    image = acquire(image, canvas, random.uniform(3, 7.5) * thick, 0.2, 0.08)
    within = blur(inside, (1, 1, 1)) > random.uniform(0.6, 0.95)
    target = torch.where(within, WEIGHTINGS.index(kind), -1)
    return weighting_input(image, within), target[None]


def _of_glioma(glioma: Glioma, kind: str, canvas: Canvas) -> tuple[Tensor, Tensor]:
    random = canvas.random
    box, indices = covering(glioma.parts, glioma.atlas_to_index, canvas)
    scans, inside = (
        glioma.scans[(slice(None), *box)],
        sample((glioma.parts[box] > 0).float(), indices),
    )

    def scan(number: int) -> Tensor:
        return sample(scans[number] / STORED_GLIOMA_LEVEL, indices)

    if kind != "other":
        return scan({"t1": random.count(len(scans) // 4), "t2": 2, "flair": -1}[kind]), inside
    if random.happens(0.7):  # a subtraction, on a grey or a black ground
        return (scan(0) - random.uniform(0.8, 1) * scan(1) + random.uniform(0, 0.5)).clamp_min(
            0
        ), inside
    return (0.3 * scan(1) + scan(0).clamp_min(1.1) ** 3 - 1.3).clamp_min(0), inside  # angiography


def _brightness(kind: str, random: RandomSource) -> Tensor:
    if kind == "t1":
        return tissues.t1_brightness(random, enhanced=random.happens(0.5))
    if kind == "t2" and random.happens(0.5):
        return tissues.thin_t2_brightness(random)
    table = tissues.t2_brightness(random, fluid_suppressed=kind == "flair")
    if kind == "other":
        # Fluid, grey and white on proton density, anisotropy, blood volume and susceptibility.
        fluid, grey, white = random.near(
            random.pick([(1.05, 1.1, 0.92), (0.3, 0.6, 1.9), (0.6, 1.5, 0.5), (1, 1, 1)]), 0.04
        )
        table[Tissue.CSF :] = float(grey)
        table[[Tissue.CSF, Tissue.VENTRICLE]] = float(fluid)
        table[[Tissue.WHITE, Tissue.CEREBELLAR_WHITE, Tissue.BRAINSTEM]] = float(white)
    return table


def _loss(logits: Tensor, target: Tensor) -> Tensor:
    """In use, the voxels' votes are averaged. Each must also be right by itself."""
    inside = target >= 0
    pooled = (logits * inside).sum((2, 3, 4)) / inside.sum((2, 3, 4)).clamp_min(1)
    kinds = target.flatten(1).amax(1)
    each = functional.cross_entropy(logits, target[:, 0], ignore_index=-1, label_smoothing=0.02)
    return each + functional.cross_entropy(pooled, kinds, ignore_index=-1, label_smoothing=0.02)


WEIGHTING: Recipe[Pack] = Recipe(
    ModelCard(
        name="weighting",
        task="anatomy",
        network={"inputs": 1, "outputs": len(WEIGHTINGS), "widths": [16, 24, 48, 48]},
        inputs=["any MR"],
        outputs=list(WEIGHTINGS),
        spacing_mm=3.0,
        normalisation="air 0, median of the brain 1; nothing outside the skull",
        learned_from=(
            "Real gliomas from BraTS 2018, 2020 and 2021 (Menze et al. 2015; Bakas et al. 2017, "
            "2018; Baid et al. 2021) and the LGG Segmentation Dataset (Buda, Saha and Mazurowski "
            f"2019; Pedano et al. 2016), and {HEADS_CREDIT}."
        ),
        terms=GLIOMA_TERMS,
    ),
    _example,
    _loss,
    pack_kinds=GLIOMA_PACK_KINDS,
    steps=1200,
    batch_size=16,
    learning_rate=3e-3,
    optimiser="muon",
)
