"""The anatomy network: coarse regions, and where each voxel lies in the standard frame."""

import torch
from torch import Tensor
from torch.nn import functional

from brainseg.anatomy import atlas
from brainseg.anatomy.atlas import Region
from brainseg.anatomy.head_input import head_input
from brainseg.learning.simulation.pack import Pack
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.simulation.tissues import Tissue
from brainseg.learning.simulation.whole_head import simulate_head
from brainseg.learning.training.recipes.recipe import HEADS_CREDIT, HEADS_TERMS, Recipe
from brainseg.networks.card import ModelCard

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


def _anatomy_example(pack: Pack, random: RandomSource) -> tuple[Tensor, Tensor]:
    head = random.pick(pack.label_maps if random.happens(0.6) else pack.scans)
    image, labels, positions = simulate_head(head, (48, 64, 48), ANATOMY.card.spacing_mm, random)
    gain = random.log_uniform(0.8, 1.25)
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


ANATOMY: Recipe[Pack] = Recipe(
    ModelCard(
        name="anatomy",
        task="anatomy",
        network={"inputs": 1, "outputs": len(Region) + 3, "widths": [16, 32, 48, 64, 96]},
        inputs=["any MR"],
        outputs=[*(region.name.lower() for region in Region), "x", "y", "z"],
        spacing_mm=3.0,
        normalisation="air 0, soft tissue 1",
        learned_from=(
            f"Heads with simulated contrast, lesions and fields of view, from {HEADS_CREDIT}."
        ),
        terms=HEADS_TERMS,
    ),
    _anatomy_example,
    _anatomy_loss,
    pack_kinds=("label-map", "scan"),
    steps=6000,
    batch_size=3,
)
