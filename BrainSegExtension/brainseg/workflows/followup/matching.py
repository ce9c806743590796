"""Lesions matched from visit to visit, and measured at each."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from brainseg.anatomy import atlas
from brainseg.anatomy.lesions import lesions_of
from brainseg.core import geometry
from brainseg.core.diameters import axial_planes, longest_line
from brainseg.core.errors import BrainSegError
from brainseg.core.findings import point_of
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, moved
from brainseg.core.masks import cropped, pieces_of, volume_cm3
from brainseg.core.record import Lesion
from brainseg.tasks.task import Task
from brainseg.workflows.followup.changes import with_changes
from brainseg.workflows.followup.rano import solid_tumour, with_diameters
from brainseg.workflows.followup.table import Measurement, Track
from brainseg.workflows.followup.visits import Visit

_SAME_LESION_MM = 4.0
SPECK_CM3 = 0.1  # of a glioma, whose specks come and go with the slices


@dataclass(frozen=True, eq=False)
class _Part:
    """`mask` lies on its visit's own grid, and `aligned` and `centre` over the first visit."""

    visit: int
    lesion: Lesion
    mask: sitk.Image
    aligned: sitk.Image
    centre: Matrix

    @cached_property
    def probes(self) -> Matrix:
        """Points of the part, and others as far from those as an error in alignment can be."""
        voxels = np.argwhere(sitk.GetArrayViewFromImage(self.aligned))[:, ::-1]
        points = geometry.apply(Grid.of(self.aligned).to_patient, voxels[:: 1 + len(voxels) // 300])
        shifts = _SAME_LESION_MM * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
        return np.asarray((points[:, None] + shifts).reshape(-1, 3))

    def holds_any(self, points: Matrix) -> bool:
        grid = Grid.of(self.aligned)
        indices = geometry.apply(np.linalg.inv(grid.to_patient), points).round().astype(int)
        x, y, z = indices[((indices >= 0) & (indices < grid.size)).all(1)].T
        return bool(sitk.GetArrayViewFromImage(self.aligned)[z, y, x].any())


def follow_structure(
    task: Task, key: str, visits: Sequence[Visit], motions: Sequence[Matrix | None], by_rano: bool
) -> tuple[list[Track], int]:
    """With the number of lesions left out, as specks at every visit.

    `motions` take the first visit's points to each. Without one, only sides can be matched.
    """
    parts = [
        part
        for number, (visit, motion) in enumerate(zip(visits, motions, strict=True))
        for part in _parts(task, key, number, visit, np.eye(4) if motion is None else motion)
    ]
    if task.follows_lesions_by_side or any(motion is None for motion in motions):
        sides = {side: [p for p in parts if p.lesion.side == side] for side in atlas.SIDES}
        return [_track(key, s, s, own, visits, by_rano) for s, own in sides.items() if own], 0
    matched, tracks = _matched(parts), []  # first, since a lesion on the midline may change sides
    kept = [group for group in matched if _largest(group).lesion.volume_cm3 >= SPECK_CM3]
    for side in atlas.SIDES:
        own = [group for group in kept if _largest(group).lesion.side == side]
        if len(own) > 1:
            name, together = f"{side}, in all", [part for group in own for part in group]
            tracks.append(replace(_track(key, name, name, together, visits, False), is_total=True))
        namesakes = Counter[str]()
        for number, group in enumerate(own, 1):
            namesakes[place := _largest(group).lesion.place or side] += 1
            place += f" ({namesakes[place]})" * (namesakes[place] > 1)
            name = f"{side} {number}" if len(own) > 1 else side
            tracks.append(_track(key, name, place, group, visits, by_rano))
    return tracks, len(matched) - len(kept)


def _largest(parts: Sequence[_Part]) -> _Part:
    return max(parts, key=lambda part: part.lesion.volume_cm3)


def _parts(task: Task, key: str, number: int, visit: Visit, motion: Matrix) -> Iterator[_Part]:
    if key not in visit.masks or not volume_cm3(visit.masks[key]):
        return
    box = cropped(visit.masks[key] != 0)
    labels, pieces = pieces_of(box)
    if (pose := visit.pose) is None:
        lesions = [_as_recorded(key, visit, lesion) for lesion in lesions_of(box, np.eye(4))]
    else:
        around = visit.record.surroundings or {}
        lesions = task.with_measures(key, lesions_of(box, pose), box, around)
    for piece, lesion in zip(pieces, lesions, strict=True):
        mask, centre = (
            cropped(labels == piece.label),
            geometry.apply(np.linalg.inv(motion), piece.centre),
        )
        yield _Part(number, lesion, mask, moved(mask, motion), centre)


def _as_recorded(key: str, visit: Visit, lesion: Lesion) -> Lesion:
    for known in visit.record.structures[key].lesions if key in visit.record.structures else ():
        if np.linalg.norm(np.subtract(known.centre_lps_mm, lesion.centre_lps_mm)) < 10:
            return replace(lesion, side=known.side, place=None)
    raise BrainSegError(
        f"The result of {visit.date} does not say which side an added lesion is on."
    )


def _matched(parts: list[_Part]) -> list[list[_Part]]:
    """Parts that lie on each other at any two visits are one lesion, which may split or merge."""

    def meet(a: _Part, b: _Part) -> bool:
        smaller, larger = sorted((a, b), key=lambda part: part.lesion.volume_cm3)
        return a.visit != b.visit and larger.holds_any(smaller.probes)

    groups: list[list[_Part]] = []
    for part in parts:
        joins = [any(meet(part, other) for other in group) for group in groups]
        joined = [p for group, does in zip(groups, joins, strict=True) if does for p in group]
        groups = [group for group, does in zip(groups, joins, strict=True) if not does]
        groups.append([*joined, part])
    return sorted(groups, key=lambda group: -_largest(group).lesion.volume_cm3)


def _track(
    key: str, name: str, place: str, parts: list[_Part], visits: Sequence[Visit], by_rano: bool
) -> Track:
    measured = []
    for number, visit in enumerate(visits):
        own = [part for part in parts if part.visit == number]
        each = Measurement(key, name, visit.date, None, place=place)
        if key in visit.masks and (own or _was_judged(key, name, visit)):
            each = _sized(each, own)
            if by_rano:
                each = with_diameters(each, [solid_tumour(part.mask, visit.masks) for part in own])
        measured.append(each)
    return Track(list(with_changes(measured)), point_of(_largest(parts).centre))


def _was_judged(key: str, name: str, visit: Visit) -> bool:
    return not any(
        (f.code == "side_not_judged" and f.side == name)
        or (f.code == "contrast_unconfirmed" and f.structure and key in ("core", "enhancing"))
        for f in visit.record.findings
    )


def _sized(blank: Measurement, parts: list[_Part]) -> Measurement:
    main = _largest(parts).lesion if parts else None
    diameters = (longest_line(*axial_planes(part.aligned))[0] for part in parts)
    return replace(
        blank,
        volume_cm3=sum((volume_cm3(part.mask) for part in parts), 0.0),
        axial_diameter_mm=max(diameters, default=0.0),
        extrameatal_diameter_mm=main.extrameatal_diameter_mm if main else None,
        koos_grade=main.koos_grade if main else None,
    )
