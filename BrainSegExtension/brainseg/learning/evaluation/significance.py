"""The papers' statistical tests, from SciPy, wherever an evaluation has the cases for them."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from scipy import stats

from brainseg.learning.evaluation.scores import (
    REFERENCE,
    Evaluation,
    Score,
    grouped,
    values_of,
    with_a_lesion,
)

_FEWEST = 3
_WORST = 1e9


@dataclass(frozen=True)
class Test:
    structure: str
    test: str
    metric: str
    between: str
    cases: int
    statistic: float
    p: float


_Wanted = tuple[str, Callable[..., Any], str, str, list[list[float]]]


def statistical_tests(evaluation: Evaluation) -> list[Test]:
    tests = []
    for structure, scores in evaluation.by_structure().items():
        wanted = [*_of_models(scores, evaluation.models), *_of_raters(scores, evaluation.models)]
        for name, test, metric, between, samples in wanted:
            samples = [[value for value in sample if math.isfinite(value)] for sample in samples]
            if min(map(len, samples)) < _FEWEST:
                continue
            statistic, p = 0.0, 1.0  # equal samples, for which SciPy has no answer
            if len({v for s in samples for v in s}) > 1 and samples[1:] != [samples[0]]:
                with warnings.catch_warnings(action="ignore"):
                    statistic, p = map(float, test(*samples))
            tests.append(
                Test(structure, name, metric, between, min(map(len, samples)), statistic, p)
            )
    return tests


def _of_models(scores: list[Score], models: list[str]) -> Iterator[_Wanted]:
    of_model = {m: {s.case: s for s in scores if s.pairing == m} for m in models}
    for model, by_case in of_model.items():
        own = with_a_lesion(by_case.values())
        yield "Shapiro-Wilk", stats.shapiro, "dice", model, [values_of(own, "dice")]
        groups = grouped((s for s in own if s.group), lambda score: score.group)
        for pair in combinations(groups, 2):
            samples = [values_of(groups[name], "dice") for name in pair]
            yield "unpaired t", stats.ttest_ind, "dice", f"{model}: {' and '.join(pair)}", samples
    for first, second in combinations(models, 2):
        pairs = [
            (s, of_model[second][c]) for c, s in of_model[first].items() if c in of_model[second]
        ]
        for metric in ("dice", "hd95_mm", "absolute_volume_error_percent"):
            rows = [values_of(pair, metric) for pair in pairs if with_a_lesion(pair)]
            # A miss has no distance. By rank it is the worst; a t-test can only leave it out.
            ranked = [[min(row[at], _WORST) for row in rows] for at in (0, 1)]
            finite = [[row[at] for row in rows if math.isfinite(sum(row))] for at in (0, 1)]
            between, missed = f"{first} and {second}", len(rows) - len(finite[0])
            yield "Wilcoxon signed-rank", stats.wilcoxon, metric, between, ranked
            between += f", without {missed} cases with an empty mask" if missed else ""
            yield "paired t", stats.ttest_rel, metric, between, finite


def _of_raters(scores: list[Score], models: list[str]) -> Iterator[_Wanted]:
    """As Ermis et al.: is a model as near to each rater as the raters are to each other?"""
    rated = with_a_lesion(score for score in scores if score.against != REFERENCE)
    among_raters = [score for score in rated if score.compared not in models]
    for model in models or [""] if among_raters else []:
        own = [score for score in rated if score.compared == model]
        pairings = grouped(own + among_raters, lambda score: score.pairing)
        for metric in ("dice", "volume_error_percent"):
            if len(pairings) > 1:
                samples = [values_of(each, metric) for each in pairings.values()]
                yield "Kruskal-Wallis", stats.kruskal, metric, ", ".join(pairings), samples
            pools = [values_of(pool, metric) for pool in (own, among_raters)]
            yield "Wilcoxon rank-sum", stats.ranksums, metric, f"{model} / raters and raters", pools
        if own:
            raters = grouped(own, lambda score: score.against)
            volumes = [values_of(each, "reference_cm3") for each in raters.values()]
            volumes.append(list({s.case: s.metrics.volume_cm3 for s in own}.values()))
            yield (
                "Kruskal-Wallis",
                stats.kruskal,
                "volume_cm3",
                ", ".join([*raters, model]),
                volumes,
            )
