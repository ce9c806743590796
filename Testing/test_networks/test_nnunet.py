"""A tiny model, planned, trained and saved by nnunetv2 itself."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import SimpleITK as sitk
import torch

import brainseg
import phantoms
from brainseg import BrainSegError
from brainseg.tasks.model_choice import model_for
from brainseg.tasks.registry import get_task
from builders import dice, same_voxels

TRAIN_AND_PREDICT = """
import json, os, random, sys, numpy, torch
from pathlib import Path
from nnunetv2.experiment_planning import plan_and_preprocess_api as api
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIO
from nnunetv2.run.run_training import get_trainer_from_args

if __name__ == "__main__":
    root, cpu = Path(sys.argv[1]), torch.device("cpu")
    api.extract_fingerprints([1], num_processes=1)
    api.plan_experiments([1], overwrite_target_spacing=(2, 2, 2))
    path = root / "preprocessed/Dataset001_VS/nnUNetPlans.json"
    plans = json.loads(path.read_text())
    configuration = plans["configurations"]["3d_fullres"]
    configuration |= {"patch_size": [16, 32, 32], "batch_size": 2}
    configuration["architecture"]["arch_kwargs"] |= {
        "n_stages": 3, "features_per_stage": [8, 16, 32], "kernel_sizes": [[3] * 3] * 3,
        "strides": [[1] * 3, [2] * 3, [2] * 3], "n_conv_per_stage": [1] * 3,
        "n_conv_per_stage_decoder": [1] * 2,
    }
    path.write_text(json.dumps(plans))
    api.preprocess([1], configurations=["3d_fullres"], num_processes=[1])
    os.environ["nnUNet_n_proc_DA"] = "0"
    for seed in (random.seed, numpy.random.seed, torch.manual_seed):
        seed(0)
    trainer = get_trainer_from_args("1", "3d_fullres", "all", device=cpu)
    trainer.num_epochs, trainer.num_iterations_per_epoch = 1, 150
    trainer.num_val_iterations_per_epoch = 1
    trainer.run_training()

    predictor = nnUNetPredictor(device=cpu, allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(trainer.output_folder_base, ["all"])
    image, about = SimpleITKIO().read_images([str(root / "unseen.nii.gz")])
    predictor.predict_single_npy_array(image, about, None, str(root / "theirs"))
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    pytest.importorskip("nnunetv2")
    root = tmp_path_factory.mktemp("nnunet")
    raw = root / "raw/Dataset001_VS"
    for seed in range(2):
        for name, image in zip(
            (f"imagesTr/c{seed}_0000", f"labelsTr/c{seed}"),
            phantoms.schwannoma_case(seed),
            strict=True,
        ):
            (raw / name).parent.mkdir(parents=True, exist_ok=True)
            sitk.WriteImage(image, raw / f"{name}.nii.gz")
    labels = {"background": 0, "tumor": 1}
    dataset = {
        "channel_names": {"0": "T1"},
        "labels": labels,
        "numTraining": 2,
        "file_ending": ".nii.gz",
    }
    (raw / "dataset.json").write_text(json.dumps(dataset))
    sitk.WriteImage(phantoms.schwannoma_case(5)[0], root / "unseen.nii.gz")
    (root / "make.py").write_text(TRAIN_AND_PREDICT)
    settings = {f"nnUNet_{name}": str(root / name) for name in ("raw", "preprocessed", "results")}
    settings |= {"nnUNet_n_proc_DA": "1", "nnUNet_compile": "false"}
    subprocess.run([sys.executable, root / "make.py", root], env=os.environ | settings, check=True)
    return root


@pytest.fixture
def results(made, tmp_path):
    return shutil.copytree(next(made.glob("results/*/*")), tmp_path / "model")


def test_the_mask_is_that_of_its_own_predictor_in_any_axis_order(made):
    theirs, image = (sitk.ReadImage(made / f"{name}.nii.gz") for name in ("theirs", "unseen"))
    assert dice(theirs, phantoms.schwannoma_case(5)[1]) > 0.1
    for given in (made / "unseen.nii.gz", sitk.DICOMOrient(image, "SRA")):
        result = brainseg.segment("vs", {"t1c": given}, model=made / "results", device="cpu")
        assert same_voxels(theirs, result.masks["schwannoma"])


class Intruder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_checkpoint_that_would_run_code_or_is_cut_off_is_refused(results, sample, tmp_path):
    checkpoint = results / "fold_all/checkpoint_final.pth"
    whole = checkpoint.read_bytes()
    torch.save({"network_weights": {}, "logging": Intruder(tmp_path / "ran")}, checkpoint)
    with pytest.raises(BrainSegError, match="could run code"):
        brainseg.segment("vs", {"t1c": sample}, model=results)
    assert not (tmp_path / "ran").exists()
    checkpoint.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(BrainSegError, match="truncated"):
        brainseg.segment("vs", {"t1c": sample}, model=results)


@pytest.mark.parametrize(
    "usual",
    [
        "dynamic_network_architectures.architectures.unet.PlainConvUNet",
        "torch.nn.LeakyReLU",
        "DefaultPreprocessor",
    ],
)
def test_plans_cannot_name_code_to_run(results, sample, usual):
    plans = results / "plans.json"
    plans.write_text(plans.read_text().replace(usual, "builtins.print"))
    with pytest.raises(BrainSegError, match="ask for 'builtins.print'"):
        brainseg.segment("vs", {"t1c": sample}, model=results)


def test_labels_that_say_nothing_are_mapped_by_the_user(results, sample):
    dataset = results / "dataset.json"
    dataset.write_text(dataset.read_text().replace("tumor", "label one"))
    with pytest.raises(BrainSegError, match="brainseg.json"):
        brainseg.segment("vs", {"t1c": sample}, model=results)
    (results / "brainseg.json").write_text('{"labels": {"schwannoma": [1]}, "mirroring": false}')
    assert brainseg.segment("vs", {"t1c": sample}, model=results).found


def test_the_batch_norm_trainers_network_is_built(results):
    from nnunetv2.training.nnUNetTrainer.variants.network_architecture.nnUNetTrainerBN import (
        nnUNetTrainerBN,
    )
    from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

    path = next(results.rglob("checkpoint_final.pth"))
    plans = PlansManager(str(path.parents[1] / "plans.json"))
    network = nnUNetTrainerBN.build_network_architecture(
        plans, plans.get_configuration("3d_fullres"), 1, 2, False
    )
    checkpoint = torch.load(path, weights_only=False)
    torch.save(
        checkpoint | {"network_weights": network.state_dict(), "trainer_name": "nnUNetTrainerBN"},
        path,
    )
    loaded, inputs = (
        model_for(get_task("vs"), results).network._parts[0],
        torch.randn(1, 1, 16, 32, 32),
    )
    assert torch.allclose(loaded.eval()(inputs), network.eval()(inputs), atol=1e-5)
