"""The figures of one evaluation: a row for each case, structure and pair that was compared."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import product

from brainseg.core.pass_limits import HIGHER_IS_BETTER, PassLimit
from brainseg.learning.evaluation.metrics import Metrics

REFERENCE = "reference"
"""What a model is held against: the one rater's contour, or the raters' majority."""


@dataclass(frozen=True)
class Score:
    case: str
    group: str
    structure: str
    compared: str
    against: str
    metrics: Metrics
    refusal: str = ""

    @property
    def pairing(self) -> str:
        return self.compared if self.against == REFERENCE else f"{self.compared} / {self.against}"


def grouped(scores: Iterable[Score], key: Callable[[Score], str]) -> dict[str, list[Score]]:
    groups: dict[str, list[Score]] = {}
    for score in scores:
        groups.setdefault(key(score), []).append(score)
    return groups


def values_of(scores: Iterable[Score], metric: str) -> list[float]:
    return [getattr(score.metrics, metric) for score in scores]


def with_a_lesion(scores: Iterable[Score]) -> list[Score]:
    """Two empty masks agree perfectly, but say nothing of how well a lesion is drawn."""
    return [score for score in scores if score.metrics.reference_cm3 or score.metrics.volume_cm3]


@dataclass(frozen=True)
class Check:
    model: str
    limit: PassLimit
    figure: float | None
    cases: int

    @property
    def passed(self) -> bool:
        return self.figure is not None and self.limit.is_met_by(self.figure)

    @property
    def measured(self) -> str:
        return "not measured" if self.figure is None else f"{self.figure:.4g}"


@dataclass
class Evaluation:
    models: list[str]
    scores: list[Score] = field(default_factory=list)
    problems: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    checksums: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each of `models`, the checksum of every network that drew its contours, by name."""
    drafts: list[str] = field(default_factory=list)
    """Those of `models` that are results made earlier."""
    tolerance_mm: float = 1.0
    checks: list[Check] = field(default_factory=list)

    @property
    def passed(self) -> bool | None:
        """None without any limit."""
        return all(check.passed for check in self.checks) if self.checks else None

    @property
    def verdict(self) -> str:
        if self.passed is None:
            return "No verdict, as no pass limits were set."
        if failed := sum(not check.passed for check in self.checks):
            return f"Failed: {failed} of {len(self.checks)} limits are not met."
        return f"Passed: {len(self.checks)} of {len(self.checks)} limits are met."

    def check(self, limits: Iterable[PassLimit]) -> None:
        """Hold each model against each limit. One that no case could measure is not met."""
        for limit, model in product(limits, self.models):
            keys = (limit.structure, f"{limit.structure}_l", f"{limit.structure}_r")
            scores = (s for s in self.scores if s.structure in keys and s.pairing == model)
            values = values_of(with_a_lesion(scores), limit.metric)
            worst = min if limit.metric in HIGHER_IS_BETTER else max
            summary: dict[str, Callable[[list[float]], float]] = {
                "median": statistics.median,
                "mean": statistics.fmean,
                "worst": worst,
            }
            figure = float(summary[limit.statistic](values)) if values else None
            self.checks.append(Check(model, limit, figure, len(values)))

    def by_structure(self) -> dict[str, list[Score]]:
        return grouped(self.scores, lambda score: score.structure)

    def dice_in_words(self, model: str) -> str:
        parts = []
        for key, scores in self.by_structure().items():
            if dices := values_of(with_a_lesion(s for s in scores if s.pairing == model), "dice"):
                mean, median = statistics.mean(dices), statistics.median(dices)
                parts.append(f"{key} Dice mean {mean:.3f}, median {median:.3f} (n = {len(dices)})")
        return "; ".join(parts) or "no lesion to compare"

    def summary_text(self) -> str:
        lines = [f"{model}: {self.dice_in_words(model)}" for model in self.models]
        lines += [f"Left out {name}: {cause}" for name, cause in self.problems]
        failures = [
            f"Not met by {c.model}: {c.limit.structure}, {c.limit} ({c.measured})."
            for c in self.checks
            if not c.passed
        ]
        return "\n".join([*lines, *self.warnings, *failures, *[self.verdict] * bool(self.checks)])
