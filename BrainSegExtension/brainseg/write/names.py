"""Users' names for structures, made fit for a DICOM field or a file."""

import re
from collections.abc import Callable

_RESERVED_ON_WINDOWS = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


class UniqueNames:
    """Hands out names that differ by more than letter case, and that fit when encoded."""

    def __init__(self, max_bytes: int, encode: Callable[[str], bytes] = str.encode) -> None:
        self._max_bytes, self._encode = max_bytes, encode
        self._taken: set[str] = set()

    def claim(self, wanted: str) -> str:
        suffix, number = "", 1
        while True:
            stem = wanted[: self._max_bytes]
            while len(self._encode(stem + suffix)) > self._max_bytes:
                stem = stem[:-1]
            name = stem.rstrip() + suffix
            if name.casefold() not in self._taken:
                self._taken.add(name.casefold())
                return name
            number += 1
            suffix = f"_{number}"


def file_stem(name: str) -> str:
    """A name that is one ordinary file on every system."""
    stem = re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", name).strip(" .") or "unnamed"
    return f"_{stem}" if _RESERVED_ON_WINDOWS.match(stem) else stem
