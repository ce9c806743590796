"""Contour a schwannoma in a fine crop around each internal auditory canal."""

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg.anatomy import atlas
from brainseg.anatomy.atlas import Region
from brainseg.core import geometry
from brainseg.core.errors import CannotJudgeError
from brainseg.core.findings import Finding, point_of
from brainseg.core.grids import Grid, image_of, resample, values_on
from brainseg.core.masks import Piece, cropped, keep_pieces, volume_cm3
from brainseg.networks.device import Runner
from brainseg.networks.model import Model
from brainseg.tasks.contrast import check_not_flair, check_t1_weighted, check_t2_weighted
from brainseg.tasks.contrast_agent import shows_contrast_agent
from brainseg.tasks.exam import AlignedExam, Prediction, View
from brainseg.tasks.image_quality import quality_findings
from brainseg.tasks.published import published_probabilities
from brainseg.tasks.schwannoma.canals import canal_line, shows_canal
from brainseg.tasks.task import Task
from brainseg.tasks.views import probabilities_in, sampling_for

_SPACING_MM = 0.8
_THICKEST_SLICE_MM = 4.0
_THICK_SLICE_MM = 2.05
_SMALLEST_CM3, _SMALLEST_MASS_CM3 = 0.01, 0.1
_CONFIDENT = 0.9
# On T2, a nerve that is cut at a slant looks like a very small tumour.
_LEAST_MEAN = {"t1c": 0.0, "t2": 0.76}
_FURTHEST_FROM_CANAL_MM = 12.0
_ENHANCING = 1.25


# The left crop in the standard frame. It holds a 4.5 cm tumour that crosses the midline.
_CROP_CENTRE = (18.0, -1.0, -3.0)
_CROP_MM = np.array([70.0, 64.0, 57.0])


def predict(task: Task, exam: AlignedExam, model: Model, run: Runner) -> Prediction:
    views, findings = checked_views(exam, model)
    unjudged = [side for side in atlas.SIDES if side not in views]
    published = {} if model.card.kind == "unet" else published_probabilities(task, exam, model, run)
    crops: dict[str, list[sitk.Image]] = {key: [] for key in model.card.outputs}
    brightness, name = None, _sequence_for(model)
    for side, view in views.items():
        if published:
            maps = {key: np.nan_to_num(values_on(on, view.grid)) for key, on in published.items()}
        else:
            maps = probabilities_in(view, task, model, run, exam.operated)
        images = {key: image_of(values, view.grid.to_patient) for key, values in maps.items()}
        tumour = images.get("schwannoma", view.grid.blank(sitk.sitkFloat32))
        doubtful: list[Finding] = []
        if "schwannoma" in images and not published:
            tumour, doubtful = _keep_tumour(tumour, exam, side, _LEAST_MEAN[name])
            images["schwannoma"] = tumour
        for key, probability in images.items():
            crops[key] += [_alone(probability)] if volume_cm3(probability > 0.5) else []
        if (inside := sitk.GetArrayViewFromImage(tumour) > 0.5).any():
            brightness = max(brightness or 0, float(np.quantile(view.channels[0][inside], 0.75)))
        elif _is_blanked(exam, name, side):
            unjudged.append(side)
        else:
            findings += doubtful
    if brightness is not None:  # beside a tumour, it is nearly always a sinus
        findings = [finding for finding in findings if finding.code != "mass_off_canal"]
    if unjudged:
        message = f"The image misses the {' and '.join(unjudged)} internal auditory canal"
        if brightness is None:
            raise CannotJudgeError(f"{message} (cropped or masked out), so it cannot be judged.")
        findings += [
            Finding("side_not_judged", f"{message}. That side was not judged.", side=side)
            for side in unjudged
        ]
    faults = quality_findings(exam.images[name], exam.heads[name], name)
    if name == "t1c":
        findings += _check_contrast(exam, brightness or 0, faults)
    elif (
        brightness is None and (thickness := max(exam.images[name].GetSpacing())) > _THICK_SLICE_MM
    ):
        raise _too_thick(name, thickness)
    findings += faults
    merged = published or {key: _merged(parts, exam.grid) for key, parts in crops.items()}
    return Prediction(merged, findings)


def _sequence_for(model: Model) -> str:
    return "t2" if "t2" in model.card.inputs and "t1c" not in model.card.inputs else "t1c"


def checked_views(exam: AlignedExam, model: Model) -> tuple[dict[str, View], list[Finding]]:
    """Each canal that the image shows, by side. Refuses an image that cannot be judged."""
    name = _sequence_for(model)
    grid, head = Grid.of(exam.images[name]), exam.heads[name]
    findings = _check_slices(name, max(grid.spacing))
    if name == "t2":
        check_t2_weighted(exam.images[name], head)
    else:
        check_t1_weighted(head)
        check_not_flair(exam)
    seen = [side for side in atlas.SIDES if shows_canal(exam.anatomy, grid, side)]
    if not (seen and head.level(Region.BRAINSTEM, Region.CEREBELLUM) > 0):
        raise CannotJudgeError(
            "The field of view misses both internal auditory canals, so it cannot be judged for "
            "schwannoma."
        )
    sampling = sampling_for(model, _SPACING_MM)
    return {side: canal_view(exam, name, side, *sampling) for side in seen}, findings


