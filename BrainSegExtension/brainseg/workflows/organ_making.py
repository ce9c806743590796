"""Add the organs at risk that a result lacks, and the PRVs around them."""

from collections.abc import Collection
from dataclasses import replace

import SimpleITK as sitk

from brainseg.core.findings import Finding
from brainseg.core.grids import Grid, cropped_to_reference, resample
from brainseg.core.masks import cropped, pasted, volume_cm3
from brainseg.core.settings import load_site
from brainseg.core.structures import STRUCTURES, gross_among, prv_key, prv_parts
from brainseg.core.tidying import without_islands, without_pinholes, without_specks
from brainseg.networks.device import Runner
from brainseg.planning.margins import grown
from brainseg.planning.organs import Organs
from brainseg.planning.small_organs import NOT_SHOWN, find_small_organs
from brainseg.planning.targets import OPTIC_PATHWAY
from brainseg.tasks.result import Result

ORGAN_KEYS = tuple(key for key, structure in STRUCTURES.items() if structure.role == "organ")
_USUALLY_WITH_PRV = ("brainstem", *OPTIC_PATHWAY, "lens_l", "lens_r", "cochlea_l", "cochlea_r")
_COCHLEAE = ("cochlea_l", "cochlea_r")
_PINHOLE_MM2, _SPECK_CM3 = 100.0, 0.02
_ISLAND_MM2 = 20.0
_LEAST_REMNANT_CM3 = 0.5


def draw_organs(
    result: Result, wanted: Collection[str], large: Organs, run: Runner
) -> tuple[dict[str, sitk.Image], list[Finding]]:
    """Masks on parts of the reference grid, and why any other of the wanted ones is missing."""
    exam, reference = result.exam, result.reference_name
    image, from_t2 = exam.images[reference], set(_COCHLEAE).intersection(wanted)
    found: dict[str, sitk.Image | str] = {}
    if "t2" in exam.images and from_t2:
        found = find_small_organs(exam.images["t2"], exam.heads["t2"], from_t2, True, run)
    if reference == "t1c":
        lacking = [key for key in wanted if not isinstance(found.get(key), sitk.Image)]
        found |= find_small_organs(image, exam.anatomy, lacking, False, run)
    for key, probability in large.at_risk().items() if reference == "t1c" else ():
        if not isinstance(found.get(key), sitk.Image) and found.get(key) != NOT_SHOWN:
            found[key] = probability
    for key in ("eye_l", "eye_r"):  # the coarse network draws a whole eye on any slices
        if isinstance(found.get(key), str):
            found[key] = NOT_SHOWN
    masks, reasons = {}, {}
    for key in (key for key in ORGAN_KEYS if key in wanted):
        outcome = found.get(key, NOT_SHOWN if reference == "t1c" else "it needs a T1c")
        if isinstance(outcome, str):
            reasons[key] = outcome
        else:
            masks[key] = _mask_of(outcome, exam.grid)
        if key in masks and key in ("brain", "brainstem"):
            masks[key] = without_islands(masks[key], _ISLAND_MM2)
    for key, mask in list(masks.items()):
        masks[key] = _fitted_to_neighbours(key, mask, result.masks | masks, result)
        if key.startswith("hippocampus") and volume_cm3(masks[key]) < _LEAST_REMNANT_CM3:
            reasons[key] = "the tumour or the cavity has taken its place"
        elif not volume_cm3(masks[key]):
            reasons[key] = "it lies between the slices"
    findings = []
    for reason in dict.fromkeys(reasons.values()):
        titles = [STRUCTURES[key].title.lower() for key in reasons if reasons[key] == reason]
        findings.append(Finding("organ_not_drawn", f"Left out, as {reason}: {', '.join(titles)}."))
    return {key: mask for key, mask in masks.items() if key not in reasons}, findings


def _mask_of(probability: sitk.Image, grid: Grid) -> sitk.Image:
    maps = {"": sitk.GetArrayViewFromImage(probability)}
    (part,) = cropped_to_reference(maps, Grid.of(probability), grid).values()
    return without_pinholes(part > 0.5, _PINHOLE_MM2)


def _fitted_to_neighbours(
    key: str, mask: sitk.Image, others: dict[str, sitk.Image], result: Result
) -> sitk.Image:
    """A nerve ends where its globe and the chiasm begin, and no hippocampus lies in a tumour."""
    if key == "brain" and result.task.hollow in others:  # a cavity lies within the dura too
        cavity = resample(others[result.task.hollow], Grid.of(mask), sitk.sitkNearestNeighbor)
        return without_pinholes(mask | cavity, _PINHOLE_MM2)
    if key.startswith("optic_nerve"):
        taken = ["chiasm", f"eye{key[-2:]}"]
    elif key.startswith("hippocampus"):
        taken = [structure.key for structure in gross_among(result.structures)]
    else:
        return mask
    for other in others.keys() & taken:
        mask = mask > resample(others[other], Grid.of(mask), sitk.sitkNearestNeighbor)
    return without_specks(mask, _SPECK_CM3 if key.startswith("optic") else 10 * _SPECK_CM3)


def with_prvs(result: Result, adds: bool, margin_mm: float | None) -> Result:
    """One whose organ has changed is made again, unless it was edited.

    With `adds`, each organ gets a PRV of the given margin, or else of the site's.
    """
    margins = load_site().prv_margins_mm if adds else {}
    if margin_mm is not None:
        margins = dict.fromkeys(_USUALLY_WITH_PRV, round(margin_mm, 1))
    own = [s.key for s in result.structures if prv_parts(s.key) and s.algorithm == "AUTOMATIC"]
    parts = {key: prv for key in own if (prv := prv_parts(key))}
    result = result.without([key for key, (organ, _) in parts.items() if organ in margins])
    wanted = [
        (organ, mm)
        for key, (organ, mm) in parts.items()
        if organ not in margins and result.record.changed_sources(key, result.checksums, ())
    ]
    wanted += [(o, mm) for o, mm in margins.items() if mm and prv_key(o, mm) not in result.masks]
    made, sources = {}, {}
    for organ, mm in wanted:
        if organ in result.masks and volume_cm3(box := cropped(result.masks[organ])):
            near = result.exam.grid.around(
                Grid.of(box).corners, 2 + int(mm / min(result.exam.grid.spacing))
            )
            wider = without_pinholes(grown(pasted(box, near), mm))
            made[prv_key(organ, mm)] = pasted(wider, result.exam.grid)
            sources[prv_key(organ, mm)] = {organ: result.checksums[organ]}
    return replace(result.including(made), made_from=result.made_from | sources) if made else result
