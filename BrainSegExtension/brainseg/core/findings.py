"""What a reviewer should look at."""

from collections.abc import Iterable
from dataclasses import dataclass

Point = tuple[float, float, float]


@dataclass(frozen=True)
class Finding:
    """`code` is stable and `message` is for people. The rest say what it is about, if known."""

    code: str
    message: str
    structure: str | None = None
    side: str | None = None
    place_lps_mm: Point | None = None

    @property
    def is_candidate(self) -> bool:
        """Whether it points to something undrawn, which a click at its place would add."""
        return self.code in ("other_cavity", "doubtful_spot", "mass_off_canal")


def point_of(values: Iterable[float]) -> Point:
    x, y, z = (round(float(mm), 2) for mm in values)
    return x, y, z
