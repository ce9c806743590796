"""Make a result's targets, or make them again. Any that was edited is kept."""

from collections.abc import Mapping
from dataclasses import replace

import SimpleITK as sitk

from brainseg.core.errors import BrainSegError, CannotJudgeError
from brainseg.core.extras import Extras, Preset, TargetSettings, preset_of
from brainseg.core.findings import Finding
from brainseg.core.masks import volume_cm3
from brainseg.core.structures import Structure, gross_among, prv_parts, sources_of, structure_for
from brainseg.io.scan import Scan
from brainseg.planning.barriers import Barriers
from brainseg.planning.targets import OPTIC_PATHWAY, Targets
from brainseg.tasks.result import Result

_REPLACED_FINDINGS = ("targets", "no_targets", "no_cavity", "margin_below_slice")


def with_targets(
    result: Result,
    settings: TargetSettings,
    barriers: Barriers,
    organs: Mapping[str, sitk.Image],
    planning: Scan | None,
) -> tuple[Result, Targets | None]:
    """Also returns what cuts the same targets on another grid."""
    _check_tumour_is_judged(result)
    preset, gross = preset_of(settings), gross_among(result.structures)
    earlier = {s.key: s for s in result.structures if s.role == "target"}
    kept = [s for s in earlier.values() if s.algorithm != "AUTOMATIC"]
    gross_keys, kept_keys = ([s.key for s in each] for each in (gross, kept))
    _check_kept(result, kept, gross_keys, settings)
    result = result.without(earlier.keys() - kept_keys, _REPLACED_FINDINGS)
    prvs = {key: sources for key, sources in result.made_from.items() if prv_parts(key)}
    if not any(result.lesions[s.key] for s in [*gross, *kept]):
        message = "There is neither a tumour nor a cavity, so no targets were made."
        return replace(result.including({}, [Finding("no_targets", message)]), made_from=prvs), None
    # What was drawn on the planning image keeps its detail, which the MR's slices may not hold.
    as_drawn = result.on_planning_grid
    is_fine = as_drawn.keys() >= {s.key for s in result.structures if s.role != "organ"}
    masks = as_drawn if is_fine else result.masks
    targets = Targets(masks, gross_keys, preset, barriers, settings.dti_guided, kept_keys, organs)
    as_edited = {key: result.masks[key] for key in kept_keys}  # one that is too small is refused
    made = targets.on(result.exam.grid, may_be_cut=is_fine) | as_edited
    result = result.including(made, _findings(result, preset, targets, kept, planning))
    sources = {key: sources_of(key, gross_keys, preset.with_oedema) for key in made}
    return replace(
        result,
        structures=[earlier.get(s.key, s) for s in result.structures],
        on_planning_grid=as_drawn,
        made_from=prvs
        | {
            key: {name: result.checksums[name] for name in names if name in result.masks}
            for key, names in sources.items()
        },
        target_settings=settings,
    ), targets


def _check_tumour_is_judged(result: Result) -> None:
    tumour = [s for s in result.structures if s.key in ("core", "enhancing")]
    if not tumour and "core" in result.task.nested:
        raise BrainSegError("A GTV needs the structure 'core' or 'enhancing', even if it is empty.")
    unseen = any(f.code == "contrast_unconfirmed" and f.structure for f in result.findings)
    drawn_since = any(s.algorithm != "AUTOMATIC" and result.lesions[s.key] for s in tumour)
    if unseen and not drawn_since:
        raise CannotJudgeError(
            "No contrast agent shows in the T1c, so its tumour cannot be judged and no targets "
            "can be made. If the agent was given, segment again with --confirm-contrast."
        )


def _check_kept(
    result: Result, kept: list[Structure], gross: list[str], settings: TargetSettings
) -> None:
    """An edited target can follow neither a new margin nor a tumour that has grown past it."""
    before = result.target_settings or Extras(targets=settings.preset).target_settings
    for target in kept:
        margin = f"{target.key[:3]}_margin_mm"
        asked = getattr(settings, margin, None)
        if asked != getattr(before, margin, None) and target.key != "ctv_dti":
            raise BrainSegError(
                f"The {target.title} was edited or drawn elsewhere, so it cannot take a margin of "
                f"{asked:g} mm. Remove it to have it made anew, or leave the margin as it was."
            )
        is_gtv = target.key.startswith("gtv")
        for key in result.record.changed_sources(target.key, result.checksums, gross) * is_gtv:
            if key in result.masks and volume_cm3(result.masks[key] > result.masks[target.key]):
                raise BrainSegError(
                    f"{structure_for(key).title} was changed, and now reaches outside the edited "
                    f"{target.title}. Correct one of them, or remove the {target.title}."
                )


def _findings(
    result: Result,
    preset: Preset,
    targets: Targets,
    kept: list[Structure],
    planning: Scan | None,
) -> list[Finding]:
    gross, margins = gross_among(result.structures), {}
    if preset.has_ctv:
        margins["ctv"] = _ctv_in_words(preset, targets)
    margins["ptv"] = f"PTV margin {preset.ptv_margin_mm:g} mm"
    applied = [text for key, text in margins.items() if all(s.key != key for s in kept)]
    message = f"{preset.title} targets: {'; '.join(applied) or 'no margin was applied'}."
    oedema = [s for s in result.structures if s.key == "flair" and preset.with_oedema]
    filled = [s for s in gross + oedema if result.lesions[s.key]]
    others = [s for s in result.structures if s.role == "other" and s not in gross]
    for heading, listed in (("From", filled), ("Not in the GTV", others), ("Kept as edited", kept)):
        message += f" {heading}: {', '.join(s.title for s in listed)}." if listed else ""
    findings = [Finding("targets", message)]
    if result.exam.operated and not result.lesions.get("cavity"):
        message = "The GTV holds no cavity. If there is one, draw it and make the targets again."
        findings.append(Finding("no_cavity", message, "cavity"))
    thickest = max((planning or result.reference).image.GetSpacing())
    if thickest > 2 * preset.ptv_margin_mm > 0:
        message = (
            f"Slices {thickest:.1f} mm apart cannot hold the PTV margin between them. Write the "
            "targets on a planning image with thinner ones."
        )
        findings.append(Finding("margin_below_slice", message))
    return findings


def _ctv_in_words(preset: Preset, targets: Targets) -> str:
    text = f"CTV margin {targets.margins_mm['']:g} mm"
    if targets.margins_mm[""] != preset.ctv_margin_mm:
        text += f", as there is no oedema, and {preset.ctv_margin_mm:g} mm for the boost"
    text += ", cut at the skull, falx and tentorium as a model sees them"
    if not preset.spares_organs:
        return text
    titles = [structure_for(key).title.lower() for key in targets.spared]
    text += f", and trimmed at: {', '.join([*titles, 'ventricles (5 mm inside)'])}"
    if "brainstem" not in targets.spared:
        text += "; not trimmed at the brainstem, as the GTV lies on its tracts"
    if not {*OPTIC_PATHWAY} <= {*targets.spared}:
        text += "; not trimmed where the optic pathway could not be drawn"
    return text
