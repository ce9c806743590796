"""`NAME SCRATCH IMAGE...` runs a pipeline that BrainSeg is timed against, in eager float32.

The weights are random, which changes nothing about the time. None of them registers the images or
writes contours, so the comparison favours them.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from brainseg.networks.ermis import DenseSlices
from brainseg.networks.wang import AttentionUNet


def _read(paths: list[str]) -> list[sitk.Image]:
    return [
        sitk.ReadImage(
            sitk.ImageSeriesReader.GetGDCMSeriesFileNames(path) if Path(path).is_dir() else path
        )
        for path in paths
    ]


def _standardised(paths: list[str], spacing: list[float], size: list[int] | None) -> Tensor:
    """(channel, z, y, x) on a grid of `size`, or on all of the first image."""
    images = _read(paths)
    first = images[0]
    size = (
        size or (np.multiply(first.GetSize(), first.GetSpacing()) // spacing).astype(int).tolist()
    )
    grid = (
        size,
        sitk.Transform(),
        sitk.sitkLinear,
        first.GetOrigin(),
        spacing,
        first.GetDirection(),
    )
    arrays = [sitk.GetArrayFromImage(sitk.Resample(x, *grid)).astype(np.float32) for x in images]
    return torch.from_numpy(np.stack([(array - array.mean()) / array.std() for array in arrays]))


def _in_float32(network: torch.nn.Module, inputs: Tensor) -> Tensor:
    return network(inputs[None])[0]


def wang(_: Path, paths: list[str]) -> None:
    """At the paper's 0.8 x 0.8 x 0.75 mm for the public cohort."""
    network = AttentionUNet(1, 1, attention=True, deep_supervision=True).eval()
    network.logits_of(_standardised(paths, [0.82, 0.82, 0.75], None), _in_float32)


def ermis(_: Path, paths: list[str]) -> None:
    """200 slices of 200 x 200 in each of three planes."""
    DenseSlices(4, 1).eval().logits_of(_standardised(paths, [1, 1, 1], [200] * 3), _in_float32)


def nnunet_plan(scratch: Path, paths: list[str]) -> None:
    """Not timed: nnU-Net's own planner makes its default 3D configuration for the exam, at 1 mm."""
    os.environ |= {
        f"nnUNet_{name}": str(scratch / name) for name in ("raw", "preprocessed", "results")
    }
    from nnunetv2.experiment_planning import plan_and_preprocess_api as api
    from nnunetv2.run.run_training import get_trainer_from_args

    raw, images = scratch / "raw/Dataset001_Exam", _read(paths)
    for folder in ("imagesTr", "labelsTr"):
        (raw / folder).mkdir(parents=True)
    for number, image in enumerate(images):
        sitk.WriteImage(image, raw / f"imagesTr/exam_{number:04}.nii.gz")
    sitk.WriteImage(sitk.OtsuThreshold(images[0], 0, 1), raw / "labelsTr/exam.nii.gz")
    channels = {str(number): "MR" for number in range(len(images))}
    dataset = {"channel_names": channels, "labels": {"background": 0, "tumour": 1}}
    (raw / "dataset.json").write_text(
        json.dumps(dataset | {"numTraining": 1, "file_ending": ".nii.gz"})
    )
    api.extract_fingerprints([1], num_processes=1)
    api.plan_experiments([1], overwrite_target_spacing=(1, 1, 1))
    api.preprocess([1], configurations=["3d_fullres"], num_processes=[1])
    trainer = get_trainer_from_args("1", "3d_fullres", "all", device=torch.device("cpu"))
    trainer.initialize()
    trainer.inference_allowed_mirroring_axes = None
    trainer.save_checkpoint(f"{trainer.output_folder}/checkpoint_final.pth")
    for name, content in (
        ("plans", trainer.plans_manager.plans),
        ("dataset", trainer.dataset_json),
    ):
        Path(trainer.output_folder_base, f"{name}.json").write_text(json.dumps(content))
    print(f"patches of {trainer.configuration_manager.patch_size}")


def nnunet(scratch: Path, _: list[str]) -> None:
    """The real predictor, with one fold and no mirroring."""
    from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIO
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    predictor = nnUNetPredictor(use_mirroring=False, device=torch.device("cpu"), allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(str(next(scratch.glob("results/*/*"))), ["all"])
    image, about = SimpleITKIO().read_images(sorted(map(str, scratch.glob("raw/*/imagesTr/*"))))
    predictor.predict_single_npy_array(image, about, None, str(scratch / "mask"))


if __name__ == "__main__":
    pipelines = {each.__name__: each for each in (wang, ermis, nnunet_plan, nnunet)}
    with torch.no_grad():
        pipelines[sys.argv[1]](Path(sys.argv[2]), sys.argv[3:])
