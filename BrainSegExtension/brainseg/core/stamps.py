"""The line of text by which a mask carries its result's record."""

import re
from urllib.parse import quote, unquote

from brainseg.core.record import ResultRecord

STAMP_FIELD = "BrainSegRecord"
"""Its name among an image's metadata and a Slicer segment's tags."""
_STAMP = r"BrainSeg ([\w%.~-]*) ([\w=-]+)"


def stamp_of(key: str, packed_record: str) -> str:
    return f"BrainSeg {quote(key, safe='')} {packed_record}"


def read_stamp(text: str, source: object) -> tuple[str, ResultRecord] | None:
    """The key of the mask's structure, and the record. It is None for any other text."""
    parts = re.fullmatch(_STAMP, text)
    return (unquote(parts[1]), ResultRecord.unpacked(parts[2], source)) if parts else None
