"""Whether each target holds what it must. Targets may be edited, or drawn elsewhere."""

import re
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import combinations, product
from operator import or_

import SimpleITK as sitk

from brainseg.core.errors import BrainSegError
from brainseg.core.findings import Finding
from brainseg.core.masks import cropped, pieces_of, volume_cm3
from brainseg.core.structures import TARGET_VOLUMES, Structure, gross_among

Nesting = tuple[str, list[str]]
"""A structure's key, and the keys of those that together must hold it."""
REVIEW_FINDINGS = ("outside_gtv", "several_gtv_parts")


def review_targets(
    structures: Sequence[Structure], masks: dict[str, sitk.Image], with_oedema: bool | None = None
) -> list[Finding]:
    """Refuses a CTV or PTV that misses the tumour or the target before it."""
    findings, titles = [], {s.key: s.title for s in structures}
    has_boost = any(f"{volume}_boost" in masks for volume in TARGET_VOLUMES)
    with_oedema = "flair" in masks and (has_boost if with_oedema is None else with_oedema)
    for inner, outers in [*_own_nestings(structures, with_oedema), *_further_nestings(structures)]:
        if missed := volume_cm3(masks[inner] > reduce(or_, (masks[key] for key in outers))):
            around = " and ".join(titles[key] for key in outers)
            message = f"{missed:.3g} cm³ of {titles[inner]} lies outside {around}."
            if outers[0] not in ("gtv", "gtv_boost"):
                raise BrainSegError(
                    f"{message} Correct one of them, or remove the targets and make them again."
                )
            findings.append(Finding("outside_gtv", message, inner))
    gtv = masks.get("gtv")
    if gtv is not None and volume_cm3(gtv) and (parts := len(pieces_of(cropped(gtv))[1])) > 1:
        message = f"The GTV has {parts} separate parts, each with a margin. Check the smallest."
        findings.append(Finding("several_gtv_parts", message, "gtv"))
    return findings


def _suffix(key: str) -> str:
    """What tells one GTV, CTV or PTV from another of its kind: a number, a dose or a word."""
    return key[3:].strip("_") if key[:3] in TARGET_VOLUMES else ""


def _own_nestings(structures: Sequence[Structure], with_oedema: bool) -> Iterator[Nesting]:
    """Among the targets that BrainSeg makes. A further GTV counts unless it has its own."""
    keys = {s.key for s in structures}
    served = {_suffix(s.key) for s in structures if s.interpreted_type in ("CTV", "PTV")} - {""}
    gross = [s.key for s in gross_among(structures) if _suffix(s.key) not in served]
    for phase in ("", "_boost"):
        chain = [volume + phase for volume in TARGET_VOLUMES if volume + phase in keys]
        sources = gross + ["flair"] * (with_oedema and not phase)
        for inner, outer in [*product(sources, chain), *combinations(chain, 2)]:
            yield inner, [outer]


def _further_nestings(structures: Sequence[Structure]) -> Iterator[Nesting]:
    """Under other names, each lies in its namesake, or else in all of the later kind together."""
    planned = [s for s in structures if s.role in ("target", "other") and s.key != "ctv_dti"]
    gtvs, ctvs, ptvs = (
        [s for s in planned if s.interpreted_type == v.upper()] for v in TARGET_VOLUMES
    )
    gtvs = list(dict.fromkeys([*gross_among(structures), *gtvs]))
    for inners, outers in combinations((gtvs, ctvs, ptvs), 2):
        for inner in inners:
            namesakes = [s for s in outers if _suffix(s.key) == _suffix(inner.key)]
            around = namesakes or outers
            numbered = (re.match(r"\d", _suffix(s.key)) for s in (inner, *around))
            is_another_level = not namesakes and all(numbered)
            if around and not is_another_level and "other" in (s.role for s in (inner, *around)):
                yield inner.key, [s.key for s in around]
