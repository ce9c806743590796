"""Hold models, or masks made earlier, against a cohort's contours."""

import csv
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import SimpleITK as sitk

from brainseg.anatomy.regions import Anatomy
from brainseg.core.errors import BrainSegError, CannotJudgeError
from brainseg.core.extras import Extras
from brainseg.core.grids import Grid
from brainseg.core.masks import cropped, keep_pieces, mask_on, pieces_of, volume_cm3
from brainseg.core.names import UniqueNames
from brainseg.core.sources import StrPath
from brainseg.io.contours import read_contours, record_among
from brainseg.io.output_folder import replacing_folder
from brainseg.io.scan import Scan, fingerprint, read_scans
from brainseg.learning.evaluation.metrics import compare
from brainseg.learning.evaluation.page import write_evaluation
from brainseg.learning.evaluation.scores import REFERENCE, Evaluation, Score
from brainseg.learning.truth import Raters, head_in, is_paired, majority, rater_masks, undrawn_side
from brainseg.networks.device import Runner, choose_device
from brainseg.reports.html import Markup, joined, swatch, tag
from brainseg.reports.pictures import Outline, three_planes, width_for
from brainseg.tasks.model_choice import card_for, model_folder
from brainseg.tasks.registry import get_task
from brainseg.tasks.task import Task
from brainseg.workflows.batch import result_folders
from brainseg.workflows.cases.case import Case, Cohort, Picks, listed
from brainseg.workflows.cases.find import find_cohort
from brainseg.workflows.segmenting import segment

SPLIT_FILE = "split.csv"
_PICTURED = 3
_TRUE_COLOUR, _DRAWN_COLOUR = (60, 220, 90), (255, 70, 60)
_NO_PICKS = Picks()


@dataclass(frozen=True)
class Candidate:
    """`folder` is one for all cases, or one for each by its name."""

    title: str
    folder: Path | Mapping[str, Path]
    is_result: bool = False

    def folder_for(self, case: Case) -> Path:
        return self.folder if isinstance(self.folder, Path) else self.folder[case.name]


def evaluate(
    task: str,
    data: StrPath,
    out: StrPath | None = None,
    *,
    models: Sequence[StrPath] = (),
    results: Sequence[StrPath] = (),
    split: str | None = None,
    tolerance_mm: float = 1.0,
    picks: Picks = _NO_PICKS,
    device: str = "auto",
    report: Callable[[str], None] | None = None,
) -> Evaluation:
    """Compare models, or results made earlier, with a cohort's contours.

    Args:
        task: "vs", "cavity" or "gbm-dti".
        data: A folder of cases, DICOM exports, a BraTS or nnU-Net folder, or a CSV manifest.
        out: The folder for the tables and the page. Without it, nothing is written.
        models: Model folders, or "bundled", which is the default.
        results: Folders that `segment_cohort` wrote.
        split: Only the cases of this split of a manifest.
        tolerance_mm: The tolerance of the surface Dice.
        picks: How to find the series and contours.
        device: "auto", "cpu", "cuda" or "mps".
        report: Is told how far it has come.

    Raises:
        BrainSegError: If no case has a contour of a structure that is drawn.

    Example:
        >>> brainseg.evaluate("vs", "unseen/", models=["bundled", "run/"]).summary_text()
    """
    declared, titles = get_task(task), UniqueNames(40)
    if not 0 <= tolerance_mm < 100:
        raise BrainSegError("The tolerance must lie between 0 and 100 mm.")
    titles.claim(REFERENCE)
    candidates = []
    for model in models or ([] if results else ["bundled"]):
        folder = model_folder(declared, None if model == "bundled" else model)
        card_for(declared, folder)
        named = folder.resolve().parent if folder.name == "model" else folder.resolve()
        candidates.append(
            Candidate(titles.claim("bundled" if model == "bundled" else named.name), folder)
        )
    cohort = find_cohort(declared, data, picks)
    for root in map(Path, results):
        folders = result_folders(cohort.cases, root)
        if not any(folder.exists() for folder in folders.values()):
            raise BrainSegError(f"{root} has no folder for any of the cases.")
        candidates.append(Candidate(titles.claim(root.resolve().name), folders, is_result=True))
    cohort.cases = [case for case in cohort.cases if split in (None, case.split)]
    return evaluate_cases(declared, cohort, candidates, out, tolerance_mm, device, report)


