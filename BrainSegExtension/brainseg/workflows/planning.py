"""From a task's structures to a plan's: targets, organs at risk, and the planning image."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from brainseg.anatomy.lesions import cut_by_view
from brainseg.anatomy.other_image import register_to
from brainseg.core import geometry
from brainseg.core.errors import BrainSegError
from brainseg.core.extras import Extras, TargetSettings, preset_of
from brainseg.core.findings import Finding
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, placed, resample
from brainseg.core.masks import cropped, mask_on, pasted, volume_cm3
from brainseg.core.progress import Steps
from brainseg.core.structures import gross_among, structure_for
from brainseg.io.scan import Scan
from brainseg.networks.device import Runner
from brainseg.networks.model import bundled_model
from brainseg.planning.containment import REVIEW_FINDINGS, review_targets
from brainseg.planning.organs import find_organs
from brainseg.planning.proximities import proximities_of
from brainseg.planning.small_organs import small_organs_model
from brainseg.planning.targets import OPTIC_PATHWAY, Targets
from brainseg.tasks.result import Placed, Result
from brainseg.workflows.organ_making import ORGAN_KEYS, draw_organs, with_prvs
from brainseg.workflows.target_making import with_targets

_FINEST_REFORMAT_MM, _THICKEST_REFORMAT_MM = 0.45, 2.0


def with_extras(
    result: Result, extras: Extras, planning: Scan | None, run: Runner, steps: Steps
) -> Result:
    image, grid = result.aligned[result.reference_name], result.exam.grid
    result, targets = _with_targets_and_organs(result, extras, planning, run, steps)
    settings = extras.target_settings or result.target_settings
    with_oedema = preset_of(settings).with_oedema if settings else None
    reviewed = review_targets(result.structures, result.masks, with_oedema)
    result = result.without([], REVIEW_FINDINGS).including({}, reviewed)
    result = replace(result, proximities=proximities_of(result.structures, result.masks))
    if planning:
        with steps.step("planning", 0.8, "Registering to the planning image"):
            findings = []
            if result.planning and result.planning.scan is planning:
                motion = result.planning.from_reference
            else:
                motion = register_to(planning.image, "planning image", image, result.anatomy, run)
            if not (planning.series and result.reference.series):
                message = (
                    "Only anatomy shows that the MR and the planning image are of one patient."
                )
                findings.append(Finding("identity_unconfirmed", message))
            on_planning, cut = _placed(result, targets, planning, motion, "planning image")
            result = replace(
                result, planning=on_planning, findings=result.findings + findings + cut
            )
    if extras.axial_reformat:
        axial = Scan(resample(image, _axial_grid(grid), pixel_type=sitk.sitkFloat32))
        result = replace(result, axial=_placed(result, targets, axial, np.eye(4), "reformat")[0])
    return result


def _with_targets_and_organs(
    result: Result, extras: Extras, planning: Scan | None, run: Runner, steps: Steps
) -> tuple[Result, Targets | None]:
    given_keys, targets = list(result.masks), None
    settings = extras.target_settings or _settings_if_stale(result)
    asked = ORGAN_KEYS if extras.organs else extras.preset.organs if extras.preset else ()
    spared = ("brainstem", *OPTIC_PATHWAY) if settings and preset_of(settings).spares_organs else ()
    if settings or asked:
        with steps.step("organs", 0.76, "Finding organs and barriers"):
            models, image = [bundled_model("organs")], result.aligned[result.reference_name]
            large = find_organs(image, result.anatomy, models[0], run)
            drawn: dict[str, sitk.Image] = {}
            findings: list[Finding] = []
            if lacking := {*asked, *spared} - result.masks.keys():
                drawn, findings = draw_organs(result, lacking, large, run)
                models.append(small_organs_model())
            result = replace(result, models=[*result.models, *(model.card for model in models)])
        if settings:
            with steps.step("targets", 0.78, "Growing the margins"):
                organs = drawn | {key: result.masks[key] for key in spared if key in result.masks}
                result, targets = with_targets(result, settings, large.barriers, organs, planning)
            if not extras.targets:  # a target that the user removed does not come back
                result = result.without([key for key in result.masks if key not in given_keys])
        if asked:
            masks = {key: pasted(drawn[key], result.exam.grid) for key in drawn if key in asked}
            result = result.without([], ["organ_not_drawn"]).including(masks, findings)
    return with_prvs(result, bool(asked), extras.prv_margin_mm), targets


def _settings_if_stale(result: Result) -> TargetSettings | None:
    """Targets whose sources have changed are made again as they were first made."""
    gross = [s.key for s in gross_among(result.structures)]
    stale = result.record.stale_targets(result.checksums, gross) if result.made_from else []
    stale = [key for key in stale if structure_for(key).role == "target"]
    if stale and not result.target_settings:
        raise BrainSegError(
            f"The {structure_for(stale[0]).title} is older than the structures that it was made "
            "from. Give --targets to make the targets again."
        )
    return result.target_settings if stale else None


def _placed(
    result: Result, targets: Targets | None, scan: Scan, motion: Matrix, title: str
) -> tuple[Placed, list[Finding]]:
    """Margins are cut anew on the other grid, so that thick MR slices leave no steps in them."""
    own = Grid.of(scan.image)
    grid = Grid(own.size, np.linalg.inv(motion) @ own.to_patient)
    as_drawn = result.on_planning_grid
    masks, findings = targets.on(grid, may_be_cut=bool(as_drawn)) if targets else {}, []
    for structure in result.structures:
        key, may_be_cut = structure.key, structure.role in ("organ", "target")
        if key not in masks:
            mask = as_drawn.get(key, result.masks[key])
            masks[key] = mask_on(grid, mask, structure.title, may_be_cut or key in as_drawn)
        if may_be_cut and volume_cm3(masks[key]) and cut_by_view(cropped(masks[key]), grid):
            message = f"{structure.title} touches the edge of the {title}, and is cut there."
            findings.append(Finding("cut_by_field_of_view", message, key))
    masks = {s.key: placed(masks[s.key], own.to_patient) for s in result.structures}
    return Placed(scan, motion, masks), findings


def _axial_grid(grid: Grid) -> Grid:
    pixel = max(min(grid.spacing), _FINEST_REFORMAT_MM)
    spacing = np.array([pixel, pixel, np.clip(max(grid.spacing), pixel, _THICKEST_REFORMAT_MM)])
    padded = Grid(
        tuple(n + 2 for n in grid.size), grid.to_patient @ geometry.affine(np.eye(3), (-1,) * 3)
    )
    low, high = padded.corners.min(0), padded.corners.max(0)
    size = np.ceil((high - low) / spacing).astype(int) + 1
    return Grid(tuple(size.tolist()), geometry.affine(np.diag(spacing), low))
