"""Contour the resection cavity and the tumour tissues, inside the skull, in one pass."""

import numpy as np
import SimpleITK as sitk
import torch
from numpy.typing import NDArray

from brainseg import atlas
from brainseg.align.grids import Grid, image_of, resample, values_on
from brainseg.errors import CannotJudgeError
from brainseg.networks.inputs import brain_input, grid_points
from brainseg.predict.contrast import (
    check_not_swapped,
    check_t1_weighted,
    mistaken_sequences,
    shows_contrast_agent,
)
from brainseg.predict.job import Job, Prediction
from brainseg.result import Finding
from brainseg.structures.masks import cropped, keep_pieces, volume_cm3

Volume = NDArray[np.float32]

_THICKEST_SLICE_MM = 8.0
_WHOLE_BRAIN_CM3 = 850
# The mask reaches a little past the skull's inner surface, so that it never shaves a cavity.
_INSIDE_FROM, _INSIDE_TO = 0.15, 0.45
# The smallest part of each structure that is kept, and the confidence that its best half needs.
_KEPT = {"cavity": (0.5, 0.9), "core": (0.05, 0.7), "flair": (0.3, 0.7)}


def predict(job: Job) -> Prediction:
    if max(job.grid.spacing) > _THICKEST_SLICE_MM + 0.05:
        raise CannotJudgeError(
            f"Slices {max(job.grid.spacing):.1f} mm apart are too thick to judge. The limit is "
            f"{_THICKEST_SLICE_MM:g} mm."
        )
    check_t1_weighted(job.anatomy)
    grid = _brain_grid(job)
    intracranial = np.nan_to_num(values_on(job.anatomy.intracranial, grid))
    sequences = {
        name: _relative_to_brain(job, name, grid, intracranial > 0.9) for name in job.images
    }
    inside = np.clip((intracranial - _INSIDE_FROM) / (_INSIDE_TO - _INSIDE_FROM), 0, 1) * ~np.isnan(
        sequences["t1c"]
    )

    brain = {name: np.nan_to_num(values[intracranial > 0.9]) for name, values in sequences.items()}
    mistaken = mistaken_sequences(job.heads, brain)
    findings = list(mistaken.values())
    for name in mistaken:
        del sequences[name], brain[name]
    check_not_swapped(job, brain)

    maps = _consistent(_probabilities(job, grid, sequences, inside), grid)
    enhancing_cm3 = (maps["enhancing"] > 0.5).sum() * grid.spacing[0] ** 3 / 1000
    if enhancing_cm3 < 1 and not shows_contrast_agent(job.images["t1c"], job.anatomy):
        message = (
            "No contrast agent shows in the T1 with contrast, so enhancing tumour cannot be judged."
        )
        findings.append(Finding("contrast_unconfirmed", message))
    if not sequences.keys() & {"flair", "t2"}:
        del maps["flair"]
        findings.append(
            Finding(
                "flair_not_drawn", "The FLAIR abnormality was not drawn: it needs a FLAIR or a T2."
            )
        )
    if volume_cm3(job.anatomy.intracranial > 0.5) < _WHOLE_BRAIN_CM3:
        message = "The field of view covers only part of the brain"
        if not any((values > 0.5).any() for values in maps.values()):
            raise CannotJudgeError(
                f"{message}, so it cannot be judged. Nothing was found in that part."
            )
        findings.append(Finding("partial_brain", f"{message}. The rest was not judged."))
    return Prediction(
        {
            key: _on_reference(image_of(values, grid.to_patient), job.grid)
            for key, values in maps.items()
        },
        findings,
    )


def _brain_grid(job: Job) -> Grid:
    """Just covers the brain, in the head's own axes."""
    anatomy, spacing, multiple = (
        job.anatomy,
        job.model.card.spacing_mm,
        job.model.network.size_multiple,
    )
    voxels = np.argwhere(sitk.GetArrayFromImage(anatomy.intracranial) > _INSIDE_FROM)[:, ::-1]
    points = atlas.apply(np.linalg.inv(anatomy.pose) @ anatomy.grid.to_patient, voxels)
    size = np.ceil((np.ptp(points, axis=0) + 6) / spacing / multiple) * multiple
    centre = atlas.affine(np.eye(3), (points.min(0) + points.max(0)) / 2)
    return Grid.centred(size.astype(int).tolist(), spacing, anatomy.pose @ centre)


def _relative_to_brain(job: Job, name: str, grid: Grid, brain: NDArray[np.bool_]) -> Volume:
    values = values_on(job.images[name], grid) - job.heads[name].air_level
    return np.asarray(values / np.median(values[brain & (values > 0)]))


def _probabilities(
    job: Job, grid: Grid, sequences: dict[str, Volume], inside: Volume
) -> dict[str, Volume]:
    card, absent = job.model.card, np.zeros_like(inside)
    channels = torch.from_numpy(
        np.stack([sequences.get(name, absent) for name in card.inputs])
    ).nan_to_num()
    to_standard = np.linalg.inv(job.anatomy.atlas_to_patient) @ grid.to_patient
    positions = grid_points(inside.shape, to_standard, torch.device("cpu"))
    logits = job.run(job.model.network, brain_input(channels, torch.from_numpy(inside), positions))
    return dict(zip(card.outputs, logits.sigmoid().numpy() * (inside > 0), strict=True))


def _consistent(maps: dict[str, Volume], grid: Grid) -> dict[str, Volume]:
    """Drop specks; keep enhancing within core, core within flair, and all out of the cavity."""

    def kept(key: str, values: Volume) -> Volume:
        smallest, confidence = _KEPT[key]
        image = keep_pieces(
            image_of(values, grid.to_patient),
            lambda piece, inside: (
                piece.volume_cm3 >= smallest
                and float(np.quantile(values[inside], 0.75)) > confidence
            ),
        )
        return sitk.GetArrayFromImage(image)

    cavity = kept("cavity", maps["cavity"])
    core = kept("core", np.minimum(np.maximum(maps["core"], maps["enhancing"]), 1 - cavity))
    flair = np.maximum(kept("flair", np.minimum(maps["flair"], 1 - cavity)), core)
    return {
        "cavity": cavity,
        "enhancing": np.minimum(maps["enhancing"], core),
        "core": core,
        "flair": flair,
    }


def _on_reference(probability: sitk.Image, reference: Grid) -> sitk.Image:
    """Only the part that holds anything: the reference grid may be very fine."""
    some = probability > 0.1
    corners = Grid.of(cropped(some)).corners if volume_cm3(some) else reference.corners[:1]
    return resample(probability, reference.around(corners, margin=3))
