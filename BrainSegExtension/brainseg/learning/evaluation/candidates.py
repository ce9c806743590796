"""What is being evaluated: a model, or results that were made earlier."""

import csv
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_
from pathlib import Path

import SimpleITK as sitk

from brainseg.anatomy.regions import Anatomy
from brainseg.core.errors import BrainSegError, CannotJudgeError
from brainseg.core.extras import Extras
from brainseg.core.grids import Grid
from brainseg.core.masks import keep_pieces, mask_on
from brainseg.core.record import ResultRecord
from brainseg.core.structures import PAIRED_ORGANS, STRUCTURES, structure_for
from brainseg.io.contours import read_contours, record_among
from brainseg.io.result_folder import is_result_folder, read_record
from brainseg.io.scan import Scan, fingerprint
from brainseg.learning.truth import undrawn_side
from brainseg.tasks.model_choice import card_for
from brainseg.tasks.task import Task
from brainseg.workflows.cases.case import Case
from brainseg.workflows.segmenting import segment

SPLIT_FILE = "split.csv"


@dataclass(frozen=True)
class Candidate:
    """`folder` is one for all cases, or one for each by its name."""

    title: str
    folder: Path | Mapping[str, Path]
    is_result: bool = False
    by_image: Mapping[str, Path] = field(default_factory=dict)
    """Results whose folders are not named after their cases, by their image's fingerprint."""

    def folder_for(self, case: Case) -> Path:
        return self.folder if isinstance(self.folder, Path) else self.folder[case.name]


@dataclass(frozen=True)
class Drawn:
    """A candidate's masks for one case. `refusals` say, by key, why one of them is empty."""

    masks: dict[str, sitk.Image]
    refusals: dict[str, str] = field(default_factory=dict)
    record: ResultRecord | None = None


def results_by_image(root: Path) -> dict[str, Path]:
    """Of several for one image, as a node makes after a late series, the newest counts."""
    folders = sorted(filter(is_result_folder, root.iterdir()), key=lambda f: (len(f.name), f.name))
    return {read_record(folder).t1c_fingerprint or "": folder for folder in folders}


def is_organ(key: str) -> bool:
    return key in PAIRED_ORGANS or (key in STRUCTURES and STRUCTURES[key].role == "organ")


def drawn_by(
    candidate: Candidate,
    task: Task,
    case: Case,
    scan: Scan,
    wanted: Collection[str],
    extras: Extras,
    device: str,
) -> Drawn:
    """Organs and targets are made only if they are among the `wanted` keys."""
    folder, grid = candidate.folder_for(case), Grid.of(scan.image)
    if candidate.is_result:
        return _with_both_sides(_stored(candidate, folder, task, scan), wanted)
    card = card_for(task, folder)
    organs = [key for key in wanted if is_organ(key) and key not in card.outputs]
    targets = [key for key in wanted if structure_for(key).role == "target"]
    extras = replace(extras if targets else Extras(), organs=bool(organs), dates_confirmed=True)
    try:
        inputs = case.inputs_for(task, card.inputs)
        result = segment(
            task.key, inputs, model=folder, device=device, operated=case.operated, extras=extras
        )
    except CannotJudgeError as error:
        by_rule = [key for key in ("p", "q") if key in task.sequences and key in case.available]
        keys = [*card.outputs, *by_rule, *organs, *targets]
        return Drawn(dict.fromkeys(keys, grid.blank()), dict.fromkeys(keys, str(error)))
    drawn = _with_both_sides(Drawn(dict(result.masks), {}, result.record), wanted)
    for keys, code in ((organs, "organ_not_drawn"), (targets, "no_targets")):
        reason = " ".join(finding.message for finding in result.findings if finding.code == code)
        for key in (key for key in keys if key not in drawn.masks and reason):
            drawn.masks[key], drawn.refusals[key] = grid.blank(), reason
    return drawn


def _stored(candidate: Candidate, folder: Path, task: Task, scan: Scan) -> Drawn:
    grid, own = Grid.of(scan.image), fingerprint(scan.image)
    if not (folder := folder if folder.exists() else candidate.by_image.get(own, folder)).exists():
        keys = [structure.key for structure in task.structures]
        reason = "There is no result for this case."
        return Drawn(dict.fromkeys(keys, grid.blank()), dict.fromkeys(keys, reason))
    masks = read_contours(folder)
    if (record := record_among(masks)) and record.t1c_fingerprint not in (None, own):
        raise BrainSegError(f"The result in {folder} is of another image.")
    return Drawn({key: mask_on(grid, mask.image, key) for key, mask in masks.items()}, {}, record)


def _with_both_sides(drawn: Drawn, wanted: Collection[str]) -> Drawn:
    """A clinic may name a paired organ without its side."""
    for organ in (key for key in PAIRED_ORGANS if key in wanted and key not in drawn.masks):
        if sides := [
            drawn.masks[key] for key in (f"{organ}_l", f"{organ}_r") if key in drawn.masks
        ]:
            drawn.masks[organ] = reduce(or_, sides)
    return drawn


def keep_drawn_side(key: str, truth: sitk.Image, drawn: Drawn, head: Anatomy) -> None:
    left_out = {1: "left", -1: "right"}.get(int(undrawn_side(truth, head)))
    if key in drawn.masks:
        both = sitk.Cast(drawn.masks[key], sitk.sitkFloat32)
        drawn.masks[key] = (
            keep_pieces(both, lambda part, _: head.side_of(part.centre) != left_out) > 0
        )


def trained_on(model: Path) -> set[str]:
    """The fingerprints of its training images, if the model still lies in its run's folder."""
    path = model.parent / SPLIT_FILE
    if not path.exists():
        return set()
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        return {row.get("image", "") for row in csv.DictReader(file) if row.get("split") == "train"}
