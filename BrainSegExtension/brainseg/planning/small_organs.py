"""The small organs of one side of the skull base, each with the reason if it cannot be drawn."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import torch

from brainseg.anatomy import atlas
from brainseg.anatomy.regions import Anatomy
from brainseg.core import geometry
from brainseg.core.geometry import Vector
from brainseg.core.grids import Grid, Mask, Volume, image_of, resample, values_on
from brainseg.networks.device import Runner
from brainseg.networks.model import Model, bundled_model
from brainseg.networks.tensors import blur, grid_points
from brainseg.planning.optic_nerve import followed_nerve
from brainseg.planning.organs import largest_solid
from brainseg.planning.small_organs_input import small_organs_input

NOT_SHOWN = "too little of it is in view"
_NOT_FOUND = "it could not be made out"
# Each organ's least whole volume in cm³, and the thickest slices in mm that can show it.
_LIMITS = {
    "eye": (5.0, 4.0),
    "lens": (0.08, 3.0),
    "optic_nerve": (0.3, 4.0),
    "chiasm": (0.15, 4.0),
    "cochlea": (0.03, 3.0),
    "hippocampus": (0.8, 8.0),
}
_USUAL_COCHLEA_CM3, _FAINTEST_COCHLEA = 0.065, 0.3
# The centre and the size of a crop on the left of the standard frame.
Box = tuple[Vector, Vector]
_SKULL_BASE: Box = (22, -40, 6), (62, 134, 62)
EAR: Box = (22, -3, -4), (54, 54, 46)


@dataclass(frozen=True)
class Crop:
    """The network's outputs for one side. The right is sampled mirrored, so x runs outward."""

    grid: Grid
    maps: dict[str, Volume]
    blank: Mask
    """Beside what the image does not reach, or what was blanked out of it."""
    lateral: Mask

    def image(self, values: Volume) -> sitk.Image:
        return image_of(values.astype(np.float32), self.grid.to_patient)


def small_organs_model() -> Model:
    return bundled_model("small-organs")


def crop_of(image: sitk.Image, head: Anatomy, side: str, box: Box, t2: bool, run: Runner) -> Crop:
    model, mirror = small_organs_model(), np.diag([atlas.SIDES[side], 1, 1, 1])
    spacing, multiple = model.card.spacing_mm, model.network.size_multiple
    scale = np.cbrt(np.linalg.det(head.atlas_to_patient))
    size = (np.ceil(np.multiply(box[1], scale) / spacing / multiple) * multiple).astype(int)
    centre = geometry.affine(np.eye(3), np.multiply(box[0], scale))
    grid = Grid.centred(size.tolist(), spacing, head.pose @ mirror @ centre)
    values = values_on(image, grid)
    relative = np.nan_to_num((values - head.air_level) / head.level(*atlas.BRAIN))
    to_standard = np.linalg.inv(head.atlas_to_patient @ mirror) @ grid.to_patient
    positions = grid_points(relative.shape, to_standard, torch.device("cpu"))
    output = run(model.network, small_organs_input(torch.from_numpy(relative), positions, t2))
    probabilities = torch.threshold_(output.contiguous().sigmoid_(), 1e-3, 0).numpy()
    empty = torch.from_numpy(~(values > np.nanmin(values, initial=np.inf))).float()
    blank = blur((blur(empty, (1.5,) * 3) > 0.9).float(), (2,) * 3) > 0.08
    maps = dict(zip(model.card.outputs, probabilities * ~np.isnan(values), strict=True))
    return Crop(grid, maps, blank.numpy(), positions[0].numpy() > 0)


def find_small_organs(
    image: sitk.Image, head: Anatomy, wanted: Collection[str], t2: bool, run: Runner
) -> dict[str, sitk.Image | str]:
    """By structure key, a probability image or the reason why there is none."""
    kinds = {kind for kind in _LIMITS if any(key.startswith(kind) for key in wanted)}
    thickness = max(image.GetSpacing())
    too_thick = f"slices {thickness:.1f} mm apart are too thick to show it"
    found: dict[str, sitk.Image | str] = {
        key: too_thick for kind in kinds for key in wanted if key.startswith(kind)
    }
    if not (kinds := {kind for kind in kinds if thickness <= _LIMITS[kind][1] + 0.05}):
        return found
    box = EAR if kinds == {"cochlea"} else _SKULL_BASE
    crops = {side: crop_of(image, head, side, box, t2, run) for side in atlas.SIDES}
    for side, other in (("left", "right"), ("right", "left")):
        crop = crops[side]
        maps = {kind: largest_solid(crop.maps[kind] * crop.lateral) for kind in kinds}
        if "chiasm" in kinds:  # each side sees its own half best
            theirs = resample(crops[other].image(crops[other].maps["chiasm"]), crop.grid)
            whole = np.where(crop.lateral, crop.maps["chiasm"], sitk.GetArrayViewFromImage(theirs))
            maps["chiasm"] = largest_solid(whole)
        if "optic_nerve" in kinds:
            eye, nerve = (crop.maps[kind] * crop.lateral for kind in ("eye", "optic_nerve"))
            maps["optic_nerve"] = followed_nerve(nerve, largest_solid(eye), maps["chiasm"])
        if "cochlea" in kinds:
            maps["cochlea"] = whole_cochlea(crop.maps["cochlea"], crop.grid)
        for kind in kinds:
            key = kind if kind == "chiasm" else f"{kind}_{side[0]}"
            found[key] = _judged(kind, maps[kind], crop)
    return {key: found[key] for key in found if key in wanted}


def whole_cochlea(probability: Volume, grid: Grid) -> Volume:
    """On T1 it is faint, and only its middle may be sure. It then gets the usual size."""
    if probability.max() < _FAINTEST_COCHLEA:
        return np.zeros_like(probability)
    peak = np.unravel_index(probability.argmax(), probability.shape)
    near, box = np.zeros_like(probability), tuple(slice(max(at - 5, 0), at + 6) for at in peak)
    near[box] = probability[box]
    level = np.sort(near[box].ravel())[-round(1000 * _USUAL_COCHLEA_CM3 / grid.spacing[0] ** 3)]
    return largest_solid((near * 0.5 / np.clip(level, 0.02, 0.5)).clip(0, 1))


def _judged(kind: str, probability: Volume, crop: Crop) -> sitk.Image | str:
    inside = probability > 0.5
    if inside.any() and crop.blank[inside].mean() > 0.02:
        return NOT_SHOWN
    if inside.sum() * crop.grid.spacing[0] ** 3 / 1000 >= _LIMITS[kind][0]:
        return crop.image(probability)
    return NOT_SHOWN if crop.blank.mean() > 0.02 and kind != "hippocampus" else _NOT_FOUND
