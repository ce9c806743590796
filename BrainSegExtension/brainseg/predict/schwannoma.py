"""Contour a schwannoma in a fine crop around each internal auditory canal."""

import numpy as np
import SimpleITK as sitk
import torch
from numpy.typing import NDArray

from brainseg import atlas
from brainseg.align.grids import Grid, image_of, resample, values_on
from brainseg.atlas import Region
from brainseg.errors import CannotJudgeError
from brainseg.networks.inputs import canal_input, grid_points
from brainseg.predict.contrast import check_t1_weighted, shows_contrast_agent
from brainseg.predict.job import Job, Prediction
from brainseg.result import Finding
from brainseg.structures.masks import Piece, cropped, keep_pieces

# The left crop in the standard frame. It holds a 4.5 cm tumour that crosses the midline.
_CROP_CENTRE = (18.0, -1.0, -3.0)
_CROP_MM = np.array([70.0, 64.0, 57.0])

_THICKEST_SLICE_MM = 4.0
_THICK_SLICE_MM = 2.05
_CANAL_MARGIN_MM = 4.0
_SMALLEST_CM3 = 0.01
_CONFIDENT = 0.9
_FURTHEST_FROM_CANAL_MM = 12.0
_ENHANCING = 1.25


def predict(job: Job) -> Prediction:
    findings = _check_slices(job)
    check_t1_weighted(job.anatomy)
    seen = [side for side in atlas.SIDES if _shows_canal(job, side)]
    if not (seen and job.anatomy.level(Region.BRAINSTEM, Region.CEREBELLUM) > 0):
        raise CannotJudgeError(
            "The field of view misses both internal auditory canals, so it cannot be judged for "
            "schwannoma."
        )
    crops, brightness = [], 0.0
    unjudged = [side for side in atlas.SIDES if side not in seen]
    for side in seen:
        probability, relative = canal_probability(job, side)
        kept, doubtful = _keep_tumour(probability, job, side)
        if (inside := sitk.GetArrayViewFromImage(kept) > 0.5).any():
            crops.append(_tumour_alone(kept))
            brightness = max(brightness, float(np.quantile(relative[inside], 0.75)))
        elif _is_blanked(job, side):
            unjudged.append(side)
        elif doubtful:
            message = f"A spot at the {side} canal was too uncertain to contour. Look at it."
            findings.append(Finding("doubtful_spot", message))
    if unjudged:
        message = f"The image misses the {' and '.join(unjudged)} internal auditory canal"
        if not crops:
            raise CannotJudgeError(f"{message} (cropped or masked out), so it cannot be judged.")
        findings.append(Finding("side_not_judged", f"{message}. That side was not judged."))
    findings += _check_contrast(job, brightness)

    corners = [Grid.of(crop).corners for crop in crops] or [job.grid.corners[:1]]
    part = job.grid.around(np.concatenate(corners))
    merged = part.blank(sitk.sitkFloat32)
    for crop in crops:
        # Linear interpolation would shrink the smallest tumours.
        merged = sitk.Maximum(merged, resample(crop, part, sitk.sitkBSpline))
    return Prediction({"schwannoma": merged}, findings)


def canal_probability(job: Job, side: str) -> tuple[sitk.Image, NDArray[np.float32]]:
    """The network's output for one side, and the intensities that it saw.

    The right side is sampled mirrored, so the network only ever sees a left canal.
    """
    anatomy, spacing, multiple = (
        job.anatomy,
        job.model.card.spacing_mm,
        job.model.network.size_multiple,
    )
    mirror = np.diag([atlas.SIDES[side], 1, 1, 1])
    size = (np.ceil(_CROP_MM / spacing / multiple - 0.1) * multiple).astype(int).tolist()
    grid = Grid.centred(
        size, spacing, anatomy.pose @ mirror @ atlas.affine(np.eye(3), _CROP_CENTRE)
    )
    brain = anatomy.level(Region.BRAINSTEM, Region.CEREBELLUM)
    relative = np.nan_to_num((values_on(job.images["t1c"], grid) - anatomy.air_level) / brain)
    to_standard = np.linalg.inv(anatomy.atlas_to_patient @ mirror) @ grid.to_patient
    positions = grid_points(relative.shape, to_standard, torch.device("cpu"))
    logits = job.run(job.model.network, canal_input(torch.from_numpy(relative), positions))
    return image_of(logits[0].sigmoid().numpy(), grid.to_patient), relative


