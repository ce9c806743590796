"""Dates as people and DICOM spell them, and how far apart the images of an exam may be."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime

from brainseg.core.errors import BrainSegError
from brainseg.core.findings import Finding
from brainseg.core.sequences import title_of

MOST_DAYS_APART = 30
_FIRST_YEAR, _LAST_YEAR = 1900, 2200  # anonymised studies are dated far back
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
    if not _FIRST_YEAR <= (day := found.pop()).year <= _LAST_YEAR:
        raise BrainSegError(f"'{text}' is in the year {day.year}. Write it as YYYY-MM-DD.")
    return day


def date_in(text: object) -> date | None:
    """None for a field that is empty or holds no date."""
    with suppress(BrainSegError):
        return parse_date(str(text or ""))
    return None


def check_dates(dates: Mapping[str, date | None], reference: str, confirmed: bool) -> list[Finding]:
    """Refuses an image that is too old or too new for the reference, unless the user confirms."""
    own, findings = dates[reference], []
    for name, day in dates.items():
        if own and day and (apart := abs(day - own).days) > MOST_DAYS_APART:
            message = (
                f"The {title_of(name)} was taken {apart} days {'before' if day < own else 'after'} "
                f"the {title_of(reference)}, and the anatomy may have changed."
            )
            if not confirmed:
                raise BrainSegError(
                    f"{message} The limit is {MOST_DAYS_APART} days. To use it anyway, give "
                    "--confirm-dates, or tick the box in Slicer."
                )
            findings.append(Finding("dates_apart", message))
    return findings
