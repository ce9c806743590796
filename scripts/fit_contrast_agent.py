"""Fit the check for contrast agent on the training scans, and measure it on the test scans."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from scipy.optimize import minimize

from brainseg.anatomy.head_finder import find_head
from brainseg.anatomy.regions import Anatomy
from brainseg.core.geometry import Matrix
from brainseg.core.grids import in_lps_order
from brainseg.io.image_file import read_image_file
from brainseg.networks.device import Runner
from brainseg.tasks.contrast_agent import shows_contrast_agent, signs_of_agent

_TRAINING = ("glioma/whole-head-train", "glioma/train", "heads/ixi-train")
_TEST = (
    "glioma/whole-head-test",
    "postop/test",
    "glioma/test",
    "glioma/dti",
    "glioma/unregistered",
    "heads/ixi-test",
)


def heads(
    data: Path, folders: Sequence[str], sequence: str
) -> Iterator[tuple[sitk.Image, Anatomy]]:
    for folder in folders:
        for path in sorted(data.glob(f"{folder}/*/{sequence}.nii.gz")):
            image = in_lps_order(read_image_file(path))
            yield image, find_head(image, Runner(torch.device("cpu")), sequence)


def fit(data: Path) -> None:
    rows = [
        (*signs, 1, 1 if sequence == "t1c" else -1)
        for sequence in ("t1c", "t1")
        for image, head in heads(data, _TRAINING, sequence)
        if (signs := signs_of_agent(image, head))
    ]
    signs_of, has_agent = np.array(rows)[:, :-1], np.array(rows)[:, -1]
    # The sella is held back: every plain whole head here is a gradient echo, with darker marrow.
    scale = np.array([0.1, 0.1, 1, 0.25, 0])

    def loss(weights: Matrix) -> float:
        misfit = np.logaddexp(0, -has_agent * (signs_of @ weights)).sum()
        return float(misfit + 0.3 * np.square(weights * scale).sum())

    weights = minimize(loss, np.zeros(len(scale))).x
    print(f"From {len(rows)} images, the weights and then the bias: {weights.round(2).tolist()}")
    for name, sign in (("with", 1), ("without", -1)):
        odds = np.sort((signs_of @ weights)[has_agent == sign])[::sign]
        print(f"The closest log odds {name} agent: {odds[:8].round(1).tolist()}")


def measure(data: Path) -> None:
    for sequence in ("t1c", "t1", "flair"):
        shown = [shows_contrast_agent(image, head) for image, head in heads(data, _TEST, sequence)]
        print(f"{sequence}: agent is seen in {sum(shown)} of {len(shown)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("fit", "measure"))
    parser.add_argument("--data", type=Path, required=True)
    options = parser.parse_args()
    (fit if options.what == "fit" else measure)(options.data)
