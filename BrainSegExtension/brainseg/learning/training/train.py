"""From a cohort to a validated model: check, split, fit, evaluate, and write the card."""

import hashlib
import shutil
import time
from dataclasses import dataclass, replace
from pathlib import Path

from brainseg.core.errors import BrainSegError
from brainseg.core.sources import StrPath
from brainseg.io.output_folder import claim_run_folder
from brainseg.io.tables import write_csv
from brainseg.learning.evaluation.candidates import SPLIT_FILE, Candidate
from brainseg.learning.evaluation.evaluate import evaluate_cases
from brainseg.learning.training.check import Report, checked_cases
from brainseg.learning.training.checkpoint import CHECKPOINT_FILE, Progress
from brainseg.learning.training.design import Design, design_of, merge_members
from brainseg.learning.training.fit import Run, fit
from brainseg.learning.training.options import Training
from brainseg.learning.training.pages import CONTACT_SHEET, write_curves
from brainseg.learning.training.prepare_case import Prepared
from brainseg.learning.training.processes import ProcessGroup, joined_processes
from brainseg.learning.training.splits import Split, check_folds, splits_of
from brainseg.learning.training.stored_views import Patches, StoredView, stored_views
from brainseg.networks.device import choose_device
from brainseg.networks.model import load_model, save_model
from brainseg.tasks.model_choice import model_folder
from brainseg.tasks.registry import get_task
from brainseg.workflows.cases.case import Cohort, Picks, listed
from brainseg.workflows.cases.find import find_cohort

_USUAL, _NO_PICKS = Training(), Picks()
_OWN_FILES = ("model", "prepared", "evaluation", SPLIT_FILE, CONTACT_SHEET, "learning-curves.html")


@dataclass(frozen=True)
class Trained:
    """Unless `finished`, the same call goes on from where this one stopped."""

    model: Path
    finished: bool


def train(
    task: str,
    data: StrPath,
    out: StrPath,
    options: Training = _USUAL,
    *,
    picks: Picks = _NO_PICKS,
    device: str = "auto",
    report: Report = print,
) -> Trained:
    """Train a model on a cohort, into `out/model`. The same call goes on with a run that stopped.

    Args:
        task: "vs", "cavity" or "gbm-dti".
        data: A folder of cases, DICOM exports, a BraTS or nnU-Net folder, or a CSV manifest.
        out: The run's folder.
        options: The recipe and its settings.
        picks: How to find the series and contours, and whether the patients were operated on.
        device: "auto", "cpu", "cuda" or "mps".
        report: Is told how far it has come.

    Raises:
        BrainSegError: If a case cannot be used. The message lists every such case.

    Example:
        >>> trained = brainseg.train("vs", "cohort/", "run/", brainseg.Training(steps=500))
        >>> brainseg.segment("vs", {"t1c": "exam/"}, model=trained.model)
    """
    declared, out = get_task(task), Path(out)
    deadline = time.monotonic() + 60 * options.minutes
    cohort = find_cohort(declared, data, picks)
    try:
        if not cohort.cases:
            raise BrainSegError("No case can be used.")
        design = design_of(declared, cohort, options, picks)
        check_folds(len({case.patient for case in cohort.cases}), options.folds)
    except BrainSegError as error:
        raise BrainSegError(f"{error}{listed(cohort.problems)}") from error
    with joined_processes(choose_device(device)) as processes:
        say = report if processes.leads else lambda _: None
        claim_run_folder(out, "train", _OWN_FILES)
        _check_same_design(design, out)
        if design.passed_over:
            say(f"Not learned, unless --structures names them: {', '.join(design.passed_over)}.")
        cases = checked_cases(design, cohort, out, processes, say)
        splits = splits_of(cases, options.folds, options.seed)
        if options.check_only:
            return Trained(out / "model", False)
        curves: dict[str, Progress] = {}
        finished = all(
            _fit_split(design, split, out / name, name, curves, processes, deadline, say)
            for name, split in splits.items()
        )
        if processes.leads:
            write_curves(curves, out)
            if finished:
                _conclude(design, splits, out, device, say)
            else:
                say("Out of time. Run the same command again to go on.")
    return Trained(out / "model", finished)


def _check_same_design(design: Design, out: Path) -> None:
    """Each checkpoint guards its own model. This keeps a run of another layout from the rest."""
    folds = ["", *(f"fold-{n + 1}" for n in range(design.options.folds))]
    own = {out / fold / member / CHECKPOINT_FILE for fold in folds for member in design.members}
    found = (
        path for depth in ("", "*/", "fold-*/*/") for path in out.glob(depth + CHECKPOINT_FILE)
    )
    if any(path not in own for path in found):
        raise BrainSegError(f"{out} holds a run of another kind. Choose another folder.")


