"""One network for the cavity and the tumour tissues, so that it learns to tell them apart."""

import numpy as np
import torch
from torch import Tensor

from brainseg import atlas
from brainseg.atlas import Matrix
from brainseg.networks.card import ModelCard
from brainseg.networks.inputs import brain_input
from brainseg.simulation.brains import SEQUENCES, Brain, Glioma, Part, glioma_brain, healthy_brain
from brainseg.simulation.canvas import Canvas, move
from brainseg.simulation.cavity import (
    Resection,
    acquire_sequences,
    random_pole,
    random_site,
    resect,
)
from brainseg.simulation.chance import Chance
from brainseg.simulation.grafts import grafted, healthy_side, random_graft, with_other_contrast
from brainseg.simulation.scanner import box_view
from brainseg.training.pack import Pack
from brainseg.training.recipes.recipe import HEADS_CREDIT, Recipe, overlap_loss, pooled_overlap_loss


def _scene(pack: Pack, chance: Chance) -> tuple[Brain, Tensor, Canvas, list[bool]]:
    """A patch of brain, its cavity, and the sequences that it is seen in."""
    present = [True, *_other_sequences(chance)]
    if chance.happens(0.7):
        glioma = _pick_glioma(pack, chance)
        graft = random_graft(glioma, chance) if chance.happens(0.55) else None
        site = graft.centre if graft else glioma.core_centre
        canvas = _canvas_near(site, chance)
        if graft:
            brain = grafted(healthy_side(chance.pick(pack.gliomas), canvas), graft, canvas)
        else:
            brain = glioma_brain(glioma, canvas)
        brain = with_other_contrast(brain, canvas)
        of_the_tumour, lobectomy, size = True, False, graft.size if graft else 1.0
    else:
        of_the_tumour, lobectomy = False, chance.happens(0.5)
        site = random_pole(chance) if lobectomy else random_site(chance)
        canvas, size = _canvas_near(site, chance), chance.uniform(0.6, 1)
        if chance.happens(0.7):
            brain = chance.pick((glioma_brain, healthy_side))(chance.pick(pack.gliomas), canvas)
        else:
            head = chance.pick(pack.label_maps if chance.happens(0.5) else pack.scans)
            brain = healthy_brain(head, chance.pick(pack.label_maps), canvas)
            present[2:] = [given and head.scan is None for given in present[2:]]
    if not chance.happens(0.3 if of_the_tumour else 0.78):
        return brain, torch.zeros_like(brain.core), canvas, present
    blood, air = chance.happens(0.12 if lobectomy else 0.3), chance.happens(0.15)
    resection = Resection(chance.near(site, 3), of_the_tumour, blood, air, lobectomy, size)
    return *resect(brain, resection, canvas), canvas, present


def _pick_glioma(pack: Pack, chance: Chance) -> Glioma:
    """Favours those that enhance, as a glioblastoma does."""
    first = chance.pick(pack.gliomas)
    enhancing, core = ((first.parts >= part).sum() for part in (Part.ENHANCING, Part.NECROSIS))
    return first if enhancing > 0.1 * core or chance.happens(0.4) else chance.pick(pack.gliomas)


def _canvas_near(site: Matrix, chance: Chance) -> Canvas:
    centre = chance.near(site, 13) if chance.happens(0.88) else chance.near((0, 0, 20), 22)
    stretch = chance.near((1, 1, 1), 0.09) * (chance.pick((-1, 1)), 1, 1)
    pose = atlas.affine(chance.rotation(12) @ np.diag(stretch), centre)
    canvas = Canvas.centred((64, 64, 48), (GLIOMA.card.spacing_mm,) * 3, pose, chance)
    return canvas.warped(chance.uniform(0, 2.6), 28)


def _example(pack: Pack, chance: Chance) -> tuple[Tensor, Tensor]:
    brain, cavity, canvas, present = _scene(pack, chance)
    images = acquire_sequences(
        brain, canvas, chance.uniform(3, 7) if chance.happens(0.38) else 0, present
    )
    for index in range(len(images)):
        images[index] **= chance.log_uniform(0.8, 1.25)
        images[index] *= chance.log_uniform(0.92, 1.09)
        if index and chance.happens(0.1):  # what registration leaves
            images[index] = images[index].roll(chance.pick((-1, 1)), chance.count(2))
    inside = canvas.filled(
        brain.depth_mm + (chance.uniform(-1.5, 3.7) + 0.7 * canvas.field(25)).clamp_max(4)
    )
    if chance.happens(0.12):  # a short stack: of one sequence, or of the whole exam
        centre = canvas.points.mean((1, 2, 3)).tolist()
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
    if chance.happens(0.35):
        return [True, True, True]
    if chance.happens(0.25):
        return [False, False, False]
    return [chance.happens(0.2), chance.happens(0.25), chance.happens(0.88)]


def _loss(logits: Tensor, target: Tensor) -> Tensor:
    """Pooled alone, it would overlook small cavities and cores beside large ones."""
    return (pooled_overlap_loss(logits, target) + overlap_loss(logits, target, 400)) / 2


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
    _loss,
    pack_kinds=("label-map", "scan", "glioma"),
    steps=7500,
    batch_size=6,
    optimiser="muon",
)
