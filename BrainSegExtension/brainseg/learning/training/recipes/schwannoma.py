"""The schwannoma networks, for T1c and for thin T2, which see one canal at a time."""

from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from brainseg.core import geometry
from brainseg.learning.simulation.artefacts import with_ghosts, with_motion
from brainseg.learning.simulation.canvas import Canvas, move
from brainseg.learning.simulation.pack import Pack
from brainseg.learning.simulation.posterior_fossa import paint_posterior_fossa
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.simulation.real_ears import paint_real_ear
from brainseg.learning.simulation.scanner import acquire, box_view
from brainseg.learning.simulation.schwannoma import Tumour, random_tumour
from brainseg.learning.training.recipes.losses import overlap_loss
from brainseg.learning.training.recipes.recipe import HEADS_CREDIT, HEADS_TERMS, Recipe
from brainseg.networks.card import ModelCard
from brainseg.tasks.schwannoma.inputs import canal_input

# The smallest are the hardest, and get the most examples.
_VOLUMES_CM3 = [(0.02, 0.12), (0.02, 0.12), (0.02, 20), (0.1, 2), (0.5, 20)]
_VOLUMES_ON_T2_CM3 = [(0.04, 0.12), (0.04, 0.12), (0.04, 0.4), (0.2, 3), (0.5, 20)]


def _example(pack: Pack, random: RandomSource, t2: bool) -> tuple[Tensor, Tensor]:
    spacing = SCHWANNOMA.card.spacing_mm
    image, target, believed = canal_patch(pack, (56, 56, 48), spacing, random, t2)
    return canal_input(image, believed, t2), target[None]


def canal_patch(
    pack: Pack, size: tuple[int, int, int], spacing: float, random: RandomSource, t2: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """An image near the left canal, its tumour, and where locating the head would place it."""
    tumours = []
    if random.happens(0.82):
        volume = random.log_uniform(*random.pick(_VOLUMES_ON_T2_CM3 if t2 else _VOLUMES_CM3))
        tumours.append(random_tumour(pack.shapes, random, volume))
    centre = random.near((22, -3, -4), (6, 6, 5))
    linear = random.rotation(6) @ np.diag(random.near((1, 1, 1), 0.05))
    canvas = Canvas.centred(size, (spacing,) * 3, geometry.affine(linear, centre), random)
    if t2 and pack.ears and random.happens(0.25):
        ear = random.weighted({n: 1 if each.has_tumour else 2 for n, each in enumerate(pack.ears)})
        image, target = paint_real_ear(pack.ears[ear], next(iter(tumours), None), canvas)
        image = acquire(image, canvas, spacing, most_noise=0.1)
    else:
        if random.happens(0.06):
            tumours.append(random_tumour(pack.shapes, random, random.log_uniform(3, 20), side=-1))
        image, target = _painted(pack, tumours, canvas, t2)
    image = image * random.log_uniform(0.85, 1.18) - random.uniform(0, 0.08)
    if random.happens(0.08):  # scans that were windowed before they were saved
        image = image.clamp_max(random.uniform(1.6, 2.5) * (1 + t2))
    if random.happens(0.35 if t2 else 0.12):
        x, y, z = random.near(centre, 7)
        width, length, height = random.within((45, 45, 25), (100, 100, 60))
        view = box_view(canvas, (x, y, z), (width, length, height))
        image, target = image * view, target * view
    # Locating the head errs more in a thin T2 slab.
    error = random.near((0, 0, 0), (2.8, 2.8, 3.8) if t2 else 1.7)
    return image, target, move(geometry.affine(random.rotation(3 + 2 * t2), error), canvas.points)


def _painted(pack: Pack, tumours: list[Tumour], canvas: Canvas, t2: bool) -> tuple[Tensor, Tensor]:
    random = canvas.random
    head = random.pick(pack.label_maps if random.happens(0.55) else pack.scans)
    fossa = paint_posterior_fossa(head, random.pick(pack.label_maps), tumours, canvas, t2)
    image, share_spoiled = fossa.image, 0.06 if t2 else 0.2
    if random.happens(share_spoiled):
        image = with_motion(image, canvas, random.uniform(1, 6))
    if random.happens(share_spoiled):
        away = np.eye(3)[random.count(2)] * random.pick((-1, 1)) * random.uniform(25, 90)
        beyond = replace(canvas, points=move(geometry.affine(np.eye(3), away), canvas.points))
        scalp = random.pick(pack.scans).image(beyond, fossa.brightness)
        image = with_ghosts(image, scalp.square().clamp_max(5), canvas)
    slice_mm = random.uniform(0.8, 1.7) if random.happens(0.8) else random.uniform(1.7, 3.3)
    image = acquire(image, canvas, slice_mm, most_noise=0.25 if t2 else 0.14)
    return image, canvas.filled(fossa.tumour_depth)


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
    partial(_example, t2=False),
    partial(overlap_loss, smallest_voxels=10),
    pack_kinds=("label-map", "scan", "shape"),
    steps=14000,
    batch_size=4,
    optimiser="muon",
)

SCHWANNOMA_T2: Recipe[Pack] = replace(
    SCHWANNOMA,
    card=replace(
        SCHWANNOMA.card,
        name="schwannoma-t2",
        inputs=["t2"],
        learned_from=(
            "One real T2 of Vestibular-Schwannoma-SEG (Shapey et al. 2021, CC BY 4.0), and "
            "simulated tumours with the shapes of that collection's contours, placed in that "
            f"scan and in {HEADS_CREDIT}."
        ),
    ),
    example=partial(_example, t2=True),
    pack_kinds=(*SCHWANNOMA.pack_kinds, "ear"),
    steps=5000,
)
