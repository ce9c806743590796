import json
import lzma
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from brainseg import BrainSegError
from brainseg.core import geometry
from brainseg.learning.simulation.brains import glioma_brain
from brainseg.learning.simulation.canvas import Canvas
from brainseg.learning.simulation.grafts import Graft, grafted, healthy_side
from brainseg.learning.simulation.pack import Pack
from brainseg.learning.simulation.posterior_fossa import paint_posterior_fossa
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.simulation.schwannoma import Tumour
from brainseg.learning.training.fit import Run, fit
from brainseg.learning.training.prepare import prepare
from brainseg.learning.training.processes import ProcessGroup
from brainseg.learning.training.recipes import RECIPES
from brainseg.learning.training.replay import replayed
from brainseg.learning.training.stored_views import FULL, Patches, StoredView
from brainseg.networks.model import load_model
from brainseg.networks.tensors import grid_points
from builders import RELEASED, free_port

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def pack(data, tmp_path_factory):
    """Five of each kind of record: four to train on and one to validate."""
    folder = tmp_path_factory.mktemp("data")
    for kind in ("heads/label-maps", "heads/ixi-train", "glioma/train", "glioma/whole-head-train"):
        (folder / kind).mkdir(parents=True)
        for path in sorted((data / kind).iterdir())[:5]:
            (folder / kind / path.name).symlink_to(path)
    name = "schwannoma/train-contours.json.xz"
    cases = list(json.loads(lzma.decompress((data / name).read_bytes())).items())[:5]
    (folder / name).parent.mkdir()
    (folder / name).write_bytes(lzma.compress(json.dumps(dict(cases)).encode()))
    prepare(folder, folder / "pack.npz", ["label-map", "scan", "shape", "glioma", "whole-head"])
    return folder / "pack.npz"


@pytest.mark.parametrize("name", RECIPES)
def test_examples_are_seeded_finite_and_fit_the_network(pack, name):
    recipe, records = RECIPES[name], Pack(pack, "train", CPU)
    for seed in range(12):
        inputs, target = recipe.example(records, RandomSource([seed], CPU))
        assert len(inputs) == recipe.card.network["inputs"]
        assert inputs.isfinite().all()
        assert recipe.loss(
            torch.zeros(1, recipe.card.network["outputs"], *target.shape[1:]), target[None]
        ).isfinite()
    assert torch.equal(recipe.example(records, RandomSource([seed], CPU))[0], inputs)


@pytest.mark.parametrize(("cm3", "side"), [(0.03, 1), (1.5, -1), (18, 1)])
def test_a_simulated_tumour_has_the_size_and_side_asked_for(pack, cm3, side):
    records = Pack(pack, "train", CPU)
    canvas = Canvas.centred(
        (90, 90, 80),
        (0.8,) * 3,
        geometry.affine(np.eye(3), (18 * side, 0, 0)),
        RandomSource([1], CPU),
    )
    head = records.label_maps[0]
    fossa = paint_posterior_fossa(head, head, [Tumour(records.shapes[0], cm3, side)], canvas)
    image, depth = fossa.image, fossa.tumour_depth
    assert (depth > 0).sum() * 0.8**3 / 1000 == pytest.approx(cm3, rel=0.25)
    # A giant tumour grows from its canal across the midline, so its centre lies close to that.
    assert canvas.points[0][depth > 0].mean() * side > (8 if cm3 < 10 else 3)
    # One of 4 mm is mostly edge, where its voxels are mixed with the dark fluid around it.
    assert image[depth > 0].median() > 1 if cm3 > 0.1 else image[depth > 0].max() > 1.2


@pytest.mark.parametrize("name", ["schwannoma", "glioma"])
def test_a_resumed_run_equals_an_unbroken_one(pack, tmp_path, name):
    recipe = replace(RECIPES[name], steps=3, batch_size=1)
    run = Run(recipe, Pack(pack, "train", CPU), [Pack(pack, "validation", CPU)])
    assert fit(run, tmp_path / "whole", ProcessGroup(CPU)).step == 3
    assert fit(run, tmp_path / "broken", ProcessGroup(CPU), time_limit_s=0).step == 1
    early = load_model(tmp_path / "broken/model").card
    with pytest.raises(BrainSegError, match="other settings"):
        fit(replace(run, recipe=replace(recipe, steps=6)), tmp_path / "broken", ProcessGroup(CPU))
    assert fit(run, tmp_path / "broken", ProcessGroup(CPU)).step == 3
    whole, resumed = (load_model(tmp_path / name / "model").card for name in ("whole", "broken"))
    assert whole.weights_sha256 == resumed.weights_sha256 != early.weights_sha256


@pytest.mark.parametrize("seed", range(4))
def test_a_smooth_field_is_torchs_own_interpolation(seed):
    shape, knots = (20 + seed, 31, 17), (6, 8, 5)
    coarse = 1.7 * RandomSource([seed], CPU).noise(knots)[None, None]
    wanted = torch.nn.functional.interpolate(coarse, shape, mode="trilinear", align_corners=True)
    assert torch.allclose(RandomSource([seed], CPU).field(shape, (1, 1, 1), 5), wanted, atol=1e-4)


