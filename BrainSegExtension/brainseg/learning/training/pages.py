"""A run's two pages: the cohort as it was understood, and the learning curves."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from matplotlib.axes import Axes

from brainseg.core.structures import structure_for
from brainseg.learning.training.checkpoint import Progress
from brainseg.learning.training.prepare_case import Prepared
from brainseg.reports.charts import chart
from brainseg.reports.html import Markup, bullets, swatch, table, tag, write_page

CONTACT_SHEET = "cases.html"


def write_contact_sheet(
    cases: Sequence[Prepared], problems: Sequence[tuple[str, str]], out: Path
) -> None:
    keys = dict.fromkeys(key for each in cases for key in each.volumes_cm3)
    counts = [
        (swatch(structure_for(key).colour, key), len(volumes), sum(v > 0 for v in volumes))
        for key in keys
        for volumes in [[each.volumes_cm3[key] for each in cases if key in each.volumes_cm3]]
    ]
    parts = [
        tag("p", f"Usable cases: {len(cases)}."),
        table(counts, ("Structure", "StoredContours", "Not empty")),
    ]
    if problems:
        parts += [tag("h2", "Problems"), table(problems)]
    tiles = []
    for each in cases:
        volumes = ", ".join(f"{key} {cm3:.2f} cm³" for key, cm3 in each.volumes_cm3.items())
        about = tag("small", bullets([", ".join(each.case.images), volumes, *each.notes]))
        tiles.append(tag("figure", tag("b", each.case.name), Markup(each.picture), about))
    write_page(out / CONTACT_SHEET, "Cases", [*parts, tag("div", *tiles, style_class="tiles")])


def write_curves(runs: dict[str, Progress], out: Path) -> None:
    def draw(title: str, progress: Progress, axes: Axes) -> None:
        for column, label in ((1, "training"), (2, "validation")):
            if points := [
                (row[0], row[column]) for row in progress.curve if row[column] is not None
            ]:
                axes.plot(*zip(*points, strict=True), ".-", label=label)
                axes.legend()
        if progress.best:
            axes.axvline(progress.best_step, color="grey", linestyle=":")
        axes.set(title=title, xlabel="step", ylabel="loss")

    panels = [partial(draw, title, progress) for title, progress in runs.items()]
    charts = [chart(panels[at : at + 3]) for at in range(0, len(panels), 3)]
    if any(progress.best for progress in runs.values()):
        charts.insert(0, tag("p", "A dotted line marks the step whose weights were kept."))
    write_page(out / "learning-curves.html", "Learning curves", charts)
