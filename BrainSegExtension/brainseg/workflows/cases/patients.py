"""Which cases are one patient's, where only their names can tell. In doubt, more are joined."""

import re
from collections.abc import Sequence

_DATE = (
    r"(19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d|^(19|20)\d\d([-_.]\d\d)?$|\d\d[-_.]\d\d[-_.](19|20)\d\d"
)
_STAGE = r"baseline|follow[-_ ]?up|fu|(pre|post)[-_ ]?(op\w*|rt|srs)?"
_VISIT = (
    r"(ses|session|visit|time|timepoint|tp|week|month|day|fu|follow[-_ ]?up|scan|exam|study)"
    rf"[-_ ]?\d+\w*|ses-\w+|{_STAGE}|first|second"
)


def patient_named(path: Sequence[str], name_recurs: bool = False) -> str:
    """For a case's folders from the top down. `name_recurs` if another case has its last name."""
    parts = [part.casefold() for part in path] or [""]
    while len(parts) > 1 and (
        name_recurs
        or re.fullmatch(_VISIT, parts[-1])
        or re.search(rf"(?<!\d)({_DATE})(?!\d)", parts[-1])
        or re.match(re.escape(parts[-2]) + r"[-_ ]\D", parts[-1])
    ):
        name_recurs = parts.pop() == "anat"
    # After a name without digits, as in "vs_scan_7", a number is more often the patient's.
    visit = re.fullmatch(
        rf"(brats-\w+-\d+)-\d+|(.*\d.*?)[-_ ](?:{_VISIT}|{_DATE})|(?P<name>\D+?)[-_ ](?:{_STAGE})",
        parts[-1],
    )
    return (visit[1] or visit[2] or visit["name"]) if visit else parts[-1]
