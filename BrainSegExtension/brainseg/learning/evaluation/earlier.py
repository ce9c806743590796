"""An earlier evaluation, and what has changed on its cases since."""

import csv
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from brainseg.core.errors import BrainSegError
from brainseg.core.pass_limits import PassLimit
from brainseg.io.tables import as_written
from brainseg.learning.evaluation.scores import REFERENCE, Evaluation, Score

METRICS_FILE, SUMMARY_FILE = "metrics.csv", "evaluation.json"
NOTABLE_DICE = 0.02


@dataclass(frozen=True)
class Change:
    score: Score
    dice_before: float
    volume_before_cm3: float
    reference_before_cm3: float

    @property
    def dice_gain(self) -> float:
        return self.score.metrics.dice - self.dice_before

    @property
    def has_other_reference(self) -> bool:
        now = self.score.metrics.reference_cm3
        return abs(now - self.reference_before_cm3) > 0.02 * now + 1e-4


@dataclass(frozen=True)
class Earlier:
    about: str
    figures: dict[tuple[str, str, str], tuple[float, ...]]
    """By model, case and structure: Dice, the volume, and the reference's volume."""
    limits: list[PassLimit]
    tolerance_mm: float | None

    @property
    def cases(self) -> set[str]:
        return {case for _, case, _ in self.figures}

    def has_case(self, name: str) -> bool:
        return as_written(name) in self.cases

    def with_limits(self, given: Sequence[PassLimit]) -> list[PassLimit]:
        """Its own limits still hold, unless one is given for the same figure."""
        figures = {(each.structure, each.statistic, each.metric) for each in given}
        kept = (
            each
            for each in self.limits
            if (each.structure, each.statistic, each.metric) not in figures
        )
        return [*dict.fromkeys(kept), *given]

    def summary_of(self, evaluation: Evaluation) -> str:
        gains = [change.dice_gain for change in self.changes_in(evaluation)]
        better, worse = (sum(sign * gain > NOTABLE_DICE for gain in gains) for sign in (1, -1))
        return (
            f"Of {len(gains)} contours, {better} got better and {worse} worse than in {self.about}."
        )

    def changes_in(self, evaluation: Evaluation) -> list[Change]:
        """Each model is held against its namesake, or else against the first earlier one."""
        models, changes = list(dict.fromkeys(model for model, _, _ in self.figures)), []
        for score in evaluation.scores:
            model = score.compared if score.compared in models else models[0]
            before = self.figures.get((model, str(as_written(score.case)), score.structure))
            if before and score.against == REFERENCE:
                changes.append(Change(score, *before))
        return changes


def read_earlier(folder: Path) -> Earlier:
    """That of release 0.2.0 or 0.3.0 has only its table."""
    try:
        with (folder / METRICS_FILE).open(encoding="utf-8-sig", newline="") as file:
            figures = {
                (row["compared"], row["case"], row["structure"]): tuple(
                    float(row[name]) for name in ("dice", "volume_cm3", "reference_cm3")
                )
                for row in csv.DictReader(file)
                if row["against"] == REFERENCE
            }
        about = "an earlier evaluation, which does not state its release"
        limits, tolerance_mm = [], None
        if (folder / SUMMARY_FILE).exists():
            summary = json.loads((folder / SUMMARY_FILE).read_bytes())
            tolerance_mm = float(summary["tolerance_mm"])
            limits = [
                PassLimit.parse(
                    each["structure"], f"{each['statistic']}_{each['metric']}", each["value"]
                )
                for each in summary["limits"]
            ]
            about = (
                f"the evaluation of {summary['date']}, by BrainSeg {summary['brainseg_version']}"
            )
        if not figures:
            raise ValueError
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise BrainSegError(
            f"{folder} does not hold an evaluation as BrainSeg wrote it."
        ) from error
    return Earlier(about, figures, limits, tolerance_mm)
