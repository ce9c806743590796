"""Three planes through a point, with contours, as inline SVG."""

import base64
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg.core import geometry
from brainseg.core.errors import BrainSegError
from brainseg.core.findings import Point
from brainseg.core.grids import Grid, resample
from brainseg.core.masks import cropped
from brainseg.core.polygons import trace_loops
from brainseg.core.structures import Colour
from brainseg.io.paths import for_itk
from brainseg.io.scan import looks_like_ct
from brainseg.io.scratch import scratch_folder
from brainseg.reports.html import Markup, joined, tag

# The LPS directions of a picture's right and down, and the letters at its left and right edges.
_PLANES = {
    "axial": ((1, 0, 0), (0, 1, 0), "RL"),
    "coronal": ((1, 0, 0), (0, 0, -1), "RL"),
    "sagittal": ((0, 1, 0), (0, 0, -1), "AP"),
}
_CT_WINDOW = (-60, 140)
_SQUARES = 6
_UNSURE = (0.25, 0.75)


@dataclass
class Outline:
    """With a `probability`, the patches where the model is unsure are shaded."""

    mask: sitk.Image
    colour: Colour
    probability: sitk.Image | None = None
    box: Grid = field(init=False)

    def __post_init__(self) -> None:
        self.box = Grid.of(cropped(self.mask))


def width_for(volume_cm3: float) -> float:
    """Millimetres that show a lesion with its surroundings."""
    return float(np.clip(50 + 20 * volume_cm3 ** (1 / 3), 60, 200))


def three_planes(
    rows: Mapping[str, Sequence[sitk.Image]],
    outlines: Sequence[Outline],
    centre: Sequence[float],
    width_mm: float,
    pixels: int = 320,
    window: tuple[float, float] | None = None,
) -> Markup:
    """A row for each caption, along the patient's axes. Two images in one make a chessboard."""

    def column(plane: str) -> list[Markup]:
        grid = _grid(plane, centre, width_mm, pixels)
        paths = "".join(_paths(outline, grid) for outline in outlines)
        return [
            _figure(plane, grid, images, paths, f"{caption}, {plane}", window)
            for caption, images in rows.items()
        ]

    with ThreadPoolExecutor(len(_PLANES)) as pool:
        columns = list(pool.map(column, _PLANES))
    return joined(tag("div", *row, style_class="views") for row in zip(*columns, strict=True))


def axial_plane(
    image: sitk.Image,
    outlines: Sequence[Outline],
    centre: Sequence[float],
    width_mm: float,
    caption: str,
    lines: Sequence[tuple[str, Point, Point]] = (),
) -> Markup:
    """One figure. Labelled `lines` are drawn as they project onto it."""
    grid = _grid("axial", centre, width_mm, 320)
    paths = [
        *(_paths(outline, grid) for outline in outlines),
        *(_line(grid, *each) for each in lines),
    ]
    return _figure("axial", grid, [image], "".join(paths), caption)


def _grid(plane: str, centre: Sequence[float], width_mm: float, pixels: int) -> Grid:
    right, down, _ = _PLANES[plane]
    pose = geometry.affine(np.column_stack([right, down, np.cross(right, down)]), np.array(centre))
    return Grid.centred((pixels, pixels, 1), width_mm / pixels, pose)


def _figure(
    plane: str,
    grid: Grid,
    images: Sequence[sitk.Image],
    paths: str,
    caption: str,
    window: tuple[float, float] | None = None,
) -> Markup:
    pixels, edges = grid.size[0], _PLANES[plane][2]
    grey, *others = (_grey(image, grid, window) for image in images)
    for other in others:
        bands = np.arange(pixels) * _SQUARES // pixels
        grey = np.where((bands + bands[:, None]) % 2, other, grey)
    svg = Markup(
        f'<svg viewBox="-0.5 -0.5 {pixels} {pixels}" fill="none">'
        f'<image x="-0.5" y="-0.5" href="{_jpeg(grey)}"/>{paths}'
        f'<g fill="#fff" font-size="{pixels // 21}">'
        f'<text x="4" y="{pixels // 2}">{edges[0]}</text>'
        f'<text x="{pixels * 0.95:g}" y="{pixels // 2}">{edges[1]}</text></g></svg>'
    )
    return tag("figure", svg, tag("figcaption", caption))


def _paths(outline: Outline, grid: Grid) -> str:
    colour, shading = f"rgb{tuple(map(int, outline.colour))}", ""
    if (probability := outline.probability) is not None:
        unsure = _traced(probability, Grid.of(probability), grid, *_UNSURE)
        shading = f'<path d="{unsure}" fill="{colour}" fill-opacity="0.35"/>'
    inside = _traced(outline.mask, outline.box, grid, 0.5, np.inf)
    return f'{shading}<path d="{inside}" stroke="{colour}" stroke-width="1.2"/>'


def _traced(image: sitk.Image, box: Grid, grid: Grid, low: float, high: float) -> str:
    """A path around the picture's pixels with values in this range, all of which lie in `box`."""
    part = grid.around(box.corners, margin=int(max(box.spacing) / min(grid.spacing)) + 1)
    values = sitk.GetArrayFromImage(resample(image, part, pixel_type=sitk.sitkFloat32))[0]
    corner = geometry.apply(np.linalg.inv(grid.to_patient), part.corners[0])[:2].round()
    steps = []
    for loop in trace_loops((values > low) & (values < high)):
        x, y = loop[0] + corner
        moves = np.diff(loop, axis=0).astype(int).ravel().tolist()
        steps.append(f"M{x},{y}l{' '.join(map(str, moves))}Z")
    return "".join(steps)


def _line(grid: Grid, label: str, start: Point, end: Point) -> str:
    (x, y, _), (u, v, _) = geometry.apply(np.linalg.inv(grid.to_patient), [start, end]).round(1)
    return (
        f'<path d="M{x},{y} {u},{v}" stroke="#4df" stroke-width="1.5"/>'
        f'<text x="{max(x, u) + 4}" y="{v if u > x else y}" fill="#4df" font-size="13" '
        f'stroke="#000" stroke-width="2" paint-order="stroke">{joined([label])}</text>'
    )


def _grey(image: sitk.Image, grid: Grid, window: tuple[float, float] | None) -> NDArray[np.uint8]:
    plane = resample(image, grid, outside=np.nan, pixel_type=sitk.sitkFloat32)
    values = sitk.GetArrayFromImage(plane)[0]
    values = np.fmax(values, darkest := np.nanmin(values, initial=np.finfo(np.float32).max))
    is_ct = darkest < -100 and looks_like_ct(image)
    low, high = window or (_CT_WINDOW if is_ct else np.quantile(values[::3, ::3], (0.005, 0.997)))
    shares = (values.clip(low, high) - low) / ((high - low) or 1)
    return np.asarray(255 * shares, np.uint8)


def _jpeg(grey: NDArray[np.uint8]) -> str:
    """SimpleITK encodes only to a file, but spares us a slow import."""
    with scratch_folder() as scratch:
        path = Path(scratch, "picture.jpg")
        try:
            sitk.WriteImage(sitk.GetImageFromArray(grey), for_itk(path), compressionLevel=85)
        except RuntimeError as error:
            raise BrainSegError("Cannot write the report. The disk may be full.") from error
        return "data:image/jpeg;base64," + base64.b64encode(path.read_bytes()).decode()