def test_targets_turn_with_their_inputs():
    inputs = torch.arange(2 * 3 * 4 * 4).view(2, 3, 4, 4)
    seen = set()
    for seed in range(200):
        turned, targets = RECIPES["glioma"].varied((inputs, -inputs[1:]), RandomSource([seed], CPU))
        assert torch.equal(targets, -turned[1:])
        seen.add(tuple(turned.flatten().tolist()))
    assert len(seen) == 16


def numbered_example(_, random):
    side, number = random.same_each_time([2, 3]), random.count(2000)
    return torch.full((2, side, side, side), number), torch.full((1, side, side, side), -number)


def test_a_replay_keeps_pairs_together_and_takes_in_new_ones(pack):
    recipe = replace(RECIPES["glioma"], example=numbered_example, batch_size=6)
    numbers, shapes = set(), set()
    with replayed(recipe, Pack(pack, "validation", CPU), 1, CPU) as batches:
        for step in range(50_000):
            inputs, targets = batches(RandomSource([step], CPU))
            assert torch.equal(inputs[:, :1], -targets)
            numbers |= set(inputs.flatten().tolist())
            shapes.add(inputs.shape)
            if len(numbers) > 200:
                break
    assert len(numbers) > 200
    assert shapes == {(6, 2, 2, 2, 2), (6, 2, 3, 3, 3)}


def test_a_run_of_the_first_release_goes_on(pack, tmp_path):
    shutil.copytree(RELEASED / "run-format-1", tmp_path, dirs_exist_ok=True)
    recipe, before = RECIPES["schwannoma"], load_model(tmp_path / "model")
    assert (before.card.format_version, before.card.training["steps"]) == (1, 1)
    card = replace(recipe.card, network=before.card.network)
    run = Run(replace(recipe, card=card, steps=3, batch_size=1), Pack(pack, "train", CPU), [])
    progress = fit(run, tmp_path, ProcessGroup(CPU))
    assert [step for step, _, _ in progress.curve] == [2, 3]
    after = load_model(tmp_path / "model").network.head.weight
    assert torch.allclose(after, before.network.head.weight, atol=0.01)


def test_a_data_folder_that_lacks_something_is_named(tmp_path):
    with pytest.raises(BrainSegError, match="lacks heads/label-maps"):
        prepare(tmp_path, tmp_path / "pack.npz", ["label-map"])


@pytest.mark.parametrize("seed", range(8))
def test_a_turned_patch_lies_where_it_says(seed, tmp_path):
    random, shape = RandomSource([seed], torch.device("cpu")), (50, 56, 60)
    np.save(tmp_path / "view-images.npy", np.indices(shape, np.float32)[::-1])
    np.save(tmp_path / "view-shares.npy", np.full((1, *shape), FULL, np.uint8))
    view = StoredView(tmp_path / "view", list(shape), list("xyz"), [], [], np.eye(4).tolist())
    patch = Patches([view], list("xyz"), []).cut_askew(
        view, random.near((30, 28, 25), 2), (24, 20, 16), random
    )
    assert not np.allclose(patch.to_standard[:3, :3], np.eye(3), atol=0.01)
    positions = grid_points((16, 20, 24), patch.to_standard, random.device)
    assert torch.allclose(patch.channels, positions, atol=1e-3)


@pytest.mark.parametrize("side", [-1, 1])
def test_a_graft_has_the_place_and_size_asked_for(pack, side):
    host, donor = Pack(pack, "train", CPU).gliomas[:2]
    canvas = Canvas.centred(
        (90, 100, 80), (2,) * 3, geometry.affine(np.eye(3), (0, 0, 30)), RandomSource([1], CPU)
    )
    healthy, graft = healthy_side(host, canvas), Graft(donor, np.array([32 * side, 0, 45]), 0.6)
    assert healthy.core.sum() < 0.05 * glioma_brain(host, canvas).core.sum()
    core = grafted(healthy, graft, canvas).core
    centre = (canvas.points * core).sum((1, 2, 3)) / core.sum()
    assert centre.tolist() == pytest.approx(graft.centre, abs=3)
    assert core.sum() / glioma_brain(donor, canvas).core.sum() == pytest.approx(0.6**3, rel=0.35)


def test_a_team_averages_its_gradients(tmp_path):
    (tmp_path / "member.py").write_text(
        "import torch\n"
        "from brainseg.learning.training.processes import joined_processes\n"
        "def gradient(processes):\n"
        "    layer = torch.nn.Linear(1, 1)\n"
        "    shared = processes.sharing(layer)\n"
        "    shared(torch.tensor([1.0 + 2 * processes.rank])).sum().backward()\n"
        "    return layer.weight.grad.item()\n"
        "with joined_processes(torch.device('cpu')) as processes:\n"
        "    print(f'gradient {gradient(processes)}')\n"
    )
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    said = subprocess.check_output([*launcher, *address, tmp_path / "member.py"], text=True)
    assert said.count("gradient 2.0") == 2
