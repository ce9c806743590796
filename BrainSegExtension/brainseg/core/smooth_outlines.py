"""Smooth polygons that hold exactly a mask's area, and exactly its pixels' centres.

Each vertex stays on the line between a pixel inside and its neighbour outside. So a contour has no
staircase, and yet filling it gives the same mask again, which is how an edit is told from none.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from brainseg.core.polygons import Loop, trace_loops

_SMOOTHING_ROUNDS = 10
# In pixels. Together these keep a contour off every pixel's centre.
_FURTHEST_SHIFT, _STRAIGHT_WITHIN, _SEAM_OFFSET = 0.4, 0.015, 0.05


@dataclass(frozen=True)
class _Edges:
    """Pixel edges in the order of their loops: each one's middle, outward normal and loop."""

    middles: Loop
    normals: Loop
    loop: NDArray[np.intp]

    def only(self, kept: NDArray[np.bool_]) -> "_Edges":
        return _Edges(self.middles[kept], self.normals[kept], self.loop[kept])

    def at(self, shifts: Loop) -> Loop:
        return self.middles + shifts[:, None] * self.normals


def smooth_loops(mask: NDArray[np.bool_], keyholes: bool) -> list[Loop]:
    """Holes wind against their outline. With `keyholes`, each is joined to it by a seam."""
    if not (staircases := trace_loops(mask)):
        return []
    corners = np.concatenate(staircases)
    loop = np.repeat(np.arange(len(staircases)), list(map(len, staircases)))
    areas, edges = _areas(corners, loop), _edges_of(corners, loop)
    lengths = np.bincount(edges.loop)
    seams = _seams(mask, edges, np.flatnonzero(areas < 0)) if keyholes else {}
    shifts = _with_areas(edges, _smooth_shifts(edges), areas, lengths)
    on_seam = np.isin(np.arange(len(shifts)), [*seams, *seams.values()])
    edges.middles[on_seam, 0] -= _SEAM_OFFSET
    kept = _bends(edges.at(shifts), edges.loop) | on_seam
    points = edges.middles.copy()
    fewer = edges.only(kept)
    points[kept] = fewer.at(_with_areas(fewer, shifts[kept], areas, lengths))
    loops = np.split(np.flatnonzero(kept), np.bincount(fewer.loop).cumsum()[:-1])
    if keyholes:
        loops = _joined(loops, edges.loop, seams)
    return [points[vertices] for vertices in loops]


def _neighbours(loop: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The index of the vertex before and after each one, around its own loop."""
    last = np.bincount(loop).cumsum() - 1
    first = np.r_[0, last[:-1] + 1]
    before, after = np.arange(len(loop)) - 1, np.arange(len(loop)) + 1
    before[first], after[last] = last, first
    return before, after


def _areas(points: Loop, loop: NDArray[np.intp], after: NDArray[np.intp] | None = None) -> Loop:
    following = points[_neighbours(loop)[1] if after is None else after]
    return np.bincount(loop, points[:, 0] * following[:, 1] - points[:, 1] * following[:, 0]) / 2


def _edges_of(corners: Loop, loop: NDArray[np.intp]) -> _Edges:
    sides = corners[_neighbours(loop)[1]] - corners
    lengths = np.abs(sides).sum(1).astype(int)
    side = np.repeat(np.arange(len(corners)), lengths)
    steps, along = np.sign(sides)[side], np.arange(len(side)) - (lengths.cumsum() - lengths)[side]
    middles = corners[side] + steps * (along[:, None] + 0.5)
    return _Edges(middles, steps[:, ::-1] * (1, -1), loop[side])


def _smooth_shifts(edges: _Edges) -> Loop:
    """How far along its normal each edge's middle lies from the smoothed outline."""
    before, after = _neighbours(edges.loop)
    middles, normals = (each @ (1, 1j) for each in (edges.middles, edges.normals))
    smooth = middles
    for _ in range(_SMOOTHING_ROUNDS):
        smooth = (smooth[before] + 2 * smooth + smooth[after]) / 4
    across = np.exp(-1j * np.angle((smooth[after] - smooth[before]) * -1j))
    shifts = ((smooth - middles) * across).real / (normals * across).real.clip(0.35)
    return np.asarray(shifts.clip(-_FURTHEST_SHIFT, _FURTHEST_SHIFT))


def _with_areas(edges: _Edges, shifts: Loop, areas: Loop, lengths: NDArray[np.intp]) -> Loop:
    """Smoothing shrinks a loop, so each is widened until it has its pixels' area again."""
    after = _neighbours(edges.loop)[1]
    for _ in range(30):
        missing = areas - _areas(edges.at(shifts), edges.loop, after)
        if np.abs(missing / areas).max() < 2e-5:
            break
        wider = (missing / (0.8 * lengths))[edges.loop]
        shifts = (shifts + wider).clip(-_FURTHEST_SHIFT, _FURTHEST_SHIFT)
    return shifts


def _bends(points: Loop, loop: NDArray[np.intp]) -> NDArray[np.bool_]:
    """False for the vertices that a straight line between their neighbours can stand for."""
    kept, places = np.ones(len(points), bool), points @ (1, 1j)
    for tolerance in (_STRAIGHT_WITHIN,) * 3 + (1e-6,):
        own, (before, after) = places[kept], _neighbours(loop[kept])
        chord = own[after] - own[before]
        straight = np.abs(((own - own[before]) * chord.conj()).imag) < tolerance * np.abs(chord)
        if tolerance == _STRAIGHT_WITHIN:  # no two neighbours go at once, or the error could grow
            straight &= (np.arange(len(own)) % 2 == 1) & (after > np.arange(len(own)))
        kept[kept] = ~straight
    return kept


def _seams(mask: NDArray[np.bool_], edges: _Edges, holes: NDArray[np.intp]) -> dict[int, int]:
    """From the top of each hole to the edge straight above it, both as indices of edges."""
    if not len(holes):
        return {}
    level = np.flatnonzero(edges.normals[:, 1])
    edge_at = dict(zip(map(tuple, edges.middles[level].tolist()), level.tolist(), strict=True))
    seams = {}
    for top in (np.bincount(edges.loop).cumsum() - 1)[holes].tolist():
        column, height = edges.middles[top].tolist()
        outside = np.flatnonzero(~mask[: round(height + 0.5), round(column)])
        seams[top] = edge_at[column, (outside[-1] if len(outside) else -1) + 0.5]
    return seams


def _joined(
    loops: list[NDArray[np.intp]], loop_of: NDArray[np.intp], seams: dict[int, int]
) -> list[NDArray[np.intp]]:
    detours: dict[int, list[tuple[int, NDArray[np.intp]]]] = defaultdict(list)
    tops, outlines = {int(loop_of[top]): top for top in seams}, []
    for number in reversed(range(len(loops))):  # lowest first, since a seam may end on a hole
        vertices, own = loops[number], sorted(detours[number], key=lambda each: each[0])
        parts = np.split(vertices, np.searchsorted(vertices, [end for end, _ in own], "right"))
        ways = [[part, way] for part, (_, way) in zip(parts, own, strict=False)]
        vertices = np.concatenate([*(each for pair in ways for each in pair), parts[-1]])
        if (top := tops.get(number)) is None:
            outlines.append(vertices)
        else:
            detours[int(loop_of[seams[top]])].append((seams[top], np.r_[top, vertices, seams[top]]))
    return outlines[::-1]
