from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from monai.inferers import sliding_window_inference

import brainseg
import phantoms
from brainseg import Training
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.training.fit import Run, draw_batch, fit
from brainseg.learning.training.processes import ProcessGroup
from brainseg.learning.training.recipes import papers
from brainseg.learning.training.stored_views import Patches, stored_views
from brainseg.networks.card import ModelCard, read_card
from brainseg.networks.deepmedic import CONTEXT, trimmed
from brainseg.networks.device import Runner
from brainseg.networks.model import build_network, load_model
from brainseg.tasks.registry import get_task

CPU = torch.device("cpu")


def recipe_of(kind, inputs=1, **options):
    card = ModelCard("test", "vs", {"kind": kind}, ["t1c"] * inputs, ["schwannoma"], 1, "", "", "")
    return getattr(papers, kind)(card, **options | ({"cases": 2} if kind == "wang2023" else {}))


def millions(network):
    return round(sum(weights.numel() for weights in network.parameters()) / 1e6, 1)


def shapes_after(network, layers, inputs):
    shapes = []
    for layer in layers:
        layer.register_forward_hook(lambda _, __, output: shapes.append(tuple(output.shape[1:3])))
    with torch.no_grad():
        return shapes, network(inputs)


def test_ermis_has_the_shapes_of_table_1():
    recipe = recipe_of("ermis2020", inputs=4)
    net = build_network(recipe.card.network)
    layers = [net.stem, *net.encode, net.bottom, *net.decode, net.head]
    channels = (48, 96, 144, 192, 240, 288, 336, 288, 240, 192, 2)
    pixels = (200, 200, 100, 50, 25, 12, 25, 50, 100, 200, 200)
    assert shapes_after(net, layers, torch.rand(1, 4, 1, 200, 200))[0] == list(
        zip(channels, pixels, strict=True)
    )
    assert (millions(net), recipe.batch_size, recipe.learning_rate) == (2.0, 16, 1e-4)


def test_ermis_averages_three_planes():
    net, view = build_network(recipe_of("ermis2020").card.network), torch.rand(1, 5, 6, 7)

    def mean_of_each_slice(_, stack):
        return stack.mean((2, 3), keepdim=True).expand_as(stack)

    planes = [view.mean(axes, keepdim=True).sigmoid() for axes in ((2, 3), (1, 3), (1, 2))]
    assert torch.allclose(net.logits_of(view, mean_of_each_slice).sigmoid(), sum(planes) / 3)


@pytest.mark.parametrize(("pathway_each", "joined"), [(False, 100), (True, 400)])
def test_deepmedic_has_its_published_shapes(pathway_each, joined):
    net = build_network(recipe_of("rahmat2020", 4, pathway_each=pathway_each).card.network)
    (member,) = net.members
    layers = [*member.coarse[0].layers, *member.fine[0].layers]
    shapes, output = shapes_after(net, layers, torch.rand(2, 4, 57, 57, 57))
    maps = (30, 30, 40, 40, 40, 40, 50, 50)
    assert shapes == [
        *zip(maps, range(17, 2, -2), strict=True),
        *zip(maps, range(23, 8, -2), strict=True),
    ]
    assert (member.head[0].in_channels, output.shape) == (joined, (2, 1, 9, 9, 9))


def test_deepmedics_tiles_join_without_seams():
    net, view = build_network(recipe_of("rahmat2020").card.network).eval(), torch.rand(1, 6, 9, 63)
    with torch.no_grad():
        whole = net(torch.nn.functional.pad(view, (CONTEXT,) * 6)[None])[0]
        assert torch.allclose(net.logits_of(view, lambda n, x: n(x[None])[0]), whole, atol=1e-5)


