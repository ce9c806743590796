"""Dates as people and DICOM spell them."""

import re
from contextlib import suppress
from datetime import date, datetime

from brainseg.errors import BrainSegError

_SPELLINGS = ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


def parse_date(text: str) -> date:
    """Day and month may come in either order only where that cannot matter, or between dots."""
    words = " ".join(re.split(r"[-/., ]+", text.strip()))
    day_first = ("%d %m %Y",) if "." in text else ("%d %m %Y", "%m %d %Y")
    found = set()
    for spelling in (*_SPELLINGS, *day_first) if len(words) >= 8 else ():
        with suppress(ValueError):
            found.add(datetime.strptime(words, spelling).date())
    if len(found) != 1:
        cause = "could be either of two days" if found else "is not a date"
        raise BrainSegError(f"'{text}' {cause}. Write it as YYYY-MM-DD.")
    return found.pop()
