"""Users' text, made fit for a DICOM field, a file name or a terminal."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase

from brainseg.core.errors import BrainSegError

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


def squeezed(name: str) -> str:
    """In lower case and without any separator, so that spellings can be compared."""
    return re.sub(r"[\W_]+", "", name.casefold())


def printable(text: object) -> str:
    """Without the control characters by which a file's text could command a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", "\ufffd", str(text))


def percent(text: str) -> float:
    return decimal_number(text.strip().removesuffix("%"))


def yes_or_no(text: str) -> bool:
    word = re.sub(r"[.,]0+$", "", text.strip().casefold())
    if word not in ("yes", "y", "true", "1", "no", "n", "false", "0"):
        raise BrainSegError(f"'{text}' is neither yes nor no.")
    return word in ("yes", "y", "true", "1")


def decimal_number(text: str) -> float:
    """With a decimal point or a decimal comma. A comma that may part thousands is refused."""
    if re.fullmatch(r"\s*[1-9]\d{0,2},\d{3}\s*", text):
        raise ValueError(f"'{text}' could be either of two numbers")
    return float(text.replace(",", "."))


def millimetres(text: str) -> float:
    return decimal_number(re.sub(r"(?i)\s*mm$", "", text))


def matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name.strip().casefold(), pattern.strip().casefold().replace("[", "[[]"))
