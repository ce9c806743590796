"""The pieces of a self-contained, printable page. Text stays text unless it is `Markup`."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from brainseg.core.structures import Colour
from brainseg.core.version import VERSION
from brainseg.io.atomic import replacing

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; margin: .6rem 0 } tr { break-inside: avoid }
td, th { text-align: left; padding: .2rem 1.2rem .2rem 0; vertical-align: top }
.whole { white-space: nowrap } thead th { border-bottom: 1px solid #999 }
.views { display: flex; gap: .4rem; break-inside: avoid } h2, h3 { break-after: avoid }
figure { margin: 0; flex: 1; break-inside: avoid } figcaption, small { color: #555 }
svg { display: block; max-width: 100%; height: auto }
.tiles { display: grid; grid-template-columns: 1fr 1fr; gap: 1rem }
.tiles figcaption { display: none }
.verdict { font-size: 1.3em; font-weight: 600; padding: .4rem .8rem; background: #eee }
.passed { background: #d8f0d8 } .failed { background: #f8d8d8 }
.key { display: inline-block; width: .8em; height: .8em; margin-right: .5em;
  print-color-adjust: exact }
"""


class Markup(str):
    """Text that is HTML already."""


def joined(parts: Iterable[object]) -> Markup:
    return Markup("".join(p if isinstance(p, Markup) else escape(str(p)) for p in parts))


def tag(name: str, *content: object, style_class: str = "") -> Markup:
    attribute = f' class="{style_class}"' if style_class else ""
    return Markup(f"<{name}{attribute}>{joined(content)}</{name}>")


def bullets(lines: Iterable[object]) -> Markup:
    return tag("ul", *(tag("li", line) for line in lines))


def table(rows: Iterable[Sequence[object]], header: Sequence[object] = ()) -> Markup:
    head = [tag("thead", tag("tr", *(tag("th", cell) for cell in header)))] if header else []
    return tag("table", *head, *(tag("tr", *(_cell(cell) for cell in row)) for row in rows))


def _cell(content: object) -> Markup:
    return tag("td", content, style_class="whole" if len(str(content)) < 24 else "")


def swatch(colour: Colour, label: str) -> Markup:
    red, green, blue = map(int, colour)
    key = Markup(f'<span class="key" style="background: rgb({red}, {green}, {blue})"></span>')
    return joined([key, label])


def write_page(path: Path, title: str, parts: Iterable[object]) -> None:
    footer = tag("p", tag("small", f"BrainSeg {VERSION}"))
    with replacing(path) as temporary:
        temporary.write_text(
            f'<!doctype html><html lang="en"><meta charset="utf-8">{tag("title", title)}'
            f"<style>{_STYLE}</style>{joined([tag('h1', title), *parts, footer])}</html>\n",
            "utf-8",
            "replace",
        )
