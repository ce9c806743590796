"""Hold models, or masks made earlier, against a cohort's contours."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import SimpleITK as sitk

from brainseg.core.errors import BrainSegError
from brainseg.core.extras import Extras
from brainseg.core.masks import cropped, pieces_of, volume_cm3
from brainseg.core.names import UniqueNames
from brainseg.core.pass_limits import PassLimit
from brainseg.core.settings import load_site
from brainseg.core.sources import StrPath
from brainseg.core.structures import PAIRED_ORGANS, structure_for
from brainseg.io.output_folder import replacing_folder
from brainseg.io.scan import Scan, fingerprint
from brainseg.io.tables import as_written
from brainseg.learning.evaluation.candidates import (
    Candidate,
    Drawn,
    drawn_by,
    keep_drawn_side,
    results_by_image,
    trained_on,
)
from brainseg.learning.evaluation.earlier import Earlier, read_earlier
from brainseg.learning.evaluation.metrics import compare
from brainseg.learning.evaluation.page import write_evaluation
from brainseg.learning.evaluation.scores import REFERENCE, Evaluation, Score
from brainseg.learning.truth import (
    Raters,
    head_in,
    is_paired,
    majority,
    rater_masks,
    reference_scan,
)
from brainseg.networks.device import Runner, choose_device
from brainseg.reports.html import Markup, joined, swatch, tag
from brainseg.reports.pictures import Outline, three_planes, width_for
from brainseg.tasks.model_choice import card_for, model_folder
from brainseg.tasks.registry import get_task
from brainseg.tasks.task import Task
from brainseg.workflows.batch import result_folders
from brainseg.workflows.cases.case import Case, Cohort, Picks, listed
from brainseg.workflows.cases.find import find_cohort

_PICTURED = 3
_TRUE_COLOUR, _DRAWN_COLOUR = (60, 220, 90), (255, 70, 60)
_NO_PICKS, _NO_EXTRAS = Picks(), Extras()


@dataclass(frozen=True)
class Terms:
    """How the contours are judged."""

    tolerance_mm: float = 1.0
    limits: Sequence[PassLimit] = ()
    earlier: Earlier | None = None
    extras: Extras = _NO_EXTRAS


_USUAL_TERMS = Terms()


def evaluate(
    task: str,
    data: StrPath,
    out: StrPath | None = None,
    *,
    models: Sequence[StrPath] = (),
    results: Sequence[StrPath] = (),
    split: str | None = None,
    tolerance_mm: float | None = None,
    limits: Sequence[PassLimit] = (),
    earlier: StrPath | None = None,
    extras: Extras = _NO_EXTRAS,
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
        results: Folders that `segment_cohort` or a node wrote.
        split: Only the cases of this split of a manifest.
        tolerance_mm: The tolerance of the surface Dice and the added path. The default is 1 mm.
        limits: Pass limits, besides the site's for this task.
        earlier: An earlier evaluation's folder. Only its cases are taken, and compared with it.
            Its limits and its tolerance hold, where none are given.
        extras: The preset and the margins by which the cohort's targets were drawn.
        picks: How to find the series and contours.
        device: "auto", "cpu", "cuda" or "mps".
        report: Is told how far it has come.

    Raises:
        BrainSegError: If no case has a contour of a structure that is drawn.

    Example:
        >>> brainseg.evaluate("vs", "unseen/", models=["bundled", "run/"]).summary_text()
    """
    declared, titles = get_task(task), UniqueNames(40)
    if not 0 <= (tolerance_mm or 0) < 100:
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
    site, before = load_site(), read_earlier(Path(earlier)) if earlier else None
    for named_task in site.limits:
        get_task(named_task)
    limits = [*site.limits.get(declared.key, []), *limits]
    limits = [replace(limit, structure=site.key_named(limit.structure)) for limit in limits]
    extras = declared.checked_extras(extras)
    cohort = find_cohort(declared, data, replace(picks, with_plan=True))
    for root in map(Path, results):
        folders = result_folders(cohort.cases, root)
        is_named = any(folder.exists() for folder in folders.values())
        by_image = results_by_image(root) if root.is_dir() and not is_named else {}
        if not (is_named or by_image):
            raise BrainSegError(f"{root} has no folder for any of the cases.")
        candidates.append(Candidate(titles.claim(root.resolve().name), folders, True, by_image))
    cohort.cases = [case for case in cohort.cases if split in (None, case.split)]
    if before:
        cohort.cases = [case for case in cohort.cases if before.has_case(case.name)]
        gone = before.cases - {str(as_written(case.name)) for case in cohort.cases}
        cohort.problems += [(name, "It is no longer in the cohort.") for name in sorted(gone)]
        limits = before.with_limits(limits)
        tolerance_mm = before.tolerance_mm if tolerance_mm is None else tolerance_mm
    terms = Terms(
        Terms.tolerance_mm if tolerance_mm is None else tolerance_mm, limits, before, extras
    )
    return evaluate_cases(declared, cohort, candidates, out, terms, device, report)


