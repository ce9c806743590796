"""Which MR sequence a series description names."""

import re

_DERIVED = r"\b(sub|subtraction|mip|adc|fa|colfa|trace\w*|r?cb[vf]|mtt|ttp|mask|seg|label)\b"
_OTHER = r"\b(swi|tof|loc|localizer|localiser|scout|survey)\b"
_MAP = r"(\d+ )?(dti )?([pq])( map)?"
_T1 = r"t1|mp ?rage|spgr|bravo|\bvibe\b"
_T2 = r"t2|\bciss\b|fiesta"
_BEFORE_CONTRAST = (
    r"\bpre|\b(non|no|wo|w o|without|ohne|sans|sin) ?(c|ce|con\w*|gd|gad\w*|km)\b|\bnati[vf]|\bwo\b"
)
_AFTER_CONTRAST = (
    r"post(?! ?op)|t1w? ?(c|ce|gd)\b|\bce ?t1|\+ ?(c|k)|\bc ?\+|\b(gd|gad\w*|km|ce|contrast)\b"
)


def guess_sequence(description: str, contrast_agent: bool = False) -> str | None:
    """A key of `SEQUENCE_TITLES`; None when the description does not say."""
    words = re.sub(r"[^a-z0-9+]+", " ", description.lower())
    if re.search(f"{_DERIVED}|{_OTHER}", words):
        return None
    if named := re.fullmatch(_MAP, words.strip()):
        return named[3]
    if re.search(r"\b(dwi|dti|diff)", words):
        return "dwi"
    if re.search(r"\b(dsc|perf|pwi)", words):
        return None if re.search(_T1, words) else "dsc"
    if re.search(_T1, words):
        before = re.search(_BEFORE_CONTRAST, re.sub(r"\bpre ?op\w*", "", words))
        return (
            "t1c" if not before and (contrast_agent or re.search(_AFTER_CONTRAST, words)) else "t1"
        )
    if re.search(r"flair|dark ?fluid|da fl", words):
        return "flair"
    return "t2" if re.search(_T2, words) else None