def canal_view(exam: AlignedExam, name: str, side: str, spacing: float, multiple: int) -> View:
    """One canal. The right is sampled mirrored, so a network sees only left canals."""
    anatomy, mirror = exam.anatomy, np.diag([atlas.SIDES[side], 1, 1, 1])
    size = (np.ceil(_CROP_MM / spacing / multiple - 0.1) * multiple).astype(int).tolist()
    centre = geometry.affine(np.eye(3), _CROP_CENTRE)
    grid = Grid.centred(size, spacing, anatomy.pose @ mirror @ centre)
    air, brain = (
        exam.heads[name].air_level,
        exam.heads[name].level(Region.BRAINSTEM, Region.CEREBELLUM),
    )
    relative = np.nan_to_num((values_on(exam.images[name], grid) - air) / brain)
    return View.of(grid, [relative], np.ones_like(relative), anatomy.atlas_to_patient @ mirror)


def _merged(crops: list[sitk.Image], grid: Grid) -> sitk.Image:
    corners = [Grid.of(crop).corners for crop in crops] or [grid.corners[:1]]
    part = grid.around(np.concatenate(corners))
    merged = part.blank(sitk.sitkFloat32)
    for crop in crops:
        # Linear interpolation would shrink the smallest tumours.
        merged = sitk.Maximum(merged, resample(crop, part, sitk.sitkBSpline))
    return merged


def _is_blanked(exam: AlignedExam, name: str, side: str) -> bool:
    """Skull stripping and padding leave one value where even bone would show noise."""
    fundus = geometry.affine(np.eye(3), canal_line(exam.anatomy, side)[-1])
    values = values_on(exam.images[name], Grid.centred((7, 7, 7), 1.0, fundus))
    return bool((values == np.nanmin(values)).mean() > 0.9)


def _keep_tumour(
    probability: sitk.Image, exam: AlignedExam, side: str, least_mean: float
) -> tuple[sitk.Image, list[Finding]]:
    """Drops parts that are tiny, unsure or away from the canal, and points to any worth a look."""
    values, to_patient = sitk.GetArrayFromImage(probability), Grid.of(probability).to_patient
    dropped: dict[str, Finding] = {}

    def is_tumour(piece: Piece, inside: NDArray[np.bool_]) -> bool:
        points = geometry.apply(to_patient, np.argwhere(inside)[:, ::-1])
        distance = np.linalg.norm(points[:, None] - canal_line(exam.anatomy, side), axis=2).min()
        near, sure = distance <= _FURTHEST_FROM_CANAL_MM, values[inside].max() > _CONFIDENT
        sure &= piece.volume_cm3 > _SMALLEST_MASS_CM3 or values[inside].mean() > least_mean
        if piece.volume_cm3 < (_SMALLEST_CM3 if near else _SMALLEST_MASS_CM3) or not (near or sure):
            return False
        if near and sure:
            return True
        code, message = "doubtful_spot", f"A spot at the {side} canal was too uncertain to contour."
        if sure:
            code = "mass_off_canal"
            message = f"A mass {distance:.0f} mm from the {side} canal was not drawn."
        place = point_of(points[values[inside].argmax()])
        dropped.setdefault(code, Finding(code, f"{message} Look at it.", "schwannoma", side, place))
        return False

    return keep_pieces(probability, is_tumour), list(dropped.values())


def _alone(probability: sitk.Image) -> sitk.Image:
    """Only the structure and its soft edge, so that a spline lifts nothing else above 0.5."""
    grid = Grid.of(probability).around(Grid.of(cropped(probability > 0.5)).corners, margin=4)
    near = resample(probability, grid, sitk.sitkNearestNeighbor)
    return sitk.Mask(near, sitk.BinaryDilate(near > 0.5, [2, 2, 2]))


def _too_thick(name: str, thickness: float) -> CannotJudgeError:
    if name == "t2":
        return CannotJudgeError(
            f"A T2 with slices {thickness:.1f} mm apart cannot rule a schwannoma out. A T1 with "
            "contrast agent is needed, or a T2 with slices of 2 mm or less, such as CISS or FIESTA."
        )
    return CannotJudgeError(
        f"Slices {thickness:.1f} mm apart are too thick to judge for schwannoma. "
        f"The limit is {_THICKEST_SLICE_MM:g} mm, and 1.5 mm or less is best."
    )


def _check_slices(name: str, thickness: float) -> list[Finding]:
    if thickness > _THICKEST_SLICE_MM + 0.05:
        raise _too_thick(name, thickness)
    if thickness > _THICK_SLICE_MM:
        return [
            Finding(
                "thick_slices",
                f"Slices are {thickness:.1f} mm apart: a small tumour can be missed, and volumes "
                "are rough.",
            )
        ]
    return []


def _check_contrast(
    exam: AlignedExam, lesion_brightness: float, faults: list[Finding]
) -> list[Finding]:
    if exam.contrast_confirmed or shows_contrast_agent(exam.images["t1c"], exam.anatomy):
        return []
    if lesion_brightness < _ENHANCING:
        raise CannotJudgeError(
            "This image cannot be judged for schwannoma: no contrast agent shows in its venous "
            "sinuses. A T1 with contrast agent that covers the posterior fossa is needed."
            + "".join(f" {fault.message}" for fault in faults)
        )
    return [
        Finding(
            "contrast_unconfirmed",
            "No contrast agent shows in the venous sinuses. Check that the contoured lesion "
            "enhances.",
        )
    ]
