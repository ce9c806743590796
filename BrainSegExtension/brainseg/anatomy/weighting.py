"""Whether an image is a T1, a T2 or a FLAIR, from the inside of its skull alone."""

import numpy as np
import SimpleITK as sitk
import torch

from brainseg.anatomy.regions import Anatomy
from brainseg.anatomy.weighting_input import WEIGHTINGS, weighting_input
from brainseg.core import geometry
from brainseg.core.grids import Grid, values_on
from brainseg.networks.device import Runner
from brainseg.networks.model import bundled_model

_CENTRE, _SIZE = (0, -5, 26), (40, 48, 40)


def weighting_of(image: sitk.Image, head: Anatomy, run: Runner) -> dict[str, float]:
    """The log of the probability of each of `WEIGHTINGS`."""
    model = bundled_model("weighting")
    grid = Grid.centred(
        _SIZE, model.card.spacing_mm, head.pose @ geometry.affine(np.eye(3), _CENTRE)
    )
    values = torch.from_numpy(values_on(image, grid) - np.float32(head.air_level))
    inside = torch.from_numpy(values_on(head.intracranial, grid) > 0.85) & ~values.isnan()
    logits = run(model.network, weighting_input(values.nan_to_num(), inside))
    return dict(zip(WEIGHTINGS, logits[:, inside].mean(1).log_softmax(0).tolist(), strict=True))
