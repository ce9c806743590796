"""Polygons to pixels and back. Coordinates are (column, row), with pixel centres on integers."""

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


def trace_loops(mask: NDArray[np.bool_]) -> list[Loop]:
    """Outline the pixels' edges, so that the polygons hold exactly the mask's area.

    Only corners are kept. Each loop starts at its top left corner, and the loops come in the
    reading order of those. Holes wind against their outline. Pixels that touch only at a corner
    get separate outlines.
    """
    padded = np.pad(mask, 1)
    row, column, along_column = _corners(padded)
    points = np.column_stack([column, row]) - 0.5
    loops, visited = [], np.zeros(len(row), bool)
    for start in range(0, len(row), 2):  # corners pair up along rows: 0 with 1, 2 with 3, ...
        if visited[start]:
            continue
        corners: list[int] = []
        corner = start
        while not corners or corner != start:
            corners += [corner, corner ^ 1]
            corner = along_column[corner ^ 1]
        visited[corners] = True
        is_outline = padded[row[start] + 1, column[start] + 1]
        loops.append(points[corners if is_outline else [start, *corners[:0:-1]]])
    return loops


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
