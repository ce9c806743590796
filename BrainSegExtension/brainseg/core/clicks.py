"""A reviewer's click on a structure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from brainseg.core.errors import BrainSegError
from brainseg.core.findings import Point, point_of

_LINE_STEP_MM = 4.0


@dataclass(frozen=True)
class Click:
    """One point that must, or must not, belong to a structure.

    Args:
        structure: The structure's key, such as "cavity".
        point: Where it was clicked, in LPS millimetres.
        adds: True draws or extends the structure there, and False takes that part away.

    Raises:
        BrainSegError: If the point is not three finite numbers.

    Example:
        >>> brainseg.Click("enhancing", (31.5, -12, 40), adds=False)
    """

    structure: str
    point: Point
    adds: bool = True

    def __post_init__(self) -> None:
        if len(self.point) != 3 or not all(map(math.isfinite, self.point)):
            raise BrainSegError("A click needs three numbers: x, y and z in LPS millimetres.")


def clicks_along(structure: str, points: Sequence[Point], adds: bool) -> list[Click]:
    """A line through some points, as a row of clicks."""
    row = [Click(structure, points[0], adds)]
    for start, end in pairwise(points):
        steps = math.ceil(math.dist(start, end) / _LINE_STEP_MM)
        for step in range(1, steps + 1):
            point = point_of(a + (b - a) * step / steps for a, b in zip(start, end, strict=True))
            row.append(Click(structure, point, adds))
    return row
