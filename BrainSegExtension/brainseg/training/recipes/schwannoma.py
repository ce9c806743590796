"""The schwannoma network, which sees one canal at a time."""

from functools import partial

import numpy as np
from torch import Tensor

from brainseg import atlas
from brainseg.networks.card import ModelCard
from brainseg.networks.inputs import canal_input
from brainseg.simulation.canvas import Canvas, move
from brainseg.simulation.chance import Chance
from brainseg.simulation.scanner import acquire, box_view
from brainseg.simulation.schwannoma import paint_posterior_fossa, random_tumour
from brainseg.training.pack import Pack
from brainseg.training.recipes.recipe import HEADS_CREDIT, HEADS_TERMS, Recipe, overlap_loss

# The smallest are the hardest, and get the most examples.
_VOLUMES_CM3 = [(0.02, 0.12), (0.02, 0.12), (0.02, 20), (0.1, 2), (0.5, 20)]


def _schwannoma_example(pack: Pack, chance: Chance) -> tuple[Tensor, Tensor]:
    """A patch near the left canal, with the errors that locating the head would leave."""
    tumours = []
    if chance.happens(0.82):
        volume = chance.log_uniform(*chance.pick(_VOLUMES_CM3))
        tumours.append(random_tumour(pack.shapes, chance, volume))
    if chance.happens(0.06):
        tumours.append(random_tumour(pack.shapes, chance, chance.log_uniform(3, 20), side=-1))
    centre = chance.near((22, -3, -4), (6, 6, 5))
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
