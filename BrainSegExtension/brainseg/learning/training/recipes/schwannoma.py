"""The schwannoma network, which sees one canal at a time."""

from functools import partial

import numpy as np
from torch import Tensor

from brainseg.core import geometry
from brainseg.learning.simulation.canvas import Canvas, move
from brainseg.learning.simulation.pack import Pack
from brainseg.learning.simulation.posterior_fossa import paint_posterior_fossa
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.simulation.scanner import acquire, box_view
from brainseg.learning.simulation.schwannoma import random_tumour
from brainseg.learning.training.recipes.recipe import (
    HEADS_CREDIT,
    HEADS_TERMS,
    Recipe,
    overlap_loss,
)
from brainseg.networks.card import ModelCard
from brainseg.tasks.schwannoma.inputs import canal_input

# The smallest are the hardest, and get the most examples.
_VOLUMES_CM3 = [(0.02, 0.12), (0.02, 0.12), (0.02, 20), (0.1, 2), (0.5, 20)]


def _schwannoma_example(pack: Pack, random: RandomSource) -> tuple[Tensor, Tensor]:
    image, target, believed = canal_patch(pack, (56, 56, 48), SCHWANNOMA.card.spacing_mm, random)
    return canal_input(image, believed), target[None]


def canal_patch(
    pack: Pack, size: tuple[int, int, int], spacing: float, random: RandomSource
) -> tuple[Tensor, Tensor, Tensor]:
    """An image near the left canal, its tumour, and where locating the head would place it."""
    tumours = []
    if random.happens(0.82):
        volume = random.log_uniform(*random.pick(_VOLUMES_CM3))
        tumours.append(random_tumour(pack.shapes, random, volume))
    if random.happens(0.06):
        tumours.append(random_tumour(pack.shapes, random, random.log_uniform(3, 20), side=-1))
    centre = random.near((22, -3, -4), (6, 6, 5))
    linear = random.rotation(6) @ np.diag(random.near((1, 1, 1), 0.05))
    canvas = Canvas.centred(size, (spacing,) * 3, geometry.affine(linear, centre), random)
    head = random.pick(pack.label_maps if random.happens(0.55) else pack.scans)
    fossa = paint_posterior_fossa(head, random.pick(pack.label_maps), tumours, canvas)
    image, depth = fossa.image, fossa.tumour_depth
    slice_mm = random.uniform(0.8, 1.7) if random.happens(0.8) else random.uniform(1.7, 3.3)
    image = acquire(image, canvas, slice_mm) * random.log_uniform(0.85, 1.18) - random.uniform(
        0, 0.08
    )
    if random.happens(0.08):  # scans that were windowed before they were saved
        image = image.clamp_max(random.uniform(1.6, 2.5))
    target = canvas.filled(depth)
    if random.happens(0.12):
        x, y, z = random.near(centre, 7)
        width, length, height = random.within((45, 45, 25), (100, 100, 60))
        view = box_view(canvas, (x, y, z), (width, length, height))
        image, target = image * view, target * view
    believed = move(geometry.affine(random.rotation(3), random.near((0, 0, 0), 1.7)), canvas.points)
    return image, target, believed


SCHWANNOMA: Recipe[Pack] = Recipe(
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
            f"Vestibular-Schwannoma-SEG (Shapey et al. 2021, CC BY 4.0), placed in {HEADS_CREDIT}."
        ),
        terms=HEADS_TERMS,
    ),
    _schwannoma_example,
    partial(overlap_loss, smallest_voxels=10),
    pack_kinds=("label-map", "scan", "shape"),
    steps=14000,
    batch_size=4,
    optimiser="muon",
)