def _canal(job: Job, side: str) -> atlas.Matrix:
    line = np.linspace(atlas.CANAL_OPENING, atlas.CANAL_FUNDUS, 5) * (atlas.SIDES[side], 1, 1)
    return atlas.apply(job.anatomy.atlas_to_patient, line)


def _shows_canal(job: Job, side: str) -> bool:
    around = _canal(job, side).mean(0) + _CANAL_MARGIN_MM * np.vstack([np.eye(3), -np.eye(3)])
    return bool(job.grid.contains(around).all())


def _is_blanked(job: Job, side: str) -> bool:
    """Skull stripping and padding leave one value where even bone would show noise."""
    fundus = atlas.affine(np.eye(3), _canal(job, side)[-1])
    values = values_on(job.images["t1c"], Grid.centred((7, 7, 7), 1.0, fundus))
    return bool((values == np.nanmin(values)).mean() > 0.9)


def _keep_tumour(probability: sitk.Image, job: Job, side: str) -> tuple[sitk.Image, bool]:
    """Drop parts that are tiny, unsure or away from the canal; say if one was only unsure."""
    values, to_patient = sitk.GetArrayFromImage(probability), Grid.of(probability).to_patient
    peaks = []

    def is_tumour(piece: Piece, inside: NDArray[np.bool_]) -> bool:
        points = atlas.apply(to_patient, np.argwhere(inside)[:, ::-1])
        distance = np.linalg.norm(points[:, None] - _canal(job, side), axis=2).min()
        if piece.volume_cm3 < _SMALLEST_CM3 or distance > _FURTHEST_FROM_CANAL_MM:
            return False
        peaks.append(float(values[inside].max()))
        return peaks[-1] > _CONFIDENT

    return keep_pieces(probability, is_tumour), any(peak <= _CONFIDENT for peak in peaks)


def _tumour_alone(probability: sitk.Image) -> sitk.Image:
    """Only the tumour and its soft edge, so that a spline cannot lift anything else above 0.5."""
    grid = Grid.of(probability).around(Grid.of(cropped(probability > 0.5)).corners, margin=4)
    near = resample(probability, grid, sitk.sitkNearestNeighbor)
    return sitk.Mask(near, sitk.BinaryDilate(near > 0.5, [2, 2, 2]))


def _check_slices(job: Job) -> list[Finding]:
    thickness = max(job.grid.spacing)
    if thickness > _THICKEST_SLICE_MM + 0.05:
        raise CannotJudgeError(
            f"Slices {thickness:.1f} mm apart are too thick to judge for schwannoma. "
            f"The limit is {_THICKEST_SLICE_MM:g} mm, and 1.5 mm or less is best."
        )
    if thickness > _THICK_SLICE_MM:
        return [
            Finding(
                "thick_slices",
                f"Slices are {thickness:.1f} mm apart: a small tumour can be missed, and volumes "
                "are rough.",
            )
        ]
    return []


def _check_contrast(job: Job, lesion_brightness: float) -> list[Finding]:
    if shows_contrast_agent(job.images["t1c"], job.anatomy):
        return []
    if lesion_brightness < _ENHANCING:
        raise CannotJudgeError(
            "This image cannot be judged for schwannoma: no contrast agent shows in its venous "
            "sinuses. A T1 with contrast agent that covers the posterior fossa is needed."
        )
    return [
        Finding(
            "contrast_unconfirmed",
            "No contrast agent shows in the venous sinuses. Check that the contoured lesion "
            "enhances.",
        )
    ]