def evaluate_cases(
    task: Task,
    cohort: Cohort,
    candidates: list[Candidate],
    out: StrPath | None,
    tolerance_mm: float = 1.0,
    device: str = "auto",
    report: Callable[[str], None] | None = None,
) -> Evaluation:
    evaluation = Evaluation([each.title for each in candidates], problems=list(cohort.problems))
    worst: dict[tuple[str, str], list[tuple[float, Markup]]] = defaultdict(list)
    run, taught = Runner(choose_device(device)), defaultdict[str, int](int)
    with nullcontext() if out is None else replacing_folder(Path(out), "evaluate") as folder:
        for number, case in enumerate(cohort.cases, 1):
            try:
                t1c = read_scans({"t1c": case.images["t1c"]}, {})["t1c"]
                if not (raters := rater_masks(case, t1c, run)):
                    raise BrainSegError("Nothing is drawn in it.")
                drawn = {c.title: _masks_of(c, task, case, t1c, device) for c in candidates}
                for key in (key for key in raters if is_paired(task, key)):
                    _keep_drawn_side(key, majority(raters[key]), drawn, head_in(t1c, run))
            except BrainSegError as error:
                evaluation.problems.append((case.name, str(error)))
                continue
            for score, mask, truth in _scores(case, raters, drawn, tolerance_mm):
                evaluation.scores.append(score)
                if score.against == REFERENCE and folder:
                    _keep_if_worst(worst[score.structure, score.compared], score, t1c, mask, truth)
            for each in candidates:
                taught[each.title] += fingerprint(t1c.image) in _trained_on(each.folder_for(case))
            if report:
                report(f"Evaluated {number} of {len(cohort.cases)} cases.")
        if not evaluation.scores:
            raise BrainSegError(
                "No case has a contour of a structure that is drawn here."
                + listed(evaluation.problems)
            )
        evaluation.warnings += [
            f"{title} was trained on {count} of these cases, so its figures are too good."
            for title, count in taught.items()
            if count
        ]
        if folder:
            pictures: dict[str, list[Markup]] = defaultdict(list)
            for (key, _), kept in worst.items():
                pictures[key] += [picture for _, picture in kept]
            write_evaluation(evaluation, pictures, folder)
    return evaluation


_Drawn = tuple[dict[str, sitk.Image], str]


def _masks_of(candidate: Candidate, task: Task, case: Case, t1c: Scan, device: str) -> _Drawn:
    """Its masks, and why they are empty if it refused the case."""
    folder, grid = candidate.folder_for(case), Grid.of(t1c.image)
    if candidate.is_result:
        if not folder.exists():
            keys = [structure.key for structure in task.structures]
            return dict.fromkeys(keys, grid.blank()), "There is no result for this case."
        masks, own = read_contours(folder), fingerprint(t1c.image)
        if (record := record_among(masks)) and record.t1c_fingerprint not in (None, own):
            raise BrainSegError(f"The result in {folder} is of another image.")
        return {key: mask_on(grid, mask.image, key) for key, mask in masks.items()}, ""
    card = card_for(task, folder)
    try:
        inputs, extras = case.inputs_for(task, card.inputs), Extras(dates_confirmed=True)
        result = segment(
            task.key, inputs, model=folder, device=device, operated=case.operated, extras=extras
        )
        return result.masks, ""
    except CannotJudgeError as error:
        by_rule = [key for key in ("p", "q") if key in task.sequences and key in case.available]
        return dict.fromkeys([*card.outputs, *by_rule], grid.blank()), str(error)


def _keep_drawn_side(key: str, truth: sitk.Image, drawn: dict[str, _Drawn], head: Anatomy) -> None:
    left_out = {1: "left", -1: "right"}.get(int(undrawn_side(truth, head)))
    for masks, _ in drawn.values():
        if key in masks:
            both = sitk.Cast(masks[key], sitk.sitkFloat32)
            masks[key] = (
                keep_pieces(both, lambda part, _: head.side_of(part.centre) != left_out) > 0
            )


def _scores(
    case: Case, raters: dict[str, Raters], drawn: dict[str, _Drawn], tolerance_mm: float
) -> list[tuple[Score, sitk.Image, sitk.Image]]:
    scores = []
    for key, each in raters.items():
        several = {
            f"rater {r}".replace("rater rater", "rater"): m
            for r, m in each.items()
            if len(each) > 1
        }
        truths = {REFERENCE: majority(each)} | several
        pairs = [
            (title, masks[key], name, refusal)
            for title, (masks, refusal) in drawn.items()
            for name in truths
            if key in masks
        ]
        pairs += [
            (first, several[first], second, "")
            for first, second in combinations(sorted(several), 2)
        ]
        for compared, mask, against, refusal in pairs:
            metrics = compare(mask, truths[against], tolerance_mm)
            score = Score(case.name, case.group, key, compared, against, metrics, refusal)
            scores.append((score, mask, truths[against]))
    return scores


def _keep_if_worst(
    kept: list[tuple[float, Markup]], score: Score, t1c: Scan, mask: sitk.Image, truth: sitk.Image
) -> None:
    """Only the pictures are kept, so memory does not grow with the cohort."""
    dice, shown = score.metrics.dice, truth if volume_cm3(truth) else mask
    if not volume_cm3(shown) or (len(kept) == _PICTURED and dice >= kept[-1][0]):
        return
    lesion = pieces_of(cropped(shown))[1][0]
    outlines = [Outline(truth, _TRUE_COLOUR), Outline(mask, _DRAWN_COLOUR)]
    legend = (swatch(_TRUE_COLOUR, "reference "), swatch(_DRAWN_COLOUR, score.compared))
    caption = tag("p", tag("b", score.case), f", Dice {dice:.2f}: ", *legend)
    planes = three_planes(
        {"T1c": [t1c.image]}, outlines, lesion.centre, width_for(lesion.volume_cm3)
    )
    kept[:] = sorted([*kept, (dice, joined([caption, planes]))], key=lambda pair: pair[0])[
        :_PICTURED
    ]


def _trained_on(model: Path) -> set[str]:
    """The fingerprints of its training images, if the model still lies in its run's folder."""
    path = model.parent / SPLIT_FILE
    if not path.exists():
        return set()
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        return {row.get("image", "") for row in csv.DictReader(file) if row.get("split") == "train"}
