"""Four overlapping compartments: flair and core by the model, p and q by the model or by rule."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from brainseg.anatomy.atlas import Region
from brainseg.anatomy.rigid import Fixed, Registration
from brainseg.core.errors import CannotJudgeError
from brainseg.core.findings import Finding
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, Volume, cropped_to_reference, image_of, values_on
from brainseg.core.masks import volume_cm3
from brainseg.networks.device import Runner
from brainseg.networks.model import Model
from brainseg.tasks.exam import AlignedExam, Prediction
from brainseg.tasks.gbm_dti.price_rule import Brain, price_regions
from brainseg.tasks.glioma.tissues import find_tissues
from brainseg.tasks.task import Task

_LEAST_COVERED = 0.95


def predict(task: Task, exam: AlignedExam, model: Model, run: Runner) -> Prediction:
    with ThreadPoolExecutor(1) as pool:  # it fills the gaps in which only one core is busy
        mirror = pool.submit(MirrorFit(exam).run) if "p" in exam.images else None
        tissues = find_tissues(task, exam, model, run)
    grid, maps, findings = tissues.grid, dict(tissues.maps), tissues.findings
    if "p" not in exam.images:
        maps = {
            k: v for k, v in maps.items() if k not in ("p", "q") or "p" not in model.card.inputs
        }
    if "p" not in exam.images and "p" not in maps:
        message = (
            "The p and q regions were not drawn: they need a diffusion series, or p and q maps."
        )
        findings.append(Finding("diffusion_missing", message))
    by_rule: list[str] = [key for key in ("p", "q") if key not in maps and key in exam.images]
    if by_rule and not maps.keys() >= {"core", "flair"}:
        by_rule = []  # the rule starts from both
    ruled = Prediction({})
    if by_rule and mirror:
        ruled = draw_by_rule(exam, grid, maps, by_rule, mirror.result())
    maps.pop("enhancing", None)
    if "cavity" in maps and not (exam.operated or (maps["cavity"] > 0.5).any()):
        del maps["cavity"]
    drawn = tissues.prediction(exam, maps)
    return replace(
        ruled,
        probabilities=drawn.probabilities | ruled.probabilities,
        findings=findings + ruled.findings,
        helpers=drawn.helpers,
    )


def draw_by_rule(
    exam: AlignedExam, grid: Grid, maps: dict[str, Volume], keys: list[str], mirror: Matrix
) -> Prediction:
    """`maps` are the probabilities of the core, the FLAIR abnormality and any cavity on `grid`."""
    p, q = (values_on(exam.images[name], grid) for name in ("p", "q"))
    brain, findings, measures = _rule_brain(exam, grid, maps, mirror), [], {}
    _check_is_p(p, brain)
    regions, limits = price_regions(p, q, brain, exam.thresholds), exam.thresholds
    masks = {key: regions[key].mask.astype(np.float32) for key in keys}
    images = cropped_to_reference(masks, grid, exam.grid)
    for key, region in ((key, regions[key]) for key in keys):
        whole, share = (
            volume_cm3(images[key] > 0.5),
            region.from_core.sum() / max(region.mask.sum(), 1),
        )
        measures[f"{key}_passed_cm3"] = round(whole * float(1 - share), 2)
        measures[f"{key}_from_core_cm3"] = round(whole * float(share), 2)
        if brain.flair.any() and not region.mask.any():
            message = (
                f"The tumour's {key} is within the threshold of the other side, so no {key} "
                "region was drawn."
            )
            findings.append(Finding("threshold_not_met", message))
    if brain.flair.any() and (covered := (p[brain.flair] > 0).mean()) < _LEAST_COVERED:
        message = (
            f"The diffusion maps cover only {covered:.0%} of the lesion, so p and q are incomplete."
        )
        findings.append(Finding("partial_sequence", message))
    message = (
        "p and q are rule-based research volumes, not learned from clinicians' contours. p is over "
        f"{limits.p_percent:g}% above the other side, and q over {limits.q_percent:g}% below it."
    )
    evidence = {f"{key}_percent": image_of(regions[key].percent, grid.to_patient) for key in keys}
    return Prediction(images, [*findings, Finding("rule_based", message)], keys, evidence, measures)


def _check_is_p(p: Volume, brain: Brain) -> None:
    """Fluid has far more p than brain has, and less q."""
    fluid, tissue = (p[region & (p > 0)] for region in (brain.ventricles, brain.tissue))
    if len(fluid) > 100 and np.median(fluid) < np.median(tissue):
        raise CannotJudgeError("The p map's ventricles are dark. The p and q maps may be swapped.")


def _rule_brain(exam: AlignedExam, grid: Grid, maps: dict[str, Volume], mirror: Matrix) -> Brain:
    def region(*regions: Region) -> Volume:
        return np.nan_to_num(values_on(exam.anatomy.probability(*regions), grid))

    core, flair = maps["core"] > 0.5, maps["flair"] > 0.5
    tissue = region(Region.CEREBRUM, Region.CEREBELLUM, Region.BRAINSTEM) > 0.5
    if "cavity" in maps:
        tissue &= maps["cavity"] < 0.5
    return Brain(grid, mirror, tissue, (region(Region.VENTRICLE) > 0.5) & ~flair, core, flair)


class MirrorFit:
    """The anatomy network's mid-plane, refined by matching the T1c to its own mirror image."""

    def __init__(self, exam: AlignedExam) -> None:
        pose, image = exam.anatomy.pose, exam.images["t1c"]
        self._rough = pose @ np.diag([-1.0, 1, 1, 1]) @ np.linalg.inv(pose)
        self._registration = Registration(Fixed(image, exam.anatomy.intracranial), image)

    def run(self) -> Matrix:
        """It touches none of the exam's images, and so may run in another thread."""
        refined = self._registration.refine(self._rough, roughly=True).to_moving
        return refined if self._registration.distance_mm(refined, self._rough) < 10 else self._rough
