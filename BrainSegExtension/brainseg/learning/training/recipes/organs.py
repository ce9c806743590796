"""The organs network: organs at risk, and the compartments that bound a CTV."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from brainseg.anatomy.atlas import Organ
from brainseg.core import geometry
from brainseg.learning.simulation.canvas import Canvas, move
from brainseg.learning.simulation.heads import STORED_PASSAGE
from brainseg.learning.simulation.pack import Pack
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.simulation.scanner import acquire, box_view
from brainseg.learning.simulation.sites import random_pole
from brainseg.learning.simulation.tissues import Tissue
from brainseg.learning.simulation.whole_head import paint_head, stripped_view
from brainseg.learning.training.recipes.recipe import HEADS_CREDIT, HEADS_TERMS, Recipe
from brainseg.networks.card import ModelCard
from brainseg.networks.tensors import blur, distance_to
from brainseg.planning.organs_input import organs_input

# Where patches are centred, and how widely: orbits, brainstem, temporal floor, midline, anywhere.
_PLACES = [
    ((20, -62, 10), (10, 10, 7)),
    ((0, 0, 5), (10, 12, 12)),
    ((36, -25, 0), (10, 18, 10)),
    ((0, -5, 60), (8, 30, 16)),
    ((0, 0, 30), (32, 40, 32)),
    ((0, 0, 30), (32, 40, 32)),
]
# Real scans are labelled only inside the skull, and too coarsely for the chiasm.
_MIGHT_ALSO_BE = {
    Tissue.UNLABELLED_ORBIT: [Organ.EYE, Organ.OPTIC_NERVE],
    Tissue.UNLABELLED_NEAR: [Organ.FLUID, Organ.OPTIC_NERVE, Organ.CHIASM],
}
_RARE = {Organ.EYE: 3.0, Organ.OPTIC_NERVE: 4.0, Organ.CHIASM: 4.0, Organ.BRAINSTEM: 2.0}


def _example(pack: Pack, random: RandomSource) -> tuple[Tensor, Tensor]:
    place = random.count(len(_PLACES) - 1)
    head = random.pick(pack.label_maps if random.happens(0.5) or not place else pack.scans)
    centre = random.near(*_PLACES[place]) * (random.pick((-1, 1)), 1, 1)
    linear = random.rotation(5) @ np.diag(random.near((1, 1, 1), 0.06))
    spacing = (ORGANS.card.spacing_mm,) * 3
    canvas = Canvas.centred((48, 48, 48), spacing, geometry.affine(linear, centre), random)
    believed = move(geometry.affine(random.rotation(2.5), random.near((0, 0, 0), 2)), canvas.points)
    canvas = canvas.warped(random.uniform(0, 2), 30)
    if random.happens(0.4):
        canvas = _with_midline_shift(canvas)
    mirrored = random.happens(0.5)
    canvas = canvas.mirrored() if mirrored else canvas

    image, tissues = paint_head(head, canvas, t1_share=0.9)
    if head.scan is None and random.happens(0.4):
        image = _as_spin_echo(image, tissues, canvas)
    if random.happens(0.25):
        image = _with_open_cavity(image, tissues, canvas)
    image = acquire(image, canvas, random.uniform(3, 7) if random.happens(0.5) else 0, 0.15)
    stored = head.labels(canvas, head.organs)
    view = torch.ones_like(stored, dtype=torch.bool)
    if random.happens(0.1):
        view = stripped_view(tissues, canvas)
    elif random.happens(0.2):  # some archives blank all but a wide margin around the brain
        reach = random.uniform(5, 14) + 3 * canvas.field(30)
        view = distance_to(tissues >= Tissue.CSF, 15) * ORGANS.card.spacing_mm < reach
    elif random.happens(0.1):
        view = box_view(canvas, tuple(random.near(centre, 15)), (400, 400, random.uniform(40, 90)))
    organs = stored % STORED_PASSAGE * view
    if mirrored:
        in_a_hemisphere = (organs == Organ.LEFT) | (organs == Organ.RIGHT)
        organs = torch.where(in_a_hemisphere, Organ.LEFT + Organ.RIGHT - organs, organs)
    target = torch.stack([organs, tissues * view, (stored >= STORED_PASSAGE) * view]).float()
    return organs_input(image * view * random.log_uniform(0.88, 1.14), believed), target


def _as_spin_echo(image: Tensor, tissues: Tensor, canvas: Canvas) -> Tensor:
    """Muscle is as bright as brain or brighter, in a mesh of fat, and brain has little contrast."""
    draw = canvas.random.uniform
    fat = (1 - canvas.field(draw(8, 25)).abs() * draw(1, 4) + 0.3 * canvas.field(4)).clamp(0, 1)
    soft = draw(0.9, 1.4) * (1 + 0.1 * canvas.field(4)) + draw(0.5, 2) * fat
    image = image.lerp(soft, blur((tissues == Tissue.SOFT).float(), (0.5,) * 3))
    flat = (tissues >= Tissue.CSF) * (image < 1.25) * draw(0.1, 0.55)
    return image.lerp(torch.ones_like(image), flat)


def _with_open_cavity(image: Tensor, tissues: Tensor, canvas: Canvas) -> Tensor:
    """A lobe is gone down to the skull base. Its place still belongs to its hemisphere."""
    random = canvas.random
    radii = random.uniform(15, 30) * random.near((1, 1.2, 0.9), 0.15)
    depth = canvas.ellipsoid_depth(random_pole(random), radii, random.rotation(25))
    hindbrain = blur((tissues >= Tissue.CEREBELLAR_CORTEX).float(), (2,) * 3) > 0.05
    share = canvas.filled(depth + 2 * canvas.field(10)) * (tissues >= Tissue.CSF) * ~hindbrain
    return image.lerp(random.uniform(0.15, 0.7) * (1 + 0.1 * canvas.field(6)), share)


def _with_midline_shift(canvas: Canvas) -> Canvas:
    """A mass pushes the cerebrum's middle sideways, by up to 12 mm."""
    random = canvas.random
    centre = canvas.points.new_tensor(random.near((0, -15, 45), (4, 25, 10)))[:, None, None, None]
    reach = (canvas.points - centre).square().sum(0) / random.uniform(22, 35) ** 2
    points = canvas.points.clone()
    points[0] += random.uniform(-12, 12) * torch.exp(-reach / 2)
    return replace(canvas, points=points)


