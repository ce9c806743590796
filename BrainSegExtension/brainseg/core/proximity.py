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
            amount = f"{self.overlap_cm3:.2f}" if self.overlap_cm3 >= 0.01 else "under 0.01"
            return f"{amount} cm³ overlap"
        if self.distance_mm is None:
            return f"over {FURTHEST_MM:g} mm away"
        return f"{self.distance_mm:.1f} mm away" if self.distance_mm else "touches"


def proximity_lines(proximities: Sequence[Proximity]) -> dict[str, str]:
    """By each target's title: its organs, from the most overlapped to the furthest.

    The far ones are named too, so that an organ that was not drawn cannot pass for a safe one.
    """
    lines = {}
    for target in dict.fromkeys(each.target for each in proximities):
        own = [each for each in proximities if each.target == target]
        own.sort(key=lambda each: (-each.overlap_cm3, each.distance_mm or 0))
        titled = [(structure_for(each.organ).title, each) for each in own]
        texts = [f"{title} {each.text}" for title, each in titled if each.distance_mm is not None]
        if far := [title.lower() for title, each in titled if each.distance_mm is None]:
            texts.append(f"over {FURTHEST_MM:g} mm away: {', '.join(far)}")
        lines[structure_for(target).title] = "; ".join(texts) + "."
    return lines