def _fit_split(
    design: Design,
    split: Split,
    out: Path,
    fold: str,
    curves: dict[str, Progress],
    processes: ProcessGroup,
    deadline: float,
    say: Report,
) -> bool:
    for member, (inputs, outputs) in design.members.items():
        title = f"{fold} {member}".strip() or "model"
        training, validation = (
            [views for each in part if (views := _views_with(outputs, each))]
            for part in (split.train, split.validation)
        )
        if not training:
            raise BrainSegError(f"No case that {title} would train on has {', '.join(outputs)}.")
        patches = Patches(
            [view for views in training for view in views], inputs, outputs, frozenset(design.held)
        )
        recipe = design.recipe(member, len(split.train), _learned_from(design, split))
        taught = [(each.image, each.volumes_cm3) for each in split.train + split.validation]
        settings = repr([taught, len(split.train), recipe.card, design.viewer.card.weights_sha256])
        run = Run(
            recipe,
            patches,
            [replace(patches, views=views, augmented=False) for views in validation],
            design.options.seed,
            design.viewer if design.start else None,
            hashlib.sha256(settings.encode()).hexdigest()[:16],
        )
        say(f"Training {title}: {len(split.train)} cases, {len(split.validation)} for validation.")
        curves[title] = progress = fit(
            run, out / member, processes, deadline - time.monotonic(), say
        )
        if processes.leads:
            _write_split(split, out)
        if progress.step < recipe.steps:
            return False
        if progress.best and not progress.best_step:
            say("No step did better on validation than the starting model, whose weights are kept.")
    return True


def _views_with(outputs: list[str], case: Prepared) -> list[StoredView]:
    return [view for view in stored_views(case.folder) if not set(outputs).isdisjoint(view.drawn)]


def _learned_from(design: Design, split: Split) -> str:
    patients = len({each.case.patient for each in split.train})
    counts = {k: sum(k in each.volumes_cm3 for each in split.train) for k in design.structures}
    contours = ", ".join(f"{key} ({count})" for key, count in counts.items())
    text = f"{len(split.train)} cases of {patients} patients, with contours of {contours}."
    if design.start:
        start = design.start.card
        return f"{text} Fine-tuned from '{start.name}', which learned from: {start.learned_from}"
    return text


def _write_split(split: Split, out: Path) -> None:
    rows = [
        (each.case.name, role, each.image) for role, part in vars(split).items() for each in part
    ]
    write_csv(out / SPLIT_FILE, ("case", "split", "image"), rows)


def _conclude(
    design: Design, splits: dict[str, Split], out: Path, device: str, say: Report
) -> None:
    """Judge through Segment itself: by the folds, else the test cases, else those of validation."""
    models = {name: merge_members(design, out / name) for name in splits}
    final, options = splits[""], design.options
    judged = {
        each.case.name: (name, each.case) for name, split in splits.items() for each in split.test
    }
    how = f"in {options.folds}-fold cross-validation" if options.folds else "kept out of training"
    if not judged:
        judged = {each.case.name: ("", each.case) for each in final.validation}
        how = "of validation" + (
            ", which chose the step" if options.recipe in ("fine-tune", "wang2023") else ""
        )
    accuracy = {title: {"Accuracy": "not measured on held-out cases"} for title in models[""]}
    if judged and options.evaluate:
        say(f"Evaluating on {len(judged)} cases {how}.")
        candidates = [
            Candidate(title, {case: models[fold][title] for case, (fold, _) in judged.items()})
            for title in models[""]
        ]
        if design.start:
            candidates.append(
                Candidate(
                    "start",
                    model_folder(design.task, options.start_from, design.viewer.card.inputs),
                )
            )
        cohort = Cohort([case for _, case in judged.values()])
        evaluation = evaluate_cases(
            design.task, cohort, candidates, out / "evaluation", device=device
        )
        say(evaluation.summary_text())
        for title in models[""]:
            accuracy[title] = {f"{len(judged)} cases {how}": evaluation.dice_in_words(title)}
        if design.start:
            accuracy["trained"]["The starting model on the same"] = evaluation.dice_in_words(
                "start"
            )
    for title, folder in models[""].items():
        model = load_model(folder)
        save_model(
            folder, replace(model.card, accuracy=accuracy[title]), model.network.state_dict()
        )
    shutil.rmtree(out / "prepared")  # it holds the patients' images
    say(f"The model is in {out / 'model'}.")
