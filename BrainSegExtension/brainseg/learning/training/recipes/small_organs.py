"""The network for the small organs, which sees the left half of the skull base."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from brainseg.core import geometry
from brainseg.learning.simulation.canvas import Canvas, move
from brainseg.learning.simulation.pack import Pack
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.simulation.scanner import acquire, box_view
from brainseg.learning.simulation.schwannoma import random_tumour
from brainseg.learning.simulation.small_organs import paint_small_organs
from brainseg.learning.training.recipes.losses import judged
from brainseg.learning.training.recipes.recipe import HEADS_CREDIT, HEADS_TERMS, Recipe
from brainseg.networks.card import ModelCard
from brainseg.planning.small_organs_input import small_organs_input

_PATCH = (40, 48, 40)
# Where patches are centred, how widely, and how often.
_PLACES = {
    "eye": ((29, -80, 9), (6, 9, 6), 0.17),
    "nerve": ((15, -50, 13), (6, 9, 6), 0.2),
    "chiasm": ((7, -28, 16), (5, 8, 5), 0.1),
    "hippocampus": ((25, -4, 18), (6, 9, 5), 0.24),
    "ear": ((28, -5, -5), (6, 6, 5), 0.22),
    "anywhere": ((24, -38, 6), (14, 30, 14), 0.07),
}
_ORGANS = ["eye", "lens", "optic_nerve", "chiasm", "hippocampus", "cochlea"]
_LESION_SITES = [(42, -28, 8), (45, -5, 18), (30, -28, 14), (18, -55, 38), (20, -20, 42)]


def _example(pack: Pack, random: RandomSource) -> tuple[Tensor, Tensor]:
    place = random.weighted({name: share for name, (_, _, share) in _PLACES.items()})
    centre = random.near(*_PLACES[place][:2])
    real = random.happens({"hippocampus": 0.6, "ear": 0.35, "anywhere": 0.5}.get(place, 0))
    head = random.pick(pack.scans if real else pack.label_maps)
    t2, tumours, lesion_at = place == "ear" and random.happens(0.4), [], None
    if place == "ear" and random.happens(0.65):
        tumours = [random_tumour(pack.shapes, random, random.log_uniform(0.1, 14))]
    elif random.happens(0.35):
        lesion_at = random.near(random.pick(_LESION_SITES), 7)
    linear = random.rotation(5) @ np.diag(random.near((1, 1, 1), 0.05))
    spacing = (SMALL_ORGANS.card.spacing_mm,) * 3
    canvas = Canvas.centred(_PATCH, spacing, geometry.affine(linear, centre), random)
    # Locating the head errs more in a thin T2 slab, and most along its short axis.
    error = random.near((0, 0, 0), (2, 2, 4) if t2 else 2)
    believed = move(geometry.affine(random.rotation(3), error), canvas.points)
    image, shares = paint_small_organs(
        head, random.pick(pack.label_maps), tumours, canvas.warped(random.uniform(0, 1.3), 25), t2,
        lesion_at,
    )  # fmt: skip
    slice_mm = random.uniform(0.7, 1.8) if random.happens(0.72) else random.uniform(1.8, 4)
    if place in ("hippocampus", "chiasm") and random.happens(0.2):
        slice_mm = random.uniform(4, 7)
    image = acquire(image, canvas, slice_mm, 0.18, 0.1) * random.log_uniform(0.82, 1.2)
    target = torch.stack([shares[name] for name in SMALL_ORGANS.card.outputs])
    if place == "eye" and random.happens(0.14):  # some anonymisers lay a smooth mask over the face
        ahead = random.uniform(-94, -78) + 2 * canvas.field(25) - canvas.points[1]
        layers = random.uniform(0.5, 1.4) * (1 - (ahead / random.uniform(8, 20)).clamp(0, 1) ** 2)
        image, target = image.where(ahead < 0, layers), target * (ahead < 0)
    if random.happens(0.15):  # a short stack, or a face that was cut away
        x, y, z = random.near(centre, 9)
        extent = random.pick(
            [(400, 400, random.uniform(25, 60)), (400, random.uniform(30, 70), 400)]
        )
        view = box_view(canvas, (x, y, z), extent)
        image, target = image * view, target * view
    return small_organs_input(image - random.uniform(0, 0.06), believed, t2), target


def _loss(logits: Tensor, target: Tensor) -> Tensor:
    """Dice for each organ over the whole batch, since a patch holds only a few of them."""
    logits, target = (each.movedim(1, 0).flatten(1) for each in judged(logits, target))
    probability = logits.sigmoid()
    difference = (probability - target).square().sum(1)
    size = probability.square().sum(1) + target.square().sum(1)
    crossed = functional.binary_cross_entropy_with_logits(logits, target)
    return 2 * (difference / (size + 40)).mean() + 6 * crossed


SMALL_ORGANS: Recipe[Pack] = Recipe(
    ModelCard(
        name="small-organs",
        task="organs",
        network={"inputs": 5, "outputs": 8, "widths": [16, 32, 64, 96]},
        inputs=["t1c", "t2"],
        optional_inputs=["t1c", "t2"],
        outputs=[*_ORGANS, "petrous_bone", "pons"],
        spacing_mm=1.0,
        normalisation="air 0, median of the brain 1",
        learned_from=(
            f"Simulated orbits, visual pathways and inner ears, painted into {HEADS_CREDIT}. Sizes "
            "follow oncologists' contours (Nikolov et al. 2018, CC BY 4.0), and tumour shapes "
            "Vestibular-Schwannoma-SEG (Shapey et al. 2021, CC BY 4.0)."
        ),
        terms=HEADS_TERMS,
    ),
    _example,
    _loss,
    pack_kinds=("label-map", "scan", "shape"),
    steps=5000,
    batch_size=5,
    optimiser="muon",
)
