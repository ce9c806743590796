"""A recipe says what a model is, what it sees in training, and what counts as wrong."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from brainseg import atlas
from brainseg.atlas import Region
from brainseg.networks.card import ModelCard
from brainseg.networks.inputs import canal_input, head_input
from brainseg.simulation.canvas import Canvas, move
from brainseg.simulation.chance import Chance
from brainseg.simulation.scanner import acquire, box_view
from brainseg.simulation.schwannoma import paint_posterior_fossa, random_tumour
from brainseg.simulation.tissues import Tissue
from brainseg.simulation.whole_head import simulate_head
from brainseg.training.pack import Pack


@dataclass(frozen=True)
class Recipe:
    card: ModelCard
    example: Callable[[Pack, Chance], tuple[Tensor, Tensor]]
    loss: Callable[[Tensor, Tensor], Tensor]
    steps: int
    batch_size: int
    learning_rate: float = 4e-3


_HEADS = (
    "SynthSeg label maps (Billot et al. 2023, Apache-2.0) and IXI T1 scans "
    "(brain-development.org/ixi-dataset, CC BY-SA 3.0, model-labelled by CBICA NiChart)"
)
_TERMS = "CC BY-SA 3.0, following IXI; keep the credits in learned_from."

_REGIONS_OF_TISSUE = {
    Tissue.UNLABELLED_ORBIT: [Region.OUTSIDE, Region.EYE],
    Tissue.UNLABELLED_NEAR: [Region.OUTSIDE, Region.VEIN, Region.CSF],
    Tissue.EYE: [Region.EYE],
    Tissue.VEIN: [Region.VEIN],
    Tissue.CSF: [Region.CSF],
    Tissue.VENTRICLE: [Region.VENTRICLE],
    Tissue.CHOROID: [Region.VENTRICLE],
    Tissue.CORTEX: [Region.CEREBRUM],
    Tissue.DEEP_GREY: [Region.CEREBRUM],
    Tissue.WHITE: [Region.CEREBRUM],
    Tissue.CEREBELLAR_CORTEX: [Region.CEREBELLUM],
    Tissue.CEREBELLAR_WHITE: [Region.CEREBELLUM],
    Tissue.BRAINSTEM: [Region.BRAINSTEM],
}
_ALLOWED = [
    [float(region in _REGIONS_OF_TISSUE.get(tissue, [Region.OUTSIDE])) for region in Region]
    for tissue in Tissue
]
_RARE = {Tissue.EYE: 3.0, Tissue.VEIN: 3.0, Tissue.VENTRICLE: 2.0, Tissue.BRAINSTEM: 2.0}


def _anatomy_example(pack: Pack, chance: Chance) -> tuple[Tensor, Tensor]:
    head = chance.pick(pack.label_maps if chance.happens(0.6) else pack.scans)
    image, labels, positions = simulate_head(head, (48, 64, 48), ANATOMY.card.spacing_mm, chance)
    gain = chance.log_uniform(0.8, 1.25)
    return head_input(image) * gain, torch.cat([labels[None], positions / atlas.POSITION_UNIT_MM])


def _anatomy_loss(output: Tensor, target: Tensor) -> Tensor:
    """Any region that a partly labelled voxel might be counts as right."""
    output, target = (t.movedim(1, -1).flatten(0, -2) for t in (output, target))
    tissues = target[:, 0].long()
    regions = output[:, : len(Region)].T.contiguous().softmax(0)
    right = (regions * output.new_tensor(_ALLOWED).T[:, tissues]).sum(0)
    weight = output.new_tensor([_RARE.get(tissue, 1.0) for tissue in Tissue])[tissues]
    error = functional.smooth_l1_loss(
        output[:, len(Region) :], target[:, 1:], reduction="none", beta=0.05
    )
    # Positions matter most near the brainstem, which is all that a small crop shows.
    near = (tissues >= Tissue.CSF) * (0.25 + torch.exp(-target[:, 1:].square().sum(1) / 2))
    return -(weight * (right + 1e-6).log()).mean() + 0.3 * (error.sum(1) @ near) / (
        near.sum() + 100
    )


ANATOMY = Recipe(
    ModelCard(
        name="anatomy",
        task="anatomy",
        network={"inputs": 1, "outputs": len(Region) + 3, "widths": [16, 32, 48, 64, 96]},
        inputs=["any MR"],
        outputs=[*(region.name.lower() for region in Region), "x", "y", "z"],
        spacing_mm=3.0,
        normalisation="air 0, soft tissue 1",
        learned_from=f"Heads with simulated contrast, lesions and fields of view, from {_HEADS}.",
        terms=_TERMS,
    ),
    _anatomy_example,
    _anatomy_loss,
    steps=6000,
    batch_size=3,
)


def _schwannoma_example(pack: Pack, chance: Chance) -> tuple[Tensor, Tensor]:
    """A patch near the left canal, with the errors that locating the head would leave."""
    tumours = []
    if chance.happens(0.8):
        volume = (
            chance.log_uniform(0.02, 20) if chance.happens(0.65) else chance.log_uniform(0.5, 12)
        )
        tumours.append(random_tumour(pack.shapes, chance, volume))
    if chance.happens(0.06):
        tumours.append(random_tumour(pack.shapes, chance, chance.log_uniform(3, 20), side=-1))
    centre = chance.near((21, -2, -3), (7, 7, 6))
    linear = chance.rotation(6) @ np.diag(chance.near((1, 1, 1), 0.05))
    spacing = SCHWANNOMA.card.spacing_mm
    canvas = Canvas.centred((56, 56, 48), (spacing,) * 3, atlas.affine(linear, centre), chance)
    head = chance.pick(pack.label_maps if chance.happens(0.55) else pack.scans)
    image, depth = paint_posterior_fossa(head, chance.pick(pack.label_maps), tumours, canvas)
    slice_mm = chance.uniform(0.8, 1.7) if chance.happens(0.8) else chance.uniform(1.7, 3.3)
    image = acquire(image, canvas, slice_mm) * chance.log_uniform(0.85, 1.18) - chance.uniform(
        0, 0.08
    )
    if chance.happens(0.08):  # scans that were windowed before they were saved
        image = image.clamp_max(chance.uniform(1.6, 2.5))
    target = canvas.filled(depth)
    if chance.happens(0.12):
        x, y, z = chance.near(centre, 7)
        width, length, height = chance.within((45, 45, 25), (100, 100, 60))
        view = box_view(canvas, (x, y, z), (width, length, height))
        image, target = image * view, target * view
    believed = move(atlas.affine(chance.rotation(3), chance.near((0, 0, 0), 1.7)), canvas.points)
    return canal_input(image, believed), target[None]


def _overlap_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Dice an example at a time, so that the smallest lesions weigh as much as the largest.

    The squared form is least where the output equals the share of the voxel inside the lesion,
    which keeps boundaries finer than the grid.
    """
    probability, axes = logits.sigmoid(), (2, 3, 4)
    difference = (probability - target).square().sum(axes)
    size = (probability.square() + target.square()).sum(axes)
    return (difference / (size + 20)).mean() + 3 * functional.binary_cross_entropy_with_logits(
        logits, target
    )


SCHWANNOMA = Recipe(
    ModelCard(
        name="schwannoma",
        task="vs",
        network={"inputs": 4, "outputs": 1, "widths": [16, 32, 64, 96]},
        inputs=["t1c"],
        outputs=["schwannoma"],
        spacing_mm=0.8,
        normalisation="air 0, hindbrain 1",
        learned_from=(
            "Simulated tumours only. Their shapes are clinicians' contours from "
            f"Vestibular-Schwannoma-SEG (Shapey et al. 2021, CC BY 4.0), placed in {_HEADS}."
        ),
        terms=_TERMS,
    ),
    _schwannoma_example,
    _overlap_loss,
    steps=9000,
    batch_size=4,
)

RECIPES = {recipe.card.name: recipe for recipe in (ANATOMY, SCHWANNOMA)}
