"""Four overlapping compartments: flair and core by the model, p and q by the model or by rule."""

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg.align.grids import Grid, Volume, image_of, values_on
from brainseg.align.rigid import Registration
from brainseg.atlas import Matrix, Region
from brainseg.errors import CannotJudgeError
from brainseg.predict.glioma import WIDEST_GAP_MM, judged_views, tissue_maps
from brainseg.predict.job import Job, Prediction
from brainseg.predict.price_rule import Brain, price_regions
from brainseg.result import Finding
from brainseg.structures.masks import enclosed_by, keep_pieces

__all__ = ["judged_views", "predict"]
_LEAST_COVERED = 0.95
_RINGED_SHARE = 0.6
_LEAST_CAVITY_MM3 = 1000


def predict(job: Job) -> Prediction:
    tissues = tissue_maps(job)
    grid, maps, findings = tissues.grid, dict(tissues.maps), tissues.findings
    if "p" not in job.images and "p" in job.model.card.inputs:
        maps = {key: values for key, values in maps.items() if key not in ("p", "q")}
    drawn: dict[str, Volume] = {}
    if "cavity" in maps and (maps["cavity"] > 0.5).any():
        if not tissues.published and maps.keys() >= {"core", "flair"}:
            maps |= _with_necrosis_in_core(maps, grid)
        # Beside the tumour, a GTV needs it. Elsewhere it is more often a wide fluid space.
        seen, by_core = maps["cavity"], _near(maps.get("core", 0 * maps["cavity"]) > 0.5, grid)
        kept = keep_pieces(
            image_of(seen, grid.to_patient), lambda _, part: bool(by_core[part].any())
        )
        beside, least = sitk.GetArrayFromImage(kept), _LEAST_CAVITY_MM3 / grid.spacing[0] ** 3
        if (beside > 0.5).sum() > least:
            drawn["cavity"] = beside
            message = "Something looks like a resection cavity, and is drawn as one."
            findings.append(Finding("cavity_seen", message))
        if (seen - beside > 0.5).sum() > least:
            message = (
                "Something looks like a resection cavity, and was left out of every structure."
            )
            findings.append(Finding("cavity_seen", message))
    by_rule: list[str] = [key for key in ("p", "q") if key not in maps and key in job.images]
    if by_rule and not maps.keys() >= {"core", "flair"}:
        by_rule = []  # the rule starts from both
    if by_rule:
        p, q = (values_on(job.images[name], grid) for name in ("p", "q"))
        brain = rule_brain(job, grid, maps)
        _check_is_p(p, brain)
        regions = price_regions(p, q, brain)
        maps |= {key: regions[key].astype(np.float32) for key in by_rule}
        for key in (key for key in by_rule if brain.flair.any() and not regions[key].any()):
            message = (
                f"The tumour's {key} is within Price's threshold of the other side, so no {key} "
                "region was drawn."
            )
            findings.append(Finding("threshold_not_met", message))
        if brain.flair.any() and (covered := (p[brain.flair] > 0).mean()) < _LEAST_COVERED:
            message = (
                f"The diffusion maps cover only {covered:.0%} of the lesion, so p and q are "
                "incomplete."
            )
            findings.append(Finding("partial_sequence", message))
        findings.append(
            Finding(
                "rule_based",
                "p and q are rule-based research volumes, not learned from clinicians' contours.",
            )
        )
    drawn |= {key: values for key, values in maps.items() if key not in ("enhancing", "cavity")}
    return Prediction(tissues.on(job.grid, drawn), findings, by_rule)


def _with_necrosis_in_core(maps: dict[str, Volume], grid: Grid) -> dict[str, Volume]:
    """This task is for unoperated tumours, so a "cavity" that the core rings is necrosis."""
    core = image_of((maps["core"] > 0.5).astype(np.uint8), grid.to_patient)
    ringed = sitk.GetArrayFromImage(enclosed_by(core, WIDEST_GAP_MM)) > 0
    cavity = image_of(maps["cavity"], grid.to_patient)
    kept = keep_pieces(cavity, lambda _, inside: ringed[inside].mean() < _RINGED_SHARE)
    left = sitk.GetArrayFromImage(kept)
    necrosis = (maps["cavity"] - left * ~ringed) * ~_near(left > 0.5, grid)
    return {key: (maps[key] + necrosis).clip(0, 1) for key in ("core", "flair")} | {"cavity": left}


def _near(mask: NDArray[np.bool_], grid: Grid) -> NDArray[np.bool_]:
    image = image_of(mask.astype(np.uint8), grid.to_patient)
    return sitk.GetArrayFromImage(sitk.BinaryDilate(image, [2, 2, 2])) > 0


def _check_is_p(p: Volume, brain: Brain) -> None:
    """Fluid has far more p than brain has, and less q."""
    fluid, tissue = (p[region & (p > 0)] for region in (brain.ventricles, brain.tissue))
    if len(fluid) > 100 and np.median(fluid) < np.median(tissue):
        raise CannotJudgeError("The p map's ventricles are dark. The p and q maps may be swapped.")


def rule_brain(job: Job, grid: Grid, maps: dict[str, Volume]) -> Brain:
    def region(*regions: Region) -> Volume:
        return np.nan_to_num(values_on(job.anatomy.probability(*regions), grid))

    core, flair = maps["core"] > 0.5, maps["flair"] > 0.5
    tissue = region(Region.CEREBRUM, Region.CEREBELLUM, Region.BRAINSTEM) > 0.5
    if "cavity" in maps:
        tissue &= maps["cavity"] < 0.5
    return Brain(grid, _mirror(job), tissue, (region(Region.VENTRICLE) > 0.5) & ~flair, core, flair)


def _mirror(job: Job) -> Matrix:
    """The anatomy network's mid-plane, refined by matching the T1c to its own mirror image."""
    pose, image = job.anatomy.pose, job.images["t1c"]
    rough = pose @ np.diag([-1.0, 1, 1, 1]) @ np.linalg.inv(pose)
    registration = Registration(image, image, job.anatomy.intracranial)
    refined = registration.refine(rough, roughly=True).to_moving
    return refined if registration.distance_mm(refined, rough) < 10 else rough
