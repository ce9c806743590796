"""From a task's structures to a plan's: targets, organs at risk, and the planning image."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from brainseg import atlas
from brainseg.align.grids import Grid, in_lps_order, placed, resample
from brainseg.align.planning import register_to
from brainseg.catalogue import gross_among
from brainseg.errors import BrainSegError
from brainseg.extras import Extras, Preset
from brainseg.networks.card import BUNDLED_MODELS
from brainseg.networks.model import load_model
from brainseg.predict.device import Runner
from brainseg.predict.organs import Organs, find_organs
from brainseg.progress import Steps
from brainseg.read.scan import Scan
from brainseg.result import Finding, Placed, Result
from brainseg.structures.masks import cropped, mask_on, pasted, volume_cm3
from brainseg.structures.review import cut_by_view, measure
from brainseg.structures.targets import Targets, review_targets

_FINEST_REFORMAT_MM, _THICKEST_REFORMAT_MM = 0.45, 2.0


def with_extras(
    result: Result, extras: Extras, planning: Scan | None, run: Runner, steps: Steps
) -> Result:
    preset, targets = extras.preset, None
    image, grid = in_lps_order(result.reference.image), Grid.of(result.reference.image)
    if preset or extras.organs:
        with steps.step("organs", 0.76, "Finding organs and barriers"):
            model = load_model(BUNDLED_MODELS / "organs")
            organs = find_organs(image, result.anatomy, model, run)
            result = replace(result, models=[*result.models, model.card])
        if preset:
            with steps.step("targets", 0.78, "Growing the margins"):
                result, targets = _with_targets(result, extras, preset, organs, planning)
        if extras.organs:
            found, findings = organs.at_risk(grid)
            result = result.without([], ("organ_not_drawn",))
            found = {key: image for key, image in found.items() if key not in result.masks}
            masks = {key: pasted(probability > 0.5, grid) for key, probability in found.items()}
            result = _adding(result, masks, findings)
    result = _adding(result, {}, review_targets(result.structures, result.masks, preset))
    if planning:
        with steps.step("planning", 0.8, "Registering to the planning image"):
            finder = load_model(BUNDLED_MODELS / "anatomy")
            findings = []
            motion = register_to(
                planning.image, "planning image", image, result.anatomy, finder, run
            )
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


def _with_targets(
    result: Result, extras: Extras, preset: Preset, organs: Organs, planning: Scan | None
) -> tuple[Result, Targets | None]:
    """Any target that was edited is kept, and the later ones grow from it."""
    if not result.masks.keys() & {"core", "enhancing"}:
        raise BrainSegError("A GTV needs the structure 'core' or 'enhancing', even if it is empty.")
    earlier = [s for s in result.structures if s.role == "target"]
    kept = [s for s in earlier if s.algorithm != "AUTOMATIC"]
    codes = ("targets", "no_targets", "no_cavity", "margin_below_slice")
    result = result.without([s.key for s in earlier if s not in kept], codes)
    gross = gross_among(result.structures)
    if not any(result.lesions[s.key] for s in [*gross, *kept]):
        message = "There is neither a cavity nor a core, so no targets were made."
        return _adding(result, {}, [Finding("no_targets", message)]), None
    gross_keys, kept_keys = ([s.key for s in each] for each in (gross, kept))
    targets = Targets(
        result.masks, gross_keys, preset, organs.barriers, extras.dti_guided, kept_keys
    )
    message = (
        f"{preset.title} targets: CTV margin {preset.ctv_margin_mm:g} mm, cut at the skull, falx "
        f"and tentorium as a model sees them; PTV margin {preset.ptv_margin_mm:g} mm."
    )
    oedema = [s for s in result.structures if s.key == "flair" and preset.with_oedema]
    filled = [s for s in gross + oedema if result.lesions[s.key]]
    others = [s for s in result.structures if s.role == "other" and s not in gross]
    for heading, listed in (("From", filled), ("Not in the GTV", others), ("Kept as edited", kept)):
        message += f" {heading}: {', '.join(s.title for s in listed)}." if listed else ""
    findings = [Finding("targets", message)]
    if result.task.key == "cavity" and not result.lesions.get("cavity"):
        message = (
            "The GTV holds no cavity. If the patient was operated on, draw it and start again."
        )
        findings.append(Finding("no_cavity", message))
    thickest = max((planning or result.reference).image.GetSpacing())
    if thickest > 2 * preset.ptv_margin_mm > 0:
        message = (
            f"Slices {thickest:.1f} mm apart cannot hold the PTV margin between them. Write the "
            "targets on a planning image with thinner ones."
        )
        findings.append(Finding("margin_below_slice", message))
    as_edited = {key: result.masks[key] for key in kept_keys}  # one that is too small is refused
    result = _adding(result, targets.on(Grid.of(result.reference.image)) | as_edited, findings)
    as_named = {structure.key: structure for structure in earlier}
    return replace(result, structures=[as_named.get(s.key, s) for s in result.structures]), targets


def _adding(result: Result, masks: dict[str, sitk.Image], findings: list[Finding]) -> Result:
    known, lesions = {structure.key: structure for structure in result.structures}, {}
    for structure in result.task.drawn(masks):
        structure = known.setdefault(structure.key, structure)
        lesions[structure.key], noted = measure(structure, masks[structure.key], result.anatomy)
        findings = findings + noted
    return replace(
        result,
        structures=list(known.values()),
        masks=result.masks | masks,
        lesions=result.lesions | lesions,
        findings=list(dict.fromkeys(result.findings + findings)),
    )


def _placed(
    result: Result, targets: Targets | None, scan: Scan, motion: atlas.Matrix, title: str
) -> tuple[Placed, list[Finding]]:
    """Margins are cut anew on the other grid, so that thick MR slices leave no steps in them."""
    own = Grid.of(scan.image)
    grid = Grid(own.size, np.linalg.inv(motion) @ own.to_patient)
    masks, findings = targets.on(grid) if targets else {}, []
    for structure in result.structures:
        key, may_be_cut = structure.key, structure.role in ("organ", "target")
        if key not in masks:
            masks[key] = mask_on(grid, result.masks[key], structure.title, may_be_cut)
        if may_be_cut and volume_cm3(masks[key]) and cut_by_view(cropped(masks[key]), grid):
            message = f"{structure.title} touches the edge of the {title}, and is cut there."
            findings.append(Finding("cut_by_field_of_view", message))
    masks = {s.key: placed(masks[s.key], own.to_patient) for s in result.structures}
    return Placed(scan, motion, masks), findings


def _axial_grid(grid: Grid) -> Grid:
    pixel = max(min(grid.spacing), _FINEST_REFORMAT_MM)
    spacing = np.array([pixel, pixel, np.clip(max(grid.spacing), pixel, _THICKEST_REFORMAT_MM)])
    padded = Grid(
        tuple(n + 2 for n in grid.size), grid.to_patient @ atlas.affine(np.eye(3), (-1,) * 3)
    )
    low, high = padded.corners.min(0), padded.corners.max(0)
    size = np.ceil((high - low) / spacing).astype(int) + 1
    return Grid(tuple(size.tolist()), atlas.affine(np.diag(spacing), low))
