"""Polygons to pixels and back. Coordinates are (column, row), with pixel centres on integers."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Loop = NDArray[np.floating]


def fill_loops(loops: Iterable[Loop], shape: tuple[int, int]) -> NDArray[np.bool_]:
    """The pixels whose centres lie inside by the even-odd rule, so any style of hole works."""
    rows, columns = shape
    crossings = np.zeros((rows, columns + 1), np.uint8)
    for start in loops:
        end = np.roll(start, -1, axis=0)
        # Both directions of a keyhole's seam must give bit-identical crossings.
        rising = (start[:, 1] < end[:, 1])[:, None]
        low, high = np.where(rising, start, end), np.where(rising, end, start)
        first, stop = (np.clip(np.ceil(p[:, 1]), 0, rows).astype(int) for p in (low, high))
        counts = stop - first
        edge = np.repeat(np.arange(len(start)), counts)
        row = first[edge] + np.arange(len(edge)) - (np.cumsum(counts) - counts)[edge]
        low, step = low[edge], (high - low)[edge]
        column = low[:, 0] + (row - low[:, 1]) * step[:, 0] / step[:, 1]
        np.bitwise_xor.at(crossings, (row, np.clip(np.ceil(column), 0, columns).astype(int)), 1)
    return np.bitwise_xor.accumulate(crossings, axis=1)[:, :columns].astype(bool)


def fill_outlines(loops: Iterable[Loop], shape: tuple[int, int]) -> NDArray[np.bool_]:
    """A loop within another is a hole, as in `fill_loops`. Loops that cross give their union."""
    pixels = []
    for loop in loops:
        first = np.floor(loop.min(0)).clip(0, shape[::-1]).astype(int)
        columns, rows = np.ceil(loop.max(0) + 1).clip(0, shape[::-1]).astype(int) - first
        row, column = fill_loops([loop - first], (rows, columns)).nonzero()
        pixels.append((row + first[1], column + first[0]))
    filled, covers = np.zeros(shape, bool), np.zeros(shape, np.uint8)
    for own in sorted((own for own in pixels if len(own[0])), key=lambda own: -len(own[0])):
        # A hole that was drawn by hand may graze its outline.
        depth = np.quantile(covers[own], 0.05, method="lower")
        filled[own] = depth % 2 == 0
        covers[own] = depth + 1
    return filled


def trace_loops(mask: NDArray[np.bool_], keyholes: bool) -> list[Loop]:
    """Outline the pixels' edges, so that the polygons hold exactly the mask's area.

    Only corners are kept. Holes wind against their outline; with `keyholes`, each is joined to it
    by a seam of no width. Pixels that touch only at a corner get separate outlines.
    """
    padded = np.pad(mask, 1)
    row, column, along_column = _corners(padded)
    points = np.column_stack([column, row]) - 0.5
    outlines, holes = [], []
    visited = np.zeros(len(row), bool)
    for start in range(0, len(row), 2):  # corners pair up along rows: 0 with 1, 2 with 3, ...
        if visited[start]:
            continue
        corners: list[int] = []
        corner = start
        while not corners or corner != start:
            corners += [corner, corner ^ 1]
            corner = along_column[corner ^ 1]
        visited[corners] = True
        if padded[row[start] + 1, column[start] + 1]:
            outlines.append(corners)
        else:
            holes.append([start, *corners[:0:-1]])
    if not keyholes:
        return [points[corners] for corners in outlines + holes]

    detours: dict[int, list[Loop]] = defaultdict(list)

    def with_detours(corners: list[int]) -> Loop:
        parts = []
        for corner in corners:
            parts += [points[corner, None], *sorted(detours.pop(corner, []), key=lambda d: d[0, 0])]
        return np.concatenate(parts)

    places = row * padded.shape[1] + column
    for corners in reversed(holes):  # lowest first, since a seam may end on a higher hole
        top, left = row[corners[0]], column[corners[0]]
        end = np.flatnonzero(~padded[: top + 1, left + 1])[-1]
        edge = int(np.searchsorted(places, end * padded.shape[1] + left, "right")) - 1
        seam = np.array(
            [(left - 0.25, end - 0.5), (left - 0.25, top - 0.5)]
        )  # misses pixel centres
        detours[edge].append(np.concatenate([seam, with_detours(corners), seam[::-1]]))
    return [with_detours(corners) for corners in outlines]


def _corners(padded: NDArray[np.bool_]) -> tuple[NDArray[np.intp], NDArray[np.intp], list[int]]:
    """Every corner of the outline in reading order, and the corner that each joins vertically."""
    north_west, north_east = padded[:-1, :-1], padded[:-1, 1:]
    south_west, south_east = padded[1:, :-1], padded[1:, 1:]
    found = []
    for rightward, downward, own, beside, above_or_below, opposite in (
        (0, 0, north_west, north_east, south_west, south_east),
        (1, 0, north_east, north_west, south_east, south_west),
        (0, 1, south_west, south_east, north_west, north_east),
        (1, 1, south_east, south_west, north_east, north_west),
    ):
        convex = own & ~beside & ~above_or_below
        concave = ~own & beside & above_or_below & opposite
        places = np.argwhere(convex | concave)
        found.append(np.column_stack([places, np.full((len(places), 2), (rightward, downward))]))
    table = np.concatenate(found)
    row, column, _, down = table[np.lexsort(table.T[2::-1])].T
    by_column = np.lexsort((down, row, column))
    partner = np.empty_like(by_column)
    partner[by_column] = by_column.reshape(-1, 2)[:, ::-1].ravel()
    return row, column, partner.tolist()
