import json
import shutil
from functools import partial

import numpy as np
import pytest
import torch

import brainseg
from brainseg.core.errors import BrainSegError
from brainseg.networks import device
from brainseg.networks.card import BUNDLED_MODELS
from brainseg.networks.unet import UNet
from builders import dice


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(BUNDLED_MODELS / "schwannoma", tmp_path / "model")


def describe(**changes):
    def change(model):
        card = model / "model.json"
        card.write_text(json.dumps(json.loads(card.read_text()) | changes))

    return change


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda model: (model / "weights.safetensors").write_bytes(b"cut"), "truncated or altered"),
        (lambda model: (model / "weights.safetensors").unlink(), "Cannot read the weights"),
        (lambda model: (model / "model.json").write_text("{"), "not a valid model description"),
        (lambda model: (model / "model.json").unlink(), "is not a model"),
        (describe(format_version=4, novelty=1), "newer BrainSeg"),
        (describe(task="cavity"), "for the task 'cavity'"),
        (describe(spacing_mm=0.001), "spacing_mm"),
        (describe(outputs=["schwannoma", "cochlea"]), "do not fit"),
        (describe(network={"kind": "nnunet", "checkpoints": ["x.pth"]}), "do not fit"),
        (describe(inputs=7), "not a valid model description"),
        (describe(network={"inputs": 4, "outputs": 1, "widths": [99999] * 4}), "do not fit"),
    ],
)
def test_a_damaged_model_gets_a_clear_error(model, sample, damage, cause):
    damage(model)
    with pytest.raises(brainseg.BrainSegError, match=cause):
        brainseg.segment("vs", {"t1c": sample}, model=model)


def test_float32_draws_what_bfloat16_draws(monkeypatch, sample):
    """A processor without bfloat16 emulates it here, so the two always differ in their numbers."""
    results = []
    for enabled in (True, False):
        precision = partial(torch.autocast, "cpu", torch.bfloat16, enabled)
        monkeypatch.setattr(device, "mixed_precision", lambda _, chosen=precision: chosen())
        results.append(brainseg.segment("vs", {"t1c": sample}, device="cpu"))
    assert not np.array_equal(*(result.anatomy.regions for result in results))
    assert dice(*(result.masks["schwannoma"] for result in results)) >= 0.99


def test_a_failing_accelerator_falls_back_to_the_cpu(monkeypatch, sample, sample_truth):
    move = torch.nn.Module.to

    def out_of_memory_on_cuda(module, *arguments, **options):
        if torch.device("cuda") in arguments:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")
        return move(module, *arguments, **options)

    monkeypatch.setattr(device, "choose_device", lambda _: torch.device("cuda"))
    monkeypatch.setattr(torch.nn.Module, "to", out_of_memory_on_cuda)
    result = brainseg.segment("vs", {"t1c": sample})
    assert result.device == "cpu"
    assert "out of memory" in result.findings[-1].message
    assert dice(result.masks["schwannoma"], sample_truth) > 0.9


@pytest.mark.parametrize("name", ["cuda", "mps"])
def test_an_accelerator_matches_the_cpu_or_is_refused_by_name(sample, name):
    if {"cuda": torch.cuda, "mps": torch.backends.mps}[name].is_available():
        masks = [
            brainseg.segment("vs", {"t1c": sample}, device=d).masks["schwannoma"]
            for d in (name, "cpu")
        ]
        assert dice(*masks) >= 0.99
    else:
        with pytest.raises(brainseg.BrainSegError, match=f"no '{name}' device"):
            brainseg.segment("vs", {"t1c": sample}, device=name)


@pytest.mark.parametrize("is_wrong", [False, True])
def test_an_accelerator_that_computes_wrongly_is_not_used(monkeypatch, is_wrong):
    forward, calls = UNet.forward, []

    def mirrored_the_second_time(network, image):
        calls.append(image)
        return forward(network, image.flip(-1) if is_wrong and len(calls) == 2 else image)

    monkeypatch.setattr(UNet, "forward", mirrored_the_second_time)
    agrees = device._agrees_with_cpu.__wrapped__("cpu")
    assert agrees != is_wrong
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(device, "_agrees_with_cpu", lambda _: agrees)
    assert device.choose_device("auto").type == ("cpu" if is_wrong else "cuda")
    if is_wrong:
        with pytest.raises(BrainSegError, match="other results than the CPU"):
            device.choose_device("cuda")
