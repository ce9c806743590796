"""Each target's overlap with each organ at risk, or its distance from it."""

from collections.abc import Mapping, Sequence

import SimpleITK as sitk

from brainseg.core.grids import Grid, resample
from brainseg.core.masks import cropped, volume_cm3
from brainseg.core.proximity import FURTHEST_MM, Proximity
from brainseg.core.structures import Structure
from brainseg.planning.margins import distance_from


def proximities_of(
    structures: Sequence[Structure], masks: Mapping[str, sitk.Image]
) -> list[Proximity]:
    """Distances are between the outlines, and are right within about half a millimetre."""
    targets, organs = (
        {s.key: cropped(masks[s.key]) for s in structures if s.role == role}
        for role in ("target", "organ")
    )
    organs, found = {key: box for key, box in organs.items() if volume_cm3(box)}, []
    for target, box in targets.items():
        if not (organs and volume_cm3(box)):
            continue
        distance = distance_from(box, FURTHEST_MM)
        for organ, other in organs.items():
            shared = Grid.of(box).around(Grid.of(other).corners)
            overlap = volume_cm3(_on(shared, box) & _on(shared, other))
            gap = 0.0 if overlap else _gap_mm(distance, other)
            found.append(Proximity(target, organ, round(overlap, 4), gap))
    return found


def _on(grid: Grid, image: sitk.Image) -> sitk.Image:
    return resample(image, grid, sitk.sitkNearestNeighbor)


def _gap_mm(distance: sitk.Image, organ: sitk.Image) -> float | None:
    near = Grid.of(distance).around(Grid.of(organ).corners, margin=8)
    inside = sitk.GetArrayFromImage(_on(near, organ)) != 0
    least = float(sitk.GetArrayFromImage(_on(near, distance))[inside].min(initial=1e3))
    # The nearest sample inside the organ lies a little below its surface.
    gap = max(least - 0.3 * near.spacing[0], 0)
    return round(gap, 1) if gap <= FURTHEST_MM else None
