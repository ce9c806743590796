"""One network for the cavity and the tumour tissues, so that it learns to tell them apart."""

import numpy as np
import torch
from torch import Tensor

from brainseg import atlas
from brainseg.networks.card import ModelCard
from brainseg.networks.inputs import brain_input
from brainseg.simulation.brains import SEQUENCES, glioma_brain, healthy_brain
from brainseg.simulation.canvas import Canvas, move
from brainseg.simulation.cavity import (
    Resection,
    acquire_sequences,
    random_pole,
    random_site,
    resect,
)
from brainseg.simulation.chance import Chance
from brainseg.simulation.scanner import box_view
from brainseg.training.pack import Pack
from brainseg.training.recipes.recipe import HEADS_CREDIT, Recipe, pooled_overlap_loss


def _example(pack: Pack, chance: Chance) -> tuple[Tensor, Tensor]:
    glioma = chance.pick(pack.gliomas) if chance.happens(0.82) else None
    at_tumour, lobectomy = chance.happens(0.65), False
    if glioma and at_tumour:
        site = glioma.core_centre
    else:
        lobectomy = chance.happens(0.5)
        site = random_pole(chance) if lobectomy else random_site(chance)
    centre = chance.near(site, 13) if chance.happens(0.85) else chance.near((0, 0, 20), 22)
    linear = chance.rotation(9) @ np.diag(
        chance.near((1, 1, 1), 0.07) * (chance.pick((-1, 1)), 1, 1)
    )
    spacing = (GLIOMA.card.spacing_mm,) * 3
    canvas = Canvas.centred((64, 64, 48), spacing, atlas.affine(linear, centre), chance)
    canvas = canvas.warped(chance.uniform(0, 2.2), 28)

    present = [True, *_other_sequences(chance)]
    if glioma:
        brain = glioma_brain(glioma, canvas)
    else:
        head = chance.pick(pack.label_maps if chance.happens(0.5) else pack.scans)
        brain = healthy_brain(head, chance.pick(pack.label_maps), canvas)
        present[2:] = [given and head.scan is None for given in present[2:]]
    of_the_tumour = bool(glioma and at_tumour)
    cavity = torch.zeros_like(brain.core)
    if chance.happens(0.42 if of_the_tumour else 0.7):
        blood, air = chance.happens(0.12 if lobectomy else 0.3), chance.happens(0.15)
        resection = Resection(chance.near(site, 3), of_the_tumour, blood, air, lobectomy)
        brain, cavity = resect(brain, resection, canvas)

    images = acquire_sequences(
        brain, canvas, chance.uniform(3, 7) if chance.happens(0.45) else 0, present
    )
    for index in range(len(images)):
        images[index] *= chance.log_uniform(0.93, 1.08)
        if index and chance.happens(0.1):  # what registration leaves
            images[index] = images[index].roll(chance.pick((-1, 1)), chance.count(2))
    inside = canvas.filled(
        brain.depth_mm + (chance.uniform(-1.5, 3.7) + 0.7 * canvas.field(25)).clamp_max(4)
    )
    if chance.happens(0.12):  # a short stack: of one sequence, or of the whole exam
        view = box_view(
            canvas,
            (centre[0], centre[1], chance.uniform(20, 60)),
            (400, 400, chance.uniform(80, 130)),
        )
        if chance.happens(0.5):
            images[1 + chance.count(2), ~view] = torch.nan
        else:
            inside = inside * view
    believed = move(atlas.affine(chance.rotation(3), chance.near((0, 0, 0), 2)), canvas.points)
    targets = torch.stack([cavity, brain.enhancing, brain.core, brain.flair])
    images[[not given for given in present]] = torch.nan
    targets = targets * (inside > 0)
    targets[3, images[2:].isnan().all(0)] = torch.nan
    return brain_input(images, inside, believed), targets


def _other_sequences(chance: Chance) -> list[bool]:
    """Whether there is a T1, a T2 and a FLAIR."""
    if chance.happens(0.4):
        return [True, True, True]
    if chance.happens(0.3):
        return [False, False, False]
    return [chance.happens(0.3), chance.happens(0.35), chance.happens(0.8)]


GLIOMA: Recipe[Pack] = Recipe(
    ModelCard(
        name="glioma",
        task="cavity",
        network={"inputs": len(SEQUENCES) + 4, "outputs": 4, "widths": [16, 32, 64, 96, 96]},
        inputs=list(SEQUENCES),
        optional_inputs=list(SEQUENCES[1:]),
        outputs=["cavity", "enhancing", "core", "flair"],
        spacing_mm=1.5,
        normalisation="air 0, median of the brain 1, nothing outside the skull",
        learned_from=(
            "Real unoperated gliomas from BraTS 2018, 2020 and 2021 (Menze et al. 2015; Bakas et "
            "al. 2017, 2018; Baid et al. 2021), and simulated cavities only, carved into those and "
            f"into {HEADS_CREDIT}."
        ),
        terms=(
            "Research use with citation, following BraTS 2018 and 2020; share alike, following IXI."
        ),
    ),
    _example,
    pooled_overlap_loss,
    pack_kinds=("label-map", "scan", "glioma"),
    steps=9500,
    batch_size=3,
    optimiser="muon",
)
