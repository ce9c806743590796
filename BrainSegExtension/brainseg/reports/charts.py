"""Charts as inline SVG. matplotlib is slow to import, so nothing that segments comes here."""

import io
from collections.abc import Callable, Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from brainseg.reports.html import Markup, tag


def chart(panels: Sequence[Callable[[Axes], object]], height: float = 3.2) -> Markup:
    """Panels side by side. Labels stay text, whatever signs they hold."""
    with matplotlib.rc_context({
        "svg.fonttype": "none",
        "text.parse_math": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "font.size": 9,
    }):  # fmt: skip
        figure = Figure((9.5, height), layout="constrained")
        for number, draw in enumerate(panels, 1):
            draw(figure.add_subplot(1, len(panels), number))
        text = io.StringIO()
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    return tag("figure", Markup(text.getvalue()[text.getvalue().index("<svg") :]))
