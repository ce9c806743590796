"""The figures of one evaluation: a row for each case, structure and pair that was compared."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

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


@dataclass
class Evaluation:
    models: list[str]
    scores: list[Score] = field(default_factory=list)
    problems: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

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
        return "\n".join(lines + self.warnings)
