"""How a target lies to an organ at risk, as a record and in words."""

from collections.abc import Sequence
from dataclasses import dataclass

from brainseg.core.structures import structure_for

FURTHEST_MM = 20.0


@dataclass(frozen=True)
class Proximity:
    """`distance_mm` is 0 where they touch or overlap, and None beyond `FURTHEST_MM`."""

    target: str
    organ: str
    overlap_cm3: float
    distance_mm: float | None

    @property
    def text(self) -> str:
        if self.overlap_cm3:
            return f"{max(self.overlap_cm3, 0.01):.2f} cm³ overlap"
        if self.distance_mm is None:
            return f"over {FURTHEST_MM:g} mm away"
        return f"{self.distance_mm:.1f} mm away" if self.distance_mm else "touches"


def proximity_lines(proximities: Sequence[Proximity]) -> dict[str, str]:
    """By each target's title: the organs near it, from the most overlapped to the furthest."""
    near: dict[str, list[str]] = {}
    for each in proximities:
        near.setdefault(each.target, [])
    for each in sorted(proximities, key=lambda p: (-p.overlap_cm3, p.distance_mm or 0)):
        if each.distance_mm is not None:
            near[each.target].append(f"{structure_for(each.organ).title} {each.text}")
    far = f"over {FURTHEST_MM:g} mm away."
    return {
        structure_for(key).title: "; ".join([*texts, f"{'any other' if texts else 'all'} {far}"])
        for key, texts in near.items()
    }
