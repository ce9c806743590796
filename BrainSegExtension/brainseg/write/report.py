"""One self-contained page with the contours over the images. It names no patient."""

import base64
from html import escape
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import brainseg
from brainseg import atlas
from brainseg.align.grids import Grid, resample
from brainseg.errors import BrainSegError
from brainseg.result import NOTICE, Lesion, Result
from brainseg.structures.contours import trace_loops
from brainseg.tasks import MEASURE_TITLES, Structure, title_of

_PIXELS = 320
_MOST_LESIONS = 4
# The LPS directions of a picture's right and down, and the letters at its left and right edges.
_PLANES = {
    "Axial": ((1, 0, 0), (0, 1, 0), "RL"),
    "Coronal": ((1, 0, 0), (0, 0, -1), "RL"),
    "Sagittal": ((0, 1, 0), (0, 0, -1), "AP"),
}
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
td, th { text-align: left; padding: .2rem 1.5rem .2rem 0; vertical-align: top }
.views { display: flex; gap: .4rem; break-inside: avoid } h2, h3 { break-after: avoid }
figure { margin: 0; flex: 1 } svg { display: block } figcaption, small { color: #555 }
.key { display: inline-block; width: .8em; height: .8em; margin-right: .5em;
  print-color-adjust: exact }
"""


def write_report(result: Result, path: Path) -> None:
    rows = [(_swatch(s) + escape(s.title), result.describe(s.key)) for s in result.structures]
    rows += [(MEASURE_TITLES[name], f"{cm3:.2f} cm³") for name, cm3 in result.measures.items()]
    parts = [
        f"<h1>{escape(result.task.title)}</h1><p>{escape(NOTICE)}</p><table>",
        *(f"<tr><th>{name}</th><td>{escape(value)}</td></tr>" for name, value in rows),
        "</table>",
    ]
    if result.findings:
        parts += [
            "<h2>For review</h2><ul>",
            *(f"<li>{escape(f.message)}</li>" for f in result.findings),
            "</ul>",
        ]
    for structure, lesion in _lesions_to_show(result):
        heading = f"{structure.title}, {lesion.side}, {lesion.volume_cm3:.2f} cm³"
        parts.append(f"<h3>{escape(heading)}</h3>")
        parts += [
            _views(result, name, lesion, path.with_suffix(".jpg"))
            for name in result.aligned
            if name in ("t1c", "flair", "p", "q")
        ]
    parts.append("<h2>Models</h2>")
    for card in result.models:
        about = escape(card.describe()).replace("\n", "<br>")
        parts.append(
            f"<p><b>{escape(card.name)}</b> "
            f"<small>{escape(card.weights_sha256[:12])}<br>{about}</small></p>"
        )
    path.write_text(
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>BrainSeg report</title>'
        f"<style>{_STYLE}</style>"
        f"{''.join(parts)}<p><small>BrainSeg {brainseg.__version__}</small></p></html>\n",
        "utf-8",
    )


def _swatch(structure: Structure) -> str:
    return f'<span class="key" style="background: rgb{structure.colour}"></span>'


def _lesions_to_show(result: Result) -> list[tuple[Structure, Lesion]]:
    """In the task's order, leaving out any that an earlier picture already shows."""
    shown: list[tuple[Structure, Lesion]] = []
    for structure in result.structures:
        for lesion in result.lesions[structure.key]:
            distances = (
                np.linalg.norm(np.subtract(lesion.centre_lps_mm, other.centre_lps_mm))
                for _, other in shown
            )
            if min(distances, default=np.inf) > 25:
                shown.append((structure, lesion))
    return shown[:_MOST_LESIONS]


def _views(result: Result, sequence: str, lesion: Lesion, scratch: Path) -> str:
    """Three planes through the lesion's centre, along the patient's axes."""
    width_mm = np.clip(50 + 20 * lesion.volume_cm3 ** (1 / 3), 60, 120)
    figures = []
    for plane, (right, down, edges) in _PLANES.items():
        axes = np.column_stack([right, down, np.cross(right, down)])
        grid = Grid.centred(
            (_PIXELS, _PIXELS, 1), width_mm / _PIXELS, atlas.affine(axes, lesion.centre_lps_mm)
        )
        outlines = "".join(_outline(result.masks[s.key], s, grid) for s in result.structures[::-1])
        picture = _picture(result.aligned[sequence], grid, scratch)
        figures.append(
            f'<figure><svg viewBox="-0.5 -0.5 {_PIXELS} {_PIXELS}" fill="none">'
            f'<image x="-0.5" y="-0.5" href="{picture}"/>{outlines}'
            f'<g fill="#fff" font-size="15"><text x="4" y="{_PIXELS // 2}">{edges[0]}</text>'
            f'<text x="{_PIXELS - 15}" y="{_PIXELS // 2}">{edges[1]}</text></g></svg>'
            f"<figcaption>{escape(title_of(sequence))}, {plane.lower()}</figcaption></figure>"
        )
    return f'<div class="views">{"".join(figures)}</div>'


def _outline(mask: sitk.Image, structure: Structure, grid: Grid) -> str:
    inside = sitk.GetArrayFromImage(resample(mask, grid, sitk.sitkNearestNeighbor))[0] > 0
    path = "".join(
        "M" + " ".join(f"{x:g},{y:g}" for x, y in loop) + "Z"
        for loop in trace_loops(inside, keyholes=False)
    )
    return f'<path d="{path}" stroke="rgb{structure.colour}" stroke-width="1.2"/>'


def _picture(image: sitk.Image, grid: Grid, scratch: Path) -> str:
    """SimpleITK encodes only to a file, but spares us a slow import."""
    values = sitk.GetArrayFromImage(
        resample(image, grid, outside=np.nan, pixel_type=sitk.sitkFloat32)
    )[0]
    values = np.nan_to_num(values, nan=np.nanmin(values, initial=np.finfo(np.float32).max))
    grey = np.interp(values, np.quantile(values, (0.005, 0.997)), (0, 255)).astype(np.uint8)
    try:
        sitk.WriteImage(sitk.GetImageFromArray(grey), scratch, compressionLevel=85)
    except RuntimeError as error:
        raise BrainSegError("Cannot write the report. The disk may be full.") from error
    jpeg = scratch.read_bytes()
    scratch.unlink()
    return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()