@pytest.mark.parametrize(
    ("attention", "deep", "sides"),
    [(1, 1, [32, 32, 16, 16, 8, 8, 4, 4]), (0, 1, [32, 16, 8, 4]), (1, 0, [32, 32, 16, 8, 4])],
)
def test_wang_supervises_each_level(attention, deep, sides):
    recipe = recipe_of("wang2023", attention=attention, deep_supervision=deep)
    net = build_network(recipe.card.network)
    shapes, outputs = shapes_after(net, net.encode, torch.rand(1, 1, 32, 32, 32))
    assert shapes == [(16, 32), (32, 16), (64, 8), (80, 4), (96, 2)]
    assert [output.shape[-1] for output in outputs] == sides
    assert millions(net) == (3.4 if attention else 2.7)
    assert [recipe.schedule(2 * epoch, recipe.steps) for epoch in (99, 100, 200, 250)] == [
        1,
        0.5,
        0.25,
        0.125,
    ]


def test_wangs_sliding_window_is_monais():
    net, view = build_network(recipe_of("wang2023").card.network).eval(), torch.rand(1, 16, 40, 75)
    with torch.no_grad():
        ours = net.logits_of(view, lambda n, x: n(x[None])[0], (16, 32, 32))
        assert torch.allclose(
            ours, sliding_window_inference(view[None], (16, 32, 32), 1, net, 0.25)[0], atol=1e-5
        )


def bright_ball(side, flat, _, random):
    axes = [
        torch.zeros(1) if flat else torch.arange(side) - side / 2,
        *[torch.arange(side) - side / 2] * 2,
    ]
    offset = torch.stack(torch.meshgrid(axes, indexing="ij")).movedim(0, -1) - torch.tensor(
        random.near((0, 0, 0), (0.1, 3, 3))
    )
    target = (offset.norm(dim=-1) < 6).float()[None]
    return 2 * target + 0.5 * random.noise(target.shape), trimmed(
        target, CONTEXT
    ) if side == 57 else target


@pytest.mark.parametrize(
    ("kind", "side", "steps", "batch_size"),
    [("ermis2020", 32, 100, 2), ("rahmat2020", 57, 40, 2), ("wang2023", 32, 70, 1)],
)
def test_each_network_learns_a_small_task(kind, side, steps, batch_size, tmp_path, monkeypatch):
    # On the CPU, torch's bfloat16 gradients are wrong at 2 x 2 x 2, which only so small a task has.
    monkeypatch.setattr("brainseg.learning.training.fit.mixed_precision", nullcontext)
    example = partial(bright_ball, side, kind == "ermis2020")
    recipe = replace(recipe_of(kind), example=example, steps=steps, batch_size=batch_size)
    fit(Run(recipe, None, []), tmp_path, ProcessGroup(CPU))
    inputs, target = draw_batch(replace(recipe, batch_size=4), None, RandomSource([9], CPU))
    drawn = (
        torch.stack([Runner(CPU)(load_model(tmp_path / "model").network, x) for x in inputs]) > 0
    )
    assert 2 * (drawn * target).sum() / (drawn.sum() + target.sum()) > 0.8


@pytest.fixture(scope="module")
def gliomas(tmp_path_factory):
    task, root = get_task("gbm-dti"), tmp_path_factory.mktemp("gliomas")
    masks = {key: sitk.ReadImage(task.sample(f"truth-{key}")) for key in "pq"}
    case = phantoms.write_case(
        root / "a", sitk.ReadImage(task.sample("t1c")), **masks, flair=masks["p"], core=masks["q"]
    )
    for name in ("flair", "p", "q", "t2", "fa", "md", "adc", "baseline", "rcbv"):
        like = name if name in task.sequences else {"t2": "p", "baseline": "t1c"}.get(name, "q")
        (case / f"{name}.nrrd").symlink_to(task.sample(like))
    return root