def evaluate_cases(
    task: Task,
    cohort: Cohort,
    candidates: list[Candidate],
    out: StrPath | None,
    terms: Terms = _USUAL_TERMS,
    device: str = "auto",
    report: Callable[[str], None] | None = None,
) -> Evaluation:
    evaluation = Evaluation(
        [each.title for each in candidates],
        problems=list(cohort.problems),
        drafts=[each.title for each in candidates if each.is_result],
        tolerance_mm=terms.tolerance_mm,
    )
    extras, seen = terms.extras, set[str]()
    if not extras.targets:
        extras = replace(extras, targets=next(iter(task.presets), None))
    worst: dict[tuple[str, str], list[tuple[float, Markup]]] = defaultdict(list)
    run, taught = Runner(choose_device(device)), defaultdict[str, int](int)
    with nullcontext() if out is None else replacing_folder(Path(out), "evaluate") as folder:
        for number, case in enumerate(cohort.cases, 1):
            try:
                t1c = reference_scan(task, case)
                if not (raters := rater_masks(case, t1c, run)):
                    raise BrainSegError("Nothing is drawn in it.")
                drawn = {
                    c.title: drawn_by(c, task, case, t1c, raters, extras, device)
                    for c in candidates
                }
                for key in (key for key in raters if is_paired(task, key) or key in PAIRED_ORGANS):
                    for one in drawn.values():
                        keep_drawn_side(key, majority(raters[key]), one, head_in(t1c, run))
            except BrainSegError as error:
                evaluation.problems.append((case.name, str(error)))
                continue
            seen |= raters.keys()
            for title, one in drawn.items():
                networks = [*one.record.drafters, *one.record.models] if one.record else []
                known = evaluation.checksums.setdefault(title, {})
                for network in (n for n in networks if n.weights_sha256 not in known.values()):
                    known[network.name + " (another)" * (network.name in known)] = (
                        network.weights_sha256
                    )
            for score, mask, truth in _scores(case, raters, drawn, terms.tolerance_mm):
                evaluation.scores.append(score)
                if score.against == REFERENCE and folder:
                    _keep_if_worst(worst[score.structure, score.compared], score, t1c, mask, truth)
            for each in candidates:
                taught[each.title] += fingerprint(t1c.image) in trained_on(each.folder_for(case))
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
        evaluation.warnings += _notes(evaluation, seen, extras)
        if unused := ", ".join(sorted(cohort.unused_rois)):
            evaluation.warnings.append(f"ROIs that were not scored: {unused}. --roi can name them.")
        if terms.earlier:
            evaluation.warnings.append(terms.earlier.summary_of(evaluation))
        evaluation.check(terms.limits)
        if folder:
            pictures: dict[str, list[Markup]] = defaultdict(list)
            for (key, _), kept in worst.items():
                pictures[key] += [picture for _, picture in kept]
            write_evaluation(evaluation, pictures, folder, terms.earlier)
    return evaluation


def _notes(evaluation: Evaluation, seen: set[str], extras: Extras) -> Iterator[str]:
    scored = evaluation.by_structure().keys()
    if unscored := sorted(seen - scored):
        yield f"Not scored, as nothing evaluated here draws them: {', '.join(unscored)}."
    made_here = len(evaluation.drafts) < len(evaluation.models)
    if (
        (preset := extras.preset)
        and made_here
        and any(structure_for(k).role == "target" for k in scored)
    ):
        yield (
            f"Targets were made by {preset.title}, with a CTV margin of "
            f"{preset.ctv_margin_mm:g} mm and a PTV margin of {preset.ptv_margin_mm:g} mm. "
            "--targets and the margins change that."
        )


def _scores(
    case: Case, raters: dict[str, Raters], drawn: dict[str, Drawn], tolerance_mm: float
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
            (title, one.masks[key], name, one.refusals.get(key, ""))
            for title, one in drawn.items()
            for name in truths
            if key in one.masks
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
        {"MR": [t1c.image]}, outlines, lesion.centre, width_for(lesion.volume_cm3)
    )
    kept[:] = sorted([*kept, (dice, joined([caption, planes]))], key=lambda pair: pair[0])[
        :_PICTURED
    ]
