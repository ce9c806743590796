"""An evaluation as its tables and one page."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import astuple, fields
from functools import partial
from pathlib import Path

from matplotlib.axes import Axes

from brainseg.core.structures import structure_for
from brainseg.io.tables import write_csv
from brainseg.learning.evaluation.commissioning import changes_since, edits, opening, write_summary
from brainseg.learning.evaluation.earlier import METRICS_FILE, Earlier
from brainseg.learning.evaluation.metrics import Metrics
from brainseg.learning.evaluation.scores import Evaluation, Score, grouped, values_of, with_a_lesion
from brainseg.learning.evaluation.significance import Test, statistical_tests
from brainseg.reports.charts import chart
from brainseg.reports.html import Markup, table, tag, write_page

_TITLES = {
    "dice": "Dice",
    "surface_dice": "Surface Dice",
    "hd95_mm": "HD95, mm",
    "assd_mm": "ASSD, mm",
    "added_path_mm": "Added path, mm",
    "volume_error_percent": "Volume error, %",
    "absolute_volume_error_percent": "Absolute, %",
}
_STRATA = {"under 0.1 cm³": 0.1, "0.1 to 6 cm³": 6, "6 to 30 cm³": 30, "30 cm³ and over": math.inf}


def _stratum(score: Score) -> str:
    volume = score.metrics.reference_cm3
    return next(name for name, top in _STRATA.items() if volume < top) if volume else "none"


def write_evaluation(
    evaluation: Evaluation, worst: dict[str, list[Markup]], folder: Path, earlier: Earlier | None
) -> None:
    about = ("case", "group", "structure", "compared", "against")
    *figures, newest = (
        field.name for field in fields(Metrics)
    )  # released columns keep their place
    write_csv(
        folder / METRICS_FILE,
        [*about, *figures, "size", "refusal", newest],
        (
            [
                *(getattr(s, name) for name in about),
                *astuple(s.metrics)[:-1],
                _stratum(s),
                s.refusal,
                s.metrics.added_path_mm,
            ]
            for s in evaluation.scores
        ),
    )
    tests = statistical_tests(evaluation)
    write_csv(folder / "tests.csv", [field.name for field in fields(Test)], map(astuple, tests))
    reading = (
        "Figures are medians unless marked, over the cases in which either contour is there. A "
        f"refusal counts as an empty mask. The tolerance is {evaluation.tolerance_mm:g} mm."
    )
    write_summary(evaluation, folder)
    changes = changes_since(evaluation, earlier) if earlier else ()
    parts = [*opening(evaluation), *changes, *edits(evaluation), tag("p", reading)]
    for key, scores in evaluation.by_structure().items():
        own_tests = [test for test in tests if test.structure == key]
        parts += [
            tag("h2", structure_for(key).title),
            *_figures(scores, evaluation.models),
            *_tests(own_tests),
        ]
        parts += [tag("h3", "Worst cases"), *worst[key]] if worst.get(key) else []
    refusals = dict.fromkeys(
        (s.case, s.compared, s.refusal) for s in evaluation.scores if s.refusal
    )
    for title, rows in (("Refused", list(refusals)), ("Left out", evaluation.problems)):
        parts += [tag("h2", title), table(rows)] if rows else []
    write_page(folder / "report.html", "Evaluation", parts)


def _figures(scores: list[Score], models: list[str]) -> Iterator[Markup]:
    pairings = grouped(scores, lambda score: score.pairing)
    header = ("Cases", "Mean Dice", *_TITLES.values(), "Lesions found", "False lesions")
    yield table([(name, *_summary(each)) for name, each in pairings.items()], ("", *header))
    panels = [
        partial(_box_plot, pairings, metric)
        for metric in ("dice", "hd95_mm", "volume_error_percent")
    ]
    yield chart(panels, 1.2 + 0.4 * len(pairings))
    strata = [
        (f"{model}, {size}", *_summary(each))
        for size in _STRATA
        for model in models
        if (each := [s for s in pairings.get(model, []) if _stratum(s) == size])
    ]
    if strata and structure_for(scores[0].structure).role in ("lesion", "other"):
        yield from (tag("h3", "By size"), table(strata, ("", *header)))


def _summary(scores: list[Score]) -> list[object]:
    marked = with_a_lesion(scores)
    found, missed, false = (
        sum(values_of(scores, name))
        for name in ("lesions_found", "lesions_missed", "false_lesions")
    )
    figures = [statistics.mean(values_of(marked, "dice"))] if marked else []
    figures += [statistics.median(values_of(marked, name)) for name in _TITLES if marked]
    texts = [f"{figure:.3g}" for figure in figures] or [""] * (len(_TITLES) + 1)
    return [f"{len(marked)} of {len(scores)}", *texts, f"{found} of {found + missed}", false]


def _box_plot(pairings: dict[str, list[Score]], metric: str, axes: Axes) -> None:
    samples = [
        [value for value in values_of(with_a_lesion(each), metric) if math.isfinite(value)]
        for each in pairings.values()
    ]
    axes.boxplot(samples, orientation="horizontal", widths=0.6)
    labels = [f"{name} ({len(sample)})" for name, sample in zip(pairings, samples, strict=True)]
    axes.set_yticks(range(1, len(labels) + 1), labels)
    axes.invert_yaxis()
    axes.set_xlabel(_TITLES[metric])


def _tests(tests: Sequence[Test]) -> list[Markup]:
    rows = [
        (t.test, t.metric, t.between, t.cases, f"{t.statistic:.3g}", f"{t.p:.3g}") for t in tests
    ]
    header = ("Test", "Of", "Between", "Cases", "Statistic", "p")
    return [tag("h3", "Tests"), table(rows, header)] if rows else []
