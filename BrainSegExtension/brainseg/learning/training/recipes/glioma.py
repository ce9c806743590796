"""One network for the cavity and the tumour tissues, so that it learns to tell them apart."""

import torch
from torch import Tensor

from brainseg.core import geometry
from brainseg.core.geometry import Matrix
from brainseg.learning.simulation import glioma_scenes as scenes
from brainseg.learning.simulation.brains import SEQUENCES
from brainseg.learning.simulation.canvas import Canvas, move
from brainseg.learning.simulation.disguises import disguised
from brainseg.learning.simulation.pack import Pack
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.simulation.scanner import box_view
from brainseg.learning.training.recipes.losses import mixed_overlap_loss
from brainseg.learning.training.recipes.recipe import HEADS_CREDIT, Example, Recipe
from brainseg.networks.card import ModelCard
from brainseg.tasks.glioma_inputs import glioma_input

# Small patches show more lesions a second, and large ones teach what lies around them.
# None may be 32 deep: on a CPU, bfloat16 gives wrong gradients where a level has only two slices.
_PATCHES = [(48, 48, 48)] * 4 + [(64, 64, 48)] * 3
GLIOMA_PACK_KINDS = ("label-map", "scan", "glioma", "whole-head")
GLIOMA_CREDIT = (
    "Real unoperated gliomas from BraTS 2018, 2020 and 2021 (Menze et al. 2015; Bakas et al. 2017, "
    "2018; Baid et al. 2021) and the LGG Segmentation Dataset (Buda, Saha and Mazurowski 2019; "
    f"Pedano et al. 2016), and simulated cavities only, carved into those and into {HEADS_CREDIT}."
)
GLIOMA_TERMS = (
    "Non-commercial research use with citation, following BraTS 2018 and 2020 and the LGG "
    "Segmentation Dataset (CC BY-NC-SA 4.0); share alike, following that and IXI."
)


def _example(pack: Pack, random: RandomSource) -> tuple[Tensor, Tensor]:
    size = random.same_each_time(_PATCHES)

    def canvas_at(site: Matrix) -> Canvas:
        spacing = GLIOMA.card.spacing_mm * random.log_uniform(0.88, 1.12)
        canvas = scenes.canvas_near(site, size, spacing, 0.21 * size[0], random)
        if random.happens(0.4):
            canvas = canvas.warped(random.uniform(1.5, 4), 42)
        return canvas.warped(random.uniform(0.3, 1.2), 13) if random.happens(0.5) else canvas

    shares = {scenes.unoperated_scene: 0.42, scenes.operated_scene: 0.43, scenes.decoy_scene: 0.15}
    scene = disguised(random.weighted(shares)(pack, canvas_at, random))
    canvas = scene.canvas
    scan = scenes.scanned(scene, usual_sequences(scene), scenes.usual_slice_mm(scene))
    images, inside = scan.images, scan.inside
    targets = scan.targets
    if random.happens(0.08):  # a short stack: of one sequence, or of the whole exam
        x, y, _ = canvas.points.mean((1, 2, 3)).tolist()
        view = box_view(canvas, (x, y, random.uniform(20, 60)), (400, 400, random.uniform(80, 130)))
        if random.happens(0.5):
            images[1 + random.count(2), ~view] = torch.nan
            targets[3].masked_fill_(images[2:].isnan().all(0), torch.nan)
        else:
            images[:, ~view], inside, targets = torch.nan, inside * view, targets * view
    believed = move(geometry.affine(random.rotation(3), random.near((0, 0, 0), 2)), canvas.points)
    return glioma_input(GLIOMA.card, images, inside, believed, scene.operated), targets


def reoriented(example: Example, random: RandomSource) -> Example:
    """Mirrored or turned, so that a tumour is harder to know by heart. Its positions go with it."""
    axes = [-1] if random.happens(0.5) else []
    if random.happens(0.6):
        axes += [axis for axis in (-2, -3) if random.happens(0.5)]
        if random.happens(0.5):
            example = example[0].mT, example[1].mT
    return example[0].flip(axes), example[1].flip(axes)


def usual_sequences(scene: scenes.Scene) -> list[bool]:
    """Which of T1c, T1, T2 and FLAIR an exam has. After an operation, many have only the first."""
    random = scene.canvas.random
    if scene.operated and random.happens(0.4):
        return [True, False, False, False]
    if random.happens(0.55 if scene.operated else 0.25):
        return [True, True, True, True]
    has_flair = not scene.brain.sequences[2] or random.happens(0.9)
    return [True, random.happens(0.15), random.happens(0.2), has_flair]


GLIOMA: Recipe[Pack] = Recipe(
    ModelCard(
        name="glioma",
        task="cavity",
        network={"inputs": len(SEQUENCES) + 6, "outputs": 4, "widths": [16, 32, 64, 96, 96]},
        inputs=list(SEQUENCES),
        optional_inputs=list(SEQUENCES[1:]),
        knows_operation=True,
        outputs=["cavity", "enhancing", "core", "flair"],
        spacing_mm=1.5,
        normalisation="air 0, median of the brain 1; outside the skull, only the T1c",
        learned_from=GLIOMA_CREDIT,
        terms=GLIOMA_TERMS,
    ),
    _example,
    mixed_overlap_loss,
    pack_kinds=GLIOMA_PACK_KINDS,
    steps=5300,
    batch_size=5,
    learning_rate=2e-3,
    optimiser="muon",
    varied=reoriented,
)