def test_one_command_runs_rahmats_sixteen_models_and_merges_them(gliomas, tmp_path):
    options = Training(recipe="rahmat2020", paper_models=tuple(range(1, 17)), steps=1, batch_size=1)
    brainseg.train("gbm-dti", gliomas, tmp_path, options)
    cards = [read_card(path) for path in sorted(tmp_path.glob("model-*/model"))]
    assert [len(card.inputs) for card in cards] == [10] * 4 + [4] * 4 + [2] * 4 + [1] * 4
    assert [key for card in cards for key in card.outputs] == ["p", "q", "flair", "core"] * 4
    assert read_card(tmp_path / "model").network["members"] == [[0, 1, 2, 3]] * 4
    merged, inputs = load_model(tmp_path / "models-09-12"), torch.rand(4, 57, 57, 57)
    assert merged.card.inputs == ["p", "q", "flair", "t1c"]
    alone = Runner(CPU)(load_model(tmp_path / "model-12/model").network, inputs[2:])
    assert torch.equal(Runner(CPU)(merged.network, inputs)[3:], alone)


@pytest.mark.parametrize(
    ("kind", "shape"), [("ermis2020", (1, 200, 200)), ("wang2023", (96, 128, 128))]
)
def test_examples_have_the_papers_size_and_their_masks_lie_on_the_tumour(kind, shape, tmp_path):
    image, tumour = phantoms.schwannoma_case(0)
    phantoms.write_case(tmp_path / "cohort/a", image, schwannoma=tumour)
    brainseg.train(
        "vs", tmp_path / "cohort", tmp_path / "run", Training(recipe=kind, check_only=True)
    )
    patches = Patches(
        stored_views(next((tmp_path / "run/prepared").iterdir())), ["t1c"], ["schwannoma"]
    )
    recipe = replace(recipe_of(kind), batch_size=40 if kind == "ermis2020" else 4)
    inputs, target = draw_batch(recipe, patches, RandomSource([0], CPU))
    assert inputs.shape[2:] == target.shape[2:] == shape
    assert inputs[target > 0.9].mean() > 1.5


def test_a_papers_model_runs_in_segment_like_any_other(tmp_path):
    image, tumour = phantoms.schwannoma_case(0)
    phantoms.write_case(tmp_path / "cohort/a", image, schwannoma=tumour)
    options = Training(recipe="rahmat2020", steps=60, batch_size=3)
    trained = brainseg.train("vs", tmp_path / "cohort", tmp_path / "run", options)
    result = brainseg.segment("vs", {"t1c": image}, tmp_path / "out", model=trained.model)
    drawn, true = (
        sitk.GetArrayFromImage(mask) > 0 for mask in (result.masks["schwannoma"], tumour)
    )
    assert drawn[true].mean() > 0.7 and drawn[~true].mean() < 0.05


@pytest.mark.parametrize("kind", ["ermis2020", "wang2023"])
def test_the_larger_papers_models_are_trained_and_taken_through_segment(
    kind, tmp_path, monkeypatch
):
    """At 4 mm and for one step, since these networks take minutes on a CPU at their own size."""
    full = getattr(papers, kind)

    def coarse(*arguments):
        recipe = full(*arguments)
        small = partial(bright_ball, 32, kind == "ermis2020")
        return replace(recipe, card=replace(recipe.card, spacing_mm=4.0), example=small)

    monkeypatch.setattr(papers, kind, coarse)
    monkeypatch.setattr("brainseg.tasks.views.SLICE_PIXELS", 48)
    image, tumour = phantoms.schwannoma_case(0)
    phantoms.write_case(tmp_path / "cohort/a", image, schwannoma=tumour)
    options = Training(recipe=kind, steps=1, batch_size=1)
    model = brainseg.train("vs", tmp_path / "cohort", tmp_path / "run", options).model
    result = brainseg.segment("vs", {"t1c": image}, tmp_path / "out", model=model)
    assert result.models[1].kind == kind
    assert result.masks["schwannoma"].GetSize() == image.GetSize()
    assert np.ptp(sitk.GetArrayFromImage(result.probabilities["schwannoma"])) > 0
