"""The MR sequences and maps: their keys, their titles, and what other people call them."""

import re

from brainseg.core.names import squeezed

SEQUENCE_TITLES = {
    "t1c": "T1 with contrast", "t1": "T1", "t2": "T2", "flair": "FLAIR", "dwi": "Diffusion series",
    "p": "p map", "q": "q map", "dsc": "DSC perfusion series", "planning": "planning image",
    "adc": "ADC map", "rcbv": "rCBV map", "reversed_b0": "reversed b0",
    "p_percent": "p, % of the other side", "q_percent": "q, % of the other side",
}  # fmt: skip
# The maps that each raw series gives. The first is registered, and the others move with it.
MAPS_OF = {"dwi": ("p", "q", "fa", "md", "adc", "s0"), "dsc": ("baseline", "rcbv")}

STAND_ALONE = ("adc", "rcbv")
"""Maps that a scanner makes, which can be aligned without their series."""
REVERSED_B0 = "reversed_b0"
PERCENT_WINDOW = (0.0, 200.0)
"""How a map of the share of the other side is shown."""

_FLAIR = r"flair|t2f"
_WHOLE_NAMES = {
    "t1c": r"t1w?(c|ce|gd|gad|post|postcontrast|contrast|withcontrast)|(ce|gd|post)t1w?",
    "t1": r"t1[wn]?(pre)?",
    "flair": rf"(t2w?)?({_FLAIR})",
    "t2": r"(hr)?t2w?",
    "dwi": r"dwi|dti",
    "dsc": r"dsc",
    REVERSED_B0: r"rev(ersed?)?b0|b0(rev(ersed?)?|pa)",
    **{name: name for maps in MAPS_OF.values() for name in maps},
}
_DERIVED = (
    r"\b(sub\w*|d ?t1|delta|mip|adc|fa|colfa|trace\w*|tensor b0|r?cb[vf]|mtt|ttp|mask|seg|label)\b"
)
_OTHER = r"\b(swi|swan|hemo|tof|loc|localizer|localiser|scout|survey)\b"
_MAP = r"(\d+ )?(dti )?([pq])( map)?"
_T1 = r"t1|mp ?rage|spgr|bravo|\bvibe\b"
_T2_STAR = r"t2 ?(star|ffe|gre|fl2d)"
_T2 = r"t2|\bciss\b|fiesta"
# These speak of the treatment or the place, not of the injection.
_BESIDE_THE_POINT = r"\b(pre|post) ?(op|surg|srs|rt|gk|scan|fossa|treat|tx)\w*|posterior"
_BRANDS = r"gadolin|gadov|gadav|dotarem|clariscan|prohance|multihance|magnevist|omniscan"
_AGENT = rf"(iv )?(c|ce|con\w*|gd|gad\w*|km|mdc|({_BRANDS})\w*)\b"
_WITHOUT = (
    "(non|no|w o|without|before|ohne|o|vor|sans|avant|sin|senza|zonder|voor|sem|utan|uden|bez)"
)
_BEFORE_CONTRAST = rf"(\b|t1w?)pre|\b{_WITHOUT} ?{_AGENT}|\bnati[vf]|\bwo\b"
_AFTER_CONTRAST = (
    r"post|t1w? ?(c|ce|gd|gado?|km)\b|\bce ?t1|\+ ?(c|k)|\bc ?\+"
    rf"|\b(mit|met)?(gd|gad\w*|km|ce|mdc|contraste?)\b|{_BRANDS}"
)


def title_of(sequence: str) -> str:
    return SEQUENCE_TITLES.get(sequence, sequence)


def leader_of(name: str) -> str:
    """The image whose registration also places this one."""
    return next((maps[0] for maps in MAPS_OF.values() if name in maps), name)


def sequence_named(name: str) -> str | None:
    """For a file, column or channel whose whole name is a sequence's."""
    name = squeezed(name.lower().replace("+c", "c"))
    return next((key for key, names in _WHOLE_NAMES.items() if re.fullmatch(names, name)), None)


def _words_of(description: str) -> str:
    return re.sub(r"[^a-z0-9+]+", " ", description.lower().replace("t2*", "t2star"))


def names_something_else(description: str) -> bool:
    """Such as a subtraction, a map, a T2* or a localiser."""
    return bool(re.search(f"{_DERIVED}|{_OTHER}|{_T2_STAR}", _words_of(description)))


def guess_sequence(description: str, contrast_agent: bool = False) -> str | None:
    """A key of `SEQUENCE_TITLES`; None when the description does not say."""
    if re.search(f"{_DERIVED}|{_OTHER}", words := _words_of(description)):
        return None
    if (whole := sequence_named(description)) in ("t1c", "t2", "flair"):
        return whole
    if named := re.fullmatch(_MAP, words.strip()):
        return named[3]
    if re.search(r"\b(dwi|dti|diff)", words):
        return "dwi"
    if re.search(r"\b(dsc|perf|pwi)", words):
        return None if re.search(_T1, words) else "dsc"
    if re.search(_T1, words):
        words = re.sub(_BESIDE_THE_POINT, "", words)
        minus = re.search(r"(\s-c\b|\bc-(\s|$))", description.lower())
        after = contrast_agent or re.search(_AFTER_CONTRAST, words)
        return "t1c" if after and not (minus or re.search(_BEFORE_CONTRAST, words)) else "t1"
    if re.search(rf"flair|({_FLAIR})\b|dark ?fluid|da fl", words):
        return "flair"
    return "t2" if re.search(_T2, words) and not re.search(_T2_STAR, words) else None


def guess_aid(description: str) -> str | None:
    """For a series that is none of the sequences, but that a task or a model may take."""
    words = _words_of(description)
    if re.search(r"\badc\b|apparent diffusion", words) and not re.search(r"\bexp", words):
        return "adc"
    if re.search(r"\b(r|rel|n)?cbv\b", words) and not re.search(r"colou?r|rgb", words):
        return "rcbv"
    is_derived = re.search(_DERIVED, words)
    is_diffusion = re.search(r"\b(dwi|dti|diff|b0|topup|blip)", words)
    is_reversed = re.search(r"\b(pa|rev\w*|topup|blip\w*)\b", words)
    return REVERSED_B0 if is_diffusion and is_reversed and not is_derived else None
