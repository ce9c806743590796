"""The network behind a click: from an image, a mask and the clicks on it to a better mask."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from brainseg.core import geometry
from brainseg.core.geometry import Matrix
from brainseg.learning.simulation import glioma_scenes as scenes
from brainseg.learning.simulation.canvas import Canvas, move
from brainseg.learning.simulation.disguises import disguised
from brainseg.learning.simulation.drafts import faulty_draft, other_reading, reviewer_clicks
from brainseg.learning.simulation.pack import Pack
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.training.recipes.glioma import (
    GLIOMA,
    GLIOMA_CREDIT,
    reoriented,
    usual_sequences,
)
from brainseg.learning.training.recipes.losses import overlap_loss
from brainseg.learning.training.recipes.recipe import Recipe
from brainseg.learning.training.recipes.schwannoma import canal_patch
from brainseg.networks.tensors import blur
from brainseg.tasks.glioma_inputs import click_input, glioma_input

_PATCH = (48, 48, 48)
_CAVITY, _ENHANCING, _CORE, _FLAIR = range(4)


def _example(pack: Pack, random: RandomSource) -> tuple[Tensor, Tensor]:
    """The target's last channel says how much each voxel counts: most near a click."""
    patch = _schwannoma if random.happens(0.2) else _glioma
    seen, targets, kind = patch(pack, random)
    truth = targets[kind].nan_to_num()
    likeness = {_CAVITY: -seen[0], _FLAIR: seen[2] + seen[3]}.get(kind, seen[0])
    if kind == _CORE and random.happens(0.5):
        likeness = seen[0].abs()
    neighbour = targets[{_CAVITY: _CORE, _ENHANCING: _CORE, _CORE: _FLAIR}.get(kind, _CAVITY)]
    if random.happens(0.55 if kind == _CAVITY or patch is _schwannoma else 0.14):
        draft = torch.zeros_like(truth)
    elif kind >= _CORE and patch is _glioma and random.happens(0.4):
        # Readers disagree on these two, so a click must be able to overrule what the image says.
        draft, truth = (truth > 0.5).float(), other_reading(truth, likeness, random)
    else:
        draft = faulty_draft(truth, likeness, neighbour.nan_to_num(), random)
    clicks = click_input(kind, draft, *reviewer_clicks(truth, draft, random))
    wanted = torch.full_like(targets, torch.nan)
    wanted[kind] = truth.where(~targets[kind].isnan(), torch.nan)
    return torch.cat([seen, clicks]), torch.cat([wanted, 1 + 5 * clicks[-2:].amax(0, True)])


def _glioma(pack: Pack, random: RandomSource) -> tuple[Tensor, Tensor, int]:
    kind = random.weighted({_CAVITY: 0.44, _ENHANCING: 0.08, _CORE: 0.24, _FLAIR: 0.24})
    spacing = random.uniform(1.05, 1.65) if kind <= _ENHANCING else random.uniform(1.25, 2)

    def canvas_at(site: Matrix) -> Canvas:
        return scenes.canvas_near(site, _PATCH, spacing, 7 if kind == _CAVITY else 9, random)

    operated = kind == _CAVITY or random.happens(0.5 if kind == _ENHANCING else 0.15)
    if kind == _CORE and not operated:  # only the stripped gliomas have their core drawn
        scene = scenes.unoperated_scene(pack, canvas_at, random, whole_head_share=0)
    else:
        scene = (scenes.operated_scene if operated else scenes.unoperated_scene)(
            pack, canvas_at, random
        )
    scene = disguised(scene)
    if kind == _CAVITY and random.happens(0.6):
        scene = _with_necrosis_as_cavity(scene)
    wanted = usual_sequences(scene)
    wanted[3] |= kind == _FLAIR
    scan = scenes.scanned(scene, wanted, scenes.usual_slice_mm(scene))
    error = geometry.affine(random.rotation(3), random.near((0, 0, 0), 2))
    believed = move(error, scene.canvas.points)
    seen = glioma_input(GLIOMA.card, scan.images, scan.inside, believed, operated)
    return seen, scan.targets, kind


def _with_necrosis_as_cavity(scene: scenes.Scene) -> scenes.Scene:
    """A click on cavity settles what the image cannot: the hollow around it is all one."""
    necrosis = (scene.brain.walled - scene.brain.enhancing).clamp_min(0)
    necrosis = necrosis * (blur(necrosis, (1, 1, 1)) > 0.35)
    brain = scene.brain.relabelled(lambda share: (share - necrosis).clamp_min(0))
    return replace(scene, brain=brain, cavity=(scene.cavity + necrosis).clamp_max(1))


def _schwannoma(pack: Pack, random: RandomSource) -> tuple[Tensor, Tensor, int]:
    """A mass that may lie in bone counts as a core, in a head that has no outside."""
    t2 = random.happens(0.55)
    image, tumour, believed = canal_patch(pack, _PATCH, random.uniform(0.6, 1.1), random, t2)
    if random.happens(0.5):  # so that it is drawn wherever it is clicked
        believed = move(geometry.affine(random.rotation(20), random.near((0, 0, 10), 18)), believed)
    if random.happens(0.5):
        image, tumour, believed = (each.flip(-1) for each in (image, tumour, believed))
    images = image.new_full((4, *image.shape), torch.nan)
    images[GLIOMA.card.inputs.index("t2" if t2 else "t1c")] = image
    seen = glioma_input(GLIOMA.card, images, torch.ones_like(image), believed)
    none = torch.zeros_like(tumour)
    return seen, torch.stack([none, none, tumour, none]), _CORE


def _loss(logits: Tensor, target: Tensor) -> Tensor:
    wanted, weight = target[:, :-1], target[:, -1:]
    asked = ~wanted.isnan()
    logit, truth = (each.where(asked, 0).sum(1, keepdim=True) for each in (logits, wanted))
    weight = weight * asked.any(1, keepdim=True)
    crossed = functional.binary_cross_entropy_with_logits(logit, truth, weight)
    return overlap_loss(logit, truth.where(weight > 0, torch.nan), 60) + 3 * crossed


REFINER: Recipe[Pack] = Recipe(
    replace(
        GLIOMA.card,
        name="refiner",
        task="clicks",
        network=GLIOMA.card.network | {"inputs": 16},
        spacing_mm=1.25,
        learned_from=(
            f"{GLIOMA_CREDIT} Also simulated schwannomas, whose shapes are clinicians' contours "
            "from Vestibular-Schwannoma-SEG (Shapey et al. 2021, CC BY 4.0). All clicks and "
            "faulty drafts were simulated."
        ),
    ),
    _example,
    _loss,
    pack_kinds=(*GLIOMA.pack_kinds, "shape"),
    steps=2200,
    batch_size=6,
    learning_rate=1.5e-3,
    optimiser="muon",
    varied=reoriented,
)
