"""Contour the resection cavity and the tumour tissues, inside the skull, in one pass."""

import numpy as np
import SimpleITK as sitk
import torch
from numpy.typing import NDArray

from brainseg import atlas
from brainseg.align.grids import Grid, Volume, image_of, resample, values_on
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
from brainseg.structures.masks import Piece, cropped, enclosed_by, keep_pieces, volume_cm3
from brainseg.tasks import MAPS_OF

_THICKEST_SLICE_MM = 8.0
_WIDEST_GAP_MM = 15.0
_WHOLE_BRAIN_CM3 = 850
# The edge of the mask, in probability of lying inside the skull. Lower would let marrow in.
_INSIDE_FROM, _INSIDE_TO = 0.35, 0.65
# The smallest part of each structure that is kept, and the confidence that its best quarter needs.
_KEPT = {"cavity": (0.5, 0.9), "core": (0.05, 0.7), "flair": (0.3, 0.7)}
# A part this large is shown however unsure the model is: missing it would be the worse error.
_ALWAYS_KEPT_CM3 = 5.0


def predict(job: Job) -> Prediction:
    grid, maps, findings = tissue_maps(job)
    # After treatment, the network takes oedema for the non-enhancing core that its labels include.
    walls = (maps["enhancing"] > 0.5) | (maps["cavity"] > 0.5)
    within = enclosed_by(image_of(walls.astype(np.uint8), grid.to_patient), _WIDEST_GAP_MM)
    maps["core"] = np.maximum(maps["core"] * sitk.GetArrayFromImage(within), maps["enhancing"])
    return Prediction(on_reference(maps, grid, job.grid), findings)


def tissue_maps(job: Job) -> tuple[Grid, dict[str, Volume], list[Finding]]:
    """The model's probabilities on a grid over the brain, and what limits them."""
    if (thickness := max(job.grid.spacing)) > _THICKEST_SLICE_MM + 0.05:
        raise CannotJudgeError(
            f"Slices {thickness:.1f} mm apart are too thick to judge. The limit is "
            f"{_THICKEST_SLICE_MM:g} mm."
        )
    check_t1_weighted(job.anatomy)
    grid = _brain_grid(job)
    intracranial = np.nan_to_num(values_on(job.anatomy.intracranial, grid))
    brain = intracranial > 0.9
    names = (name for name in job.model.card.inputs if name in job.images)
    sequences = {name: _relative_to_brain(job, name, grid, brain) for name in names}

    deep = values_on(sitk.BinaryErode(job.anatomy.intracranial > 0.5, [3, 3, 3]), grid) > 0.5
    samples = {name: np.nan_to_num(values[deep]) for name, values in sequences.items()}
    mistaken = mistaken_sequences(job.heads, samples)
    for name in mistaken:
        del sequences[name], samples[name]
    check_not_swapped(job, samples)

    inside = np.interp(intracranial, (_INSIDE_FROM, _INSIDE_TO), (0, 1)).astype(np.float32)
    inside[np.isnan(sequences["t1c"])] = 0
    maps = _consistent(_probabilities(job, grid, sequences, inside), grid)
    findings = list(mistaken.values())
    if not sequences.keys() & {"flair", "t2"}:
        del maps["flair"]
        message = "The FLAIR abnormality was not drawn: it needs a FLAIR or a T2."
        findings.append(Finding("flair_not_drawn", message))
    return grid, maps, findings + _limits_of_view(job, maps, grid)


def _limits_of_view(job: Job, maps: dict[str, Volume], grid: Grid) -> list[Finding]:
    findings = []
    enhancing_mm3 = (maps.get("enhancing", maps["core"]) > 0.5).sum() * grid.spacing[0] ** 3
    if enhancing_mm3 < 1000 and not shows_contrast_agent(job.images["t1c"], job.anatomy):
        message = "No contrast agent shows in the T1c, so enhancing tumour cannot be judged."
        findings.append(Finding("contrast_unconfirmed", message))
    if volume_cm3(job.anatomy.intracranial > 0.5) < _WHOLE_BRAIN_CM3:
        message = "The field of view covers only part of the brain"
        if not any((values > 0.5).any() for values in maps.values()):
            raise CannotJudgeError(f"{message}, so it cannot be judged.")
        findings.append(Finding("partial_brain", f"{message}. The rest was not judged."))
    return findings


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
    is_map = any(name in maps for maps in MAPS_OF.values())
    values = values_on(job.images[name], grid) - (0 if is_map else job.heads[name].air_level)
    return np.asarray(values / np.median(values[brain & (values > 0)]))


def _probabilities(
    job: Job, grid: Grid, sequences: dict[str, Volume], inside: Volume
) -> dict[str, Volume]:
    card, absent = job.model.card, np.full_like(inside, np.nan)
    channels = torch.from_numpy(np.stack([sequences.get(name, absent) for name in card.inputs]))
    to_standard = np.linalg.inv(job.anatomy.atlas_to_patient) @ grid.to_patient
    positions = grid_points(inside.shape, to_standard, torch.device("cpu"))
    logits = job.run(job.model.network, brain_input(channels, torch.from_numpy(inside), positions))
    return dict(zip(card.outputs, logits.sigmoid().numpy() * (inside > 0), strict=True))


def _consistent(maps: dict[str, Volume], grid: Grid) -> dict[str, Volume]:
    """Drop specks; keep enhancing within core, core within flair, and all out of the cavity."""

    def kept(key: str, values: Volume) -> Volume:
        smallest, confidence = _KEPT[key]

        def wanted(piece: Piece, inside: NDArray[np.bool_]) -> bool:
            sure = float(np.quantile(values[inside], 0.75)) > confidence
            return piece.volume_cm3 >= (smallest if sure else _ALWAYS_KEPT_CM3)

        return sitk.GetArrayFromImage(keep_pieces(image_of(values, grid.to_patient), wanted))

    # A site's GBM-DTI model may lack these two.
    cavity, enhancing = (maps.get(key, 0 * maps["core"]) for key in ("cavity", "enhancing"))
    cavity = kept("cavity", cavity)
    core = kept("core", np.minimum(np.maximum(maps["core"], enhancing), 1 - cavity))
    flair = np.maximum(kept("flair", np.minimum(maps["flair"], 1 - cavity)), core)
    tidied = {
        "cavity": cavity,
        "enhancing": np.minimum(enhancing, core),
        "core": core,
        "flair": flair,
    }
    return {key: tidied.get(key, values) for key, values in maps.items()}


def on_reference(maps: dict[str, Volume], grid: Grid, reference: Grid) -> dict[str, sitk.Image]:
    """Each on only the part of the reference grid that it needs; that grid may be very fine."""
    moved = {}
    for key, values in maps.items():
        probability = image_of(values, grid.to_patient)
        some = probability > 0.1
        corners = Grid.of(cropped(some)).corners if volume_cm3(some) else reference.corners[:1]
        moved[key] = resample(probability, reference.around(corners, margin=3))
    return moved
