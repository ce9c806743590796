"""Contour a schwannoma in a fine crop around each internal auditory canal."""

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg import atlas
from brainseg.align.grids import Grid, image_of, resample, values_on
from brainseg.atlas import Region
from brainseg.errors import CannotJudgeError
from brainseg.predict.contrast import check_not_flair, check_t1_weighted, shows_contrast_agent
from brainseg.predict.job import Job, Prediction
from brainseg.predict.published import published_probabilities
from brainseg.predict.views import View, canal_view, probabilities_in
from brainseg.result import Finding
from brainseg.structures.masks import Piece, cropped, keep_pieces, volume_cm3

_SPACING_MM = 0.8
_THICKEST_SLICE_MM = 4.0
_THICK_SLICE_MM = 2.05
_CANAL_MARGIN_MM = 4.0
_SMALLEST_CM3 = 0.01
_CONFIDENT = 0.9
_FURTHEST_FROM_CANAL_MM = 12.0
_ENHANCING = 1.25


def predict(job: Job) -> Prediction:
    views, findings = judged_views(job)
    unjudged = [side for side in atlas.SIDES if side not in views]
    published = {} if job.model.card.kind == "unet" else published_probabilities(job)
    crops: dict[str, list[sitk.Image]] = {key: [] for key in job.model.card.outputs}
    brightness = None
    for side, view in views.items():
        if published:
            maps = {key: np.nan_to_num(values_on(on, view.grid)) for key, on in published.items()}
        else:
            maps = probabilities_in(view, job)
        images = {key: image_of(values, view.grid.to_patient) for key, values in maps.items()}
        tumour, doubtful = images.get("schwannoma", view.grid.blank(sitk.sitkFloat32)), False
        if "schwannoma" in images and not published:
            tumour, doubtful = _keep_tumour(tumour, job, side)
            images["schwannoma"] = tumour
        for key, probability in images.items():
            crops[key] += [_alone(probability)] if volume_cm3(probability > 0.5) else []
        if (inside := sitk.GetArrayViewFromImage(tumour) > 0.5).any():
            brightness = max(brightness or 0, float(np.quantile(view.channels[0][inside], 0.75)))
        elif _is_blanked(job, side):
            unjudged.append(side)
        elif doubtful:
            message = f"A spot at the {side} canal was too uncertain to contour. Look at it."
            findings.append(Finding("doubtful_spot", message))
    if unjudged:
        message = f"The image misses the {' and '.join(unjudged)} internal auditory canal"
        if brightness is None:
            raise CannotJudgeError(f"{message} (cropped or masked out), so it cannot be judged.")
        findings.append(Finding("side_not_judged", f"{message}. That side was not judged."))
    findings += _check_contrast(job, brightness or 0)
    merged = published or {key: _merged(parts, job.grid) for key, parts in crops.items()}
    return Prediction(merged, findings)


def judged_views(job: Job) -> tuple[dict[str, View], list[Finding]]:
    """Each canal that the image shows, by side. Refuses an image that cannot be judged."""
    findings = _check_slices(job)
    check_t1_weighted(job.anatomy)
    check_not_flair(job)
    seen = [side for side in atlas.SIDES if _shows_canal(job, side)]
    if not (seen and job.anatomy.level(Region.BRAINSTEM, Region.CEREBELLUM) > 0):
        raise CannotJudgeError(
            "The field of view misses both internal auditory canals, so it cannot be judged for "
            "schwannoma."
        )
    return {side: canal_view(job, side, *job.sampling(_SPACING_MM)) for side in seen}, findings


def _merged(crops: list[sitk.Image], grid: Grid) -> sitk.Image:
    corners = [Grid.of(crop).corners for crop in crops] or [grid.corners[:1]]
    part = grid.around(np.concatenate(corners))
    merged = part.blank(sitk.sitkFloat32)
    for crop in crops:
        # Linear interpolation would shrink the smallest tumours.
        merged = sitk.Maximum(merged, resample(crop, part, sitk.sitkBSpline))
    return merged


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


def _alone(probability: sitk.Image) -> sitk.Image:
    """Only the structure and its soft edge, so that a spline lifts nothing else above 0.5."""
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
