"""Lesions matched from visit to visit, and how each has changed."""

import datetime
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from brainseg.anatomy import atlas
from brainseg.anatomy.lobes import side_at
from brainseg.anatomy.rigid import moved
from brainseg.core import geometry
from brainseg.core.errors import BrainSegError
from brainseg.core.geometry import Matrix, Vector
from brainseg.core.grids import Grid, resample
from brainseg.core.masks import cropped, pieces_of, volume_cm3
from brainseg.workflows.followup.table import MARK_PERCENT, Measurement
from brainseg.workflows.followup.visits import Visit

_DAYS_A_YEAR = 365.25
_SAME_LESION_MM = 3.0
SPECK_CM3 = 0.1  # of a glioma, whose specks come and go with the slices


@dataclass(frozen=True)
class _Part:
    """`mask` lies in the first visit's coordinates."""

    visit: int
    side: str
    mask: sitk.Image
    centre: Matrix
    radius_mm: float


def axial_diameter_mm(mask: sitk.Image) -> float:
    """The longest line across the whole lesion within any one axial plane."""
    corners = Grid.of(mask).corners
    step = max(0.25, float(np.ptp(corners, axis=0).max()) / 200)
    spacing = np.array([step, step, 2 * step])
    size = (np.ptp(corners, axis=0) / spacing).astype(int) + 2
    grid = Grid(tuple(size.tolist()), geometry.affine(np.diag(spacing), corners.min(0)))
    shares = sitk.GetArrayFromImage(resample(mask, grid, pixel_type=sitk.sitkFloat32))
    longest = 0.0
    for plane in shares >= 0.5:
        if len(rows := np.flatnonzero(plane.any(1))):
            first, last = plane[rows].argmax(1), len(plane[0]) - 1 - plane[rows, ::-1].argmax(1)
            ends = np.concatenate([first + 1j * rows, last + 1j * rows])
            longest = max(longest, float(np.abs(ends[:, None] - ends).max()) + 0.5)
    return longest * step


def measure_visits(
    key: str, visits: Sequence[Visit], motions: Sequence[Matrix | None], by_side: bool
) -> tuple[list[Measurement], int]:
    """With the number of lesions left out, as specks at every visit.

    `motions` take the first visit's points to each. Without one, only sides can be matched.
    """
    specks: list[list[_Part]] = []
    parts = [
        part
        for number, (visit, motion) in enumerate(zip(visits, motions, strict=True))
        for part in _parts(key, number, visit, np.eye(4) if motion is None else motion)
    ]
    if by_side or any(motion is None for motion in motions):
        tracks = {side: [part for part in parts if part.side == side] for side in atlas.SIDES}
    else:  # matched first, since a lesion on the midline may change its side
        tracks, matched = {}, _tracks(parts)
        specks = [t for t in matched if max(volume_cm3(part.mask) for part in t) < SPECK_CM3]
        matched = [track for track in matched if not any(track is speck for speck in specks)]
        for side in atlas.SIDES:
            own = [t for t in matched if max(t, key=lambda part: part.radius_mm).side == side]
            tracks[f"{side}, in all" if len(own) > 1 else side] = [
                part for track in own for part in track
            ]
            tracks |= {f"{side} {n}": track for n, track in enumerate(own, 1) if len(own) > 1}
    courses = (_course(key, name, track, visits) for name, track in tracks.items() if track)
    return [measurement for course in courses for measurement in course], len(specks)


def _parts(key: str, number: int, visit: Visit, motion: Matrix) -> Iterator[_Part]:
    if key not in visit.masks or not volume_cm3(visit.masks[key]):
        return
    labels, pieces = pieces_of(cropped(visit.masks[key] != 0))
    for piece in pieces:
        mask = moved(sitk.ConstantPad(cropped(labels == piece.label), (1, 1, 1), (1, 1, 1)), motion)
        centre = geometry.apply(np.linalg.inv(motion), piece.centre)
        radius = (piece.volume_cm3 * 1000 / 4.19) ** (1 / 3)
        yield _Part(number, _side(key, visit, piece.centre), mask, centre, radius)


def _side(key: str, visit: Visit, centre: Vector) -> str:
    if (pose := visit.pose) is not None:
        return side_at(pose, centre)
    for lesion in visit.record.structures[key].lesions if key in visit.record.structures else ():
        if np.linalg.norm(np.subtract(lesion.centre_lps_mm, centre)) < 10:
            return lesion.side
    raise BrainSegError(
        f"The result of {visit.date} does not say which side an added lesion is on."
    )


def _tracks(parts: list[_Part]) -> list[list[_Part]]:
    """Parts that lie on each other at any two visits are one lesion, which may split or merge."""

    def meet(a: _Part, b: _Part) -> bool:
        reach = a.radius_mm + b.radius_mm + _SAME_LESION_MM
        return a.visit != b.visit and bool(np.linalg.norm(a.centre - b.centre) < reach)

    tracks: list[list[_Part]] = []
    for part in parts:
        joins = [any(meet(part, other) for other in track) for track in tracks]
        joined = [p for track, does in zip(tracks, joins, strict=True) if does for p in track]
        tracks = [track for track, does in zip(tracks, joins, strict=True) if not does]
        tracks.append([*joined, part])
    return sorted(tracks, key=lambda track: -max(part.radius_mm for part in track))


def _course(
    key: str, name: str, track: list[_Part], visits: Sequence[Visit]
) -> Iterator[Measurement]:
    earlier: list[tuple[datetime.date, float]] = []
    for number, visit in enumerate(visits):
        masks = [part.mask for part in track if part.visit == number]
        unjudged = any(
            (f.code == "side_not_judged" and f.side == name)
            or (f.code == "contrast_unconfirmed" and f.structure and key in ("core", "enhancing"))
            for f in visit.record.findings
        )
        if key not in visit.masks or (unjudged and not masks):
            yield Measurement(key, name, visit.date, None, mark="not judged")
            continue
        volume = sum(map(volume_cm3, masks), 0.0)
        diameter = max(map(axial_diameter_mm, masks), default=0.0)
        if not earlier:
            yield Measurement(key, name, visit.date, volume, diameter)
        else:
            (then, previous), first = earlier[-1], next((v for _, v in earlier if v), 0.0)
            years = (visit.date - then).days / _DAYS_A_YEAR
            total, step = (100 * (volume / v - 1) if v else None for v in (first, previous))
            rates = (volume - previous) / years, None if step is None else step / years
            yield Measurement(
                key, name, visit.date, volume, diameter, total, step, *rates, _mark(volume, total)
            )
        earlier.append((visit.date, volume))


def _mark(volume: float, change_percent: float | None) -> str:
    if not volume:
        return "not found"
    if change_percent is None:
        return "new"
    if abs(change_percent) < MARK_PERCENT:
        return ""
    return f"{'larger' if change_percent > 0 else 'smaller'} by {MARK_PERCENT:g}% or more"
