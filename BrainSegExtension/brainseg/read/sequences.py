"""Which MR sequence a series description names."""

import re

_DERIVED = (
    r"\b(sub|subtraction|mip|adc|dwi|dti|diff|perf|dsc|swi|tof|mask|seg|label"
    r"|loc|localizer|localiser|scout|survey)\b"
)
_T1 = r"t1|mp ?rage|spgr|bravo|\bvibe\b"
_T2 = r"t2|\bciss\b|fiesta"
_BEFORE_CONTRAST = (
    r"\bpre|\b(non|no|wo|w o|without|ohne|sans|sin) ?(c|ce|con\w*|gd|gad\w*|km)\b|\bnati[vf]|\bwo\b"
)
_AFTER_CONTRAST = (
    r"post(?! ?op)|t1w? ?(c|ce|gd)\b|\bce ?t1|\+ ?(c|k)|\bc ?\+|\b(gd|gad\w*|km|ce|contrast)\b"
)


def guess_sequence(description: str, contrast_agent: bool = False) -> str | None:
    """`t1c`, `t1`, `t2` or `flair`; None when the description does not say."""
    words = re.sub(r"[^a-z0-9+]+", " ", description.lower())
    if re.search(_DERIVED, words):
        return None
    if re.search(_T1, words):
        before = re.search(_BEFORE_CONTRAST, re.sub(r"\bpre ?op\w*", "", words))
        return (
            "t1c" if not before and (contrast_agent or re.search(_AFTER_CONTRAST, words)) else "t1"
        )
    if re.search(r"flair|dark ?fluid|da fl", words):
        return "flair"
    return "t2" if re.search(_T2, words) else None