def _loss(output: Tensor, target: Tensor) -> Tensor:
    """Any organ that a partly labelled voxel might be counts as right."""
    organs, tissues, passage = target.movedim(1, 0).flatten(1)
    output = output.movedim(1, 0).flatten(1).contiguous()
    probability = output[: len(Organ)].softmax(0)
    right = probability.gather(0, organs.long()[None])[0]
    for tissue, others in _MIGHT_ALSO_BE.items():
        right = right + (tissues == tissue) * probability[others].sum(0)
    weight = output.new_tensor([_RARE.get(organ, 1.0) for organ in Organ])[organs.long()]
    crossing = functional.binary_cross_entropy_with_logits(
        output[-1], passage, pos_weight=output.new_tensor(3.0)
    )
    return 2 * crossing - (weight * (right + 1e-6).log()).mean()


ORGANS: Recipe[Pack] = Recipe(
    ModelCard(
        name="organs",
        task="organs",
        network={"inputs": 4, "outputs": len(Organ) + 1, "widths": [16, 32, 48, 64]},
        inputs=["t1c"],
        outputs=[*(organ.name.lower() for organ in Organ), "passage"],
        spacing_mm=1.5,
        normalisation="air 0, median of the brain 1",
        learned_from=(
            f"Heads with simulated contrast, lesions and midline shift, from {HEADS_CREDIT}."
        ),
        terms=HEADS_TERMS,
    ),
    _example,
    _loss,
    pack_kinds=("label-map", "scan"),
    steps=1600,
    batch_size=4,
    learning_rate=1.5e-3,
    optimiser="muon",
)
