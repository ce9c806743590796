"""A result whose structures were given, and not drawn in this run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import SimpleITK as sitk

from brainseg.align.anatomy import Anatomy
from brainseg.align.grids import Grid
from brainseg.catalogue import STRUCTURES, Structure
from brainseg.errors import BrainSegError
from brainseg.networks.card import ModelCard
from brainseg.read.drawn import check_same_pose
from brainseg.read.scan import Scan, read_mask
from brainseg.result import Finding, Result
from brainseg.site_settings import load_site
from brainseg.structures.masks import cropped, mask_on, pieces_of, volume_cm3
from brainseg.structures.review import measure
from brainseg.tasks import Task

# These speak of the masks or the grids, and are found again from how things now stand.
_MEASURED_AGAIN = (
    "implausible_volume", "cut_by_field_of_view", "several_gtv_parts", "identity_unconfirmed",
    "outside_gtv",
)  # fmt: skip


def named_masks(
    task: Task, masks: Mapping[Any, Any], summary: Mapping[str, Any] | None = None
) -> dict[Structure, sitk.Image]:
    """A mask that comes by name counts as edited, unless it is a target that is as it was made."""
    drafted = (summary or {}).get("structures", {})
    by_rule = [key for key, about in drafted.items() if about["method"] == "rule-based"]
    named = {}
    for name, source in masks.items():
        structure, mask = name, read_mask(source)
        if isinstance(name, str):
            (structure,) = task.drawn([load_site().key_named(name)], by_rule)
            about = drafted.get(structure.key, {})
            if about.get("method") != "margin" or _differs(about, mask):
                structure = replace(structure, algorithm="SEMIAUTOMATIC")
        named[structure] = mask
    if len({structure.key for structure in named}) < len(masks) or not named:
        raise BrainSegError("Give each structure once, and at least one.")
    return named


def _differs(about: Mapping[str, Any], mask: sitk.Image) -> bool:
    rounding = 6e-5 * (len(about["lesions"]) + 1) + 1e-6 * about["volume_cm3"]
    if abs(about["volume_cm3"] - volume_cm3(mask)) > rounding:
        return True
    pieces = pieces_of(cropped(mask != 0))[1] if volume_cm3(mask) else []
    centres = np.reshape([lesion["centre_lps_mm"] for lesion in about["lesions"]], (-1, 3))
    return any(np.abs(centres - p.centre).max(1).min(initial=np.inf) > 0.02 for p in pieces)


def given_result(
    task: Task,
    scan: Scan,
    anatomy: Anatomy,
    given: dict[Structure, sitk.Image],
    summary: Mapping[str, Any],
    finder: ModelCard,
) -> Result:
    check_same_pose(anatomy.pose, summary, "The segmentation")
    grid, masks, lesions = Grid.of(scan.image), {}, {}
    findings = [
        Finding(**f) for f in summary.get("findings", []) if f["code"] not in _MEASURED_AGAIN
    ]
    for structure, mask in given.items():
        masks[structure.key] = mask_on(grid, mask, structure.title)
        lesions[structure.key], noted = measure(structure, masks[structure.key], anatomy)
        findings += noted
    return Result(
        task=task,
        scans={"t1c": scan},
        aligned={"t1c": scan.image},
        anatomy=anatomy,
        structures=sorted(given, key=lambda s: [*STRUCTURES, s.key].index(s.key)),
        masks=masks,
        lesions=lesions,
        findings=findings,
        models=[finder],
        drafted_by=summary.get("drafted_by") or summary.get("models", []),
    )
