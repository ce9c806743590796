"""The first part of an evaluation's page: what a physicist files when accepting a model."""

import json
import statistics
from collections.abc import Iterator
from datetime import date
from pathlib import Path

from brainseg.core.structures import structure_for
from brainseg.core.version import VERSION
from brainseg.learning.evaluation.earlier import NOTABLE_DICE, SUMMARY_FILE, Change, Earlier
from brainseg.learning.evaluation.scores import Evaluation, grouped, values_of, with_a_lesion
from brainseg.reports.html import Markup, bullets, table, tag


def write_summary(evaluation: Evaluation, folder: Path) -> None:
    summary = {
        "format_version": 1,
        "passed": evaluation.passed,
        "date": date.today().isoformat(),
        "brainseg_version": VERSION,
        "cases": len({score.case for score in evaluation.scores}),
        "cases_left_out": len(evaluation.problems),
        "tolerance_mm": evaluation.tolerance_mm,
        "checksums": evaluation.checksums,
        "limits": [
            {"model": c.model, **vars(c.limit), "measured": c.measured, "passed": c.passed}
            for c in evaluation.checks
        ],
    }
    (folder / SUMMARY_FILE).write_text(json.dumps(summary, indent=2) + "\n")


def opening(evaluation: Evaluation) -> Iterator[Markup]:
    kind = {True: "passed", False: "failed", None: ""}[evaluation.passed]
    yield tag("p", evaluation.verdict, style_class=f"verdict {kind}")
    cases = str(len({score.case for score in evaluation.scores}))
    cases += f", and {len(evaluation.problems)} left out" if evaluation.problems else ""
    rows: list[tuple[object, ...]] = [
        ("Date", date.today()),
        ("BrainSeg", VERSION),
        ("Cases", cases),
    ]
    for model, checksums in evaluation.checksums.items():
        lines = [tag("div", f"{name} ", tag("small", sha256)) for name, sha256 in checksums.items()]
        rows.append(
            (f"Networks of {model} (SHA-256)", tag("div", *lines) if lines else "not known")
        )
    yield table(rows)
    if evaluation.checks:
        yield table(
            [
                (
                    c.model,
                    structure_for(c.limit.structure).title,
                    c.limit,
                    c.measured,
                    c.cases,
                    "met" if c.passed else tag("b", "not met"),
                )
                for c in evaluation.checks
            ],
            ("Model", "Structure", "Limit", "Measured", "Contours", ""),
        )
    yield bullets(evaluation.warnings)


def edits(evaluation: Evaluation) -> Iterator[Markup]:
    """For drafts that were made earlier, against the contours that were approved."""
    rows = []
    for title in evaluation.drafts:
        own = with_a_lesion(score for score in evaluation.scores if score.pairing == title)
        for key, scores in grouped(own, lambda score: score.structure).items():
            kept = sum(not s.metrics.added_path_mm and s.metrics.surface_dice == 1 for s in scores)
            paths, changed = (values_of(scores, name) for name in ("added_path_mm", "surface_dice"))
            rows.append(
                (
                    title,
                    structure_for(key).title,
                    f"{kept} of {len(scores)}",
                    f"{statistics.median(paths):.0f} (most {max(paths):.0f})",
                    f"{1 - statistics.median(changed):.0%}",
                )
            )
    if rows:
        yield tag("h2", "How much the drafts were edited")
        yield tag(
            "p", f"A change of up to {evaluation.tolerance_mm:g} mm does not count as an edit."
        )
        yield table(
            rows, ("Drafts", "Structure", "Left as drawn", "Path added, mm", "Surface changed")
        )


def changes_since(evaluation: Evaluation, earlier: Earlier) -> Iterator[Markup]:
    changes = earlier.changes_in(evaluation)
    by_structure: dict[tuple[str, str], list[Change]] = {}
    for change in changes:
        by_structure.setdefault((change.score.compared, change.score.structure), []).append(change)
    rows = [
        (
            model,
            structure_for(key).title,
            len(own),
            f"{statistics.fmean(c.dice_before for c in own):.3f}",
            f"{statistics.fmean(c.score.metrics.dice for c in own):.3f}",
            sum(c.dice_gain > NOTABLE_DICE for c in own),
            sum(c.dice_gain < -NOTABLE_DICE for c in own),
        )
        for (model, key), own in by_structure.items()
    ]
    yield tag("h2", "What has changed")
    yield tag(
        "p", f"Against {earlier.about}. A case counts if its Dice moved by over {NOTABLE_DICE}."
    )
    yield table(rows, ("Model", "Structure", "Cases", "Mean Dice then", "Now", "Better", "Worse"))
    moved = [
        (
            c.score.case,
            c.score.compared,
            structure_for(c.score.structure).title,
            f"{c.dice_before:.2f} to {c.score.metrics.dice:.2f}",
            f"{c.volume_before_cm3:.2f} to {c.score.metrics.volume_cm3:.2f}",
            "Its reference has changed too." * c.has_other_reference,
        )
        for c in sorted(changes, key=lambda change: change.dice_gain)
        if abs(c.dice_gain) > NOTABLE_DICE or c.has_other_reference
    ]
    if moved:
        yield table(moved, ("Case", "Model", "Structure", "Dice", "Volume, cm³", ""))
