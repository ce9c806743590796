"""A task is added by one package and one line, and every workflow then takes it."""

import csv

import numpy as np
import pytest
import SimpleITK as sitk
import torch

import phantoms
from brainseg.cli import main
from brainseg.networks.card import ModelCard
from brainseg.networks.model import build_network, save_model
from brainseg.tasks import registry
from builders import dice, like
from test_tasks.toy_task import ToyTask


@pytest.fixture
def model(tmp_path):
    """Its weights are set by hand: it marks what is over three times as bright as the brain."""
    registry.register(ToyTask())
    settings = {"inputs": 1, "outputs": 1, "widths": [1]}
    network = build_network(settings)
    with torch.no_grad():
        network.stem[0].weight.zero_()[0, 0, 1, 1, 1] = 1
        network.head.weight.fill_(6)
        network.head.bias.fill_(-18)
    card = ModelCard("toy", "toy", settings, ["t1c"], ["blob"], 3, "", "Nothing.", "None.")
    save_model(tmp_path / "model", card, network.state_dict())
    yield tmp_path / "model"
    del registry.TASKS["toy"]


def with_blob(image, radius):
    blob = phantoms.ball(image, (-25, 10, 15), radius)
    values = sitk.GetArrayFromImage(image).astype(np.float32)
    return like(
        image, np.where(sitk.GetArrayFromImage(blob), 5 * np.median(values[values > 20]), values)
    ), blob


@pytest.mark.usefixtures("remembered_networks")
def test_a_fourth_task_is_segmented_trained_evaluated_and_followed(model, operated_image, tmp_path):
    cases = {}
    for name, radius in (("a", 9), ("b", 12)):
        image, blob = with_blob(operated_image, radius)
        cases[name] = (
            phantoms.write_case(tmp_path / "cohort" / name, image, blob=blob) / "t1c.nii.gz"
        )

    def run(command, *more):
        assert main([command, "toy", *map(str, more), "--out", str(tmp_path / command)]) == 0

    run("segment", "--t1c", cases["b"], "--model", model)
    assert dice(sitk.ReadImage(tmp_path / "segment/masks/blob.nii.gz"), blob) > 0.9
    run("train", "--data", tmp_path / "cohort", "--start-from", model, "--steps", 3)
    run("evaluate", "--data", tmp_path / "cohort", "--model", tmp_path / "train")
    scores = [
        float(row["dice"]) for row in csv.DictReader((tmp_path / "evaluate/metrics.csv").open())
    ]
    assert len(scores) == 2 and min(scores) > 0.85
    run("followup", f"2024-01-01={cases['a']}", f"2025-01-01={cases['b']}", "--model", model)
    last = list(csv.DictReader((tmp_path / "followup/followup.csv").open()))[-1]
    assert (last["structure"], last["lesion"], last["mark"]) == (
        "blob",
        "right",
        "larger by 20% or more",
    )
