"""A record of release 0.1.0 or 0.2.0 gets what later ones have."""

from collections.abc import Mapping
from dataclasses import replace

from brainseg.core.findings import Finding
from brainseg.core.record import Author, ResultRecord
from brainseg.core.structures import gross_among, sources_of, structure_for

_AUTHORS: dict[str, Author] = {"model": "model", "rule-based": "rule", "margin": "margin"}
CHANGED = "changed"
"""The checksum of a structure that is known only to be no longer as it was."""


def with_checksums(record: ResultRecord, unchanged: Mapping[str, str]) -> ResultRecord:
    """`unchanged` has the checksum of each structure that is still as it was recorded."""
    checksums = {key: unchanged.get(key, CHANGED) for key in record.structures}
    gross = [s.key for s in gross_among([structure_for(key) for key in checksums])]
    with_oedema = "gtv_boost" in checksums
    structures = {}
    for key, each in record.structures.items():
        sources = sources_of(key, gross, with_oedema) if each.method == "margin" else []
        structures[key] = replace(
            each,
            drawn_by=_AUTHORS.get(each.method, "person"),
            checksum=checksums[key],
            made_from={name: checksums[name] for name in sources if name in checksums} or None,
        )
    findings = [new for old in record.findings for new in _with_fields(old)]
    return replace(record, structures=structures, findings=findings)


def _with_fields(finding: Finding) -> list[Finding]:
    """Those releases named the side only in the message."""
    if finding.code != "side_not_judged" or finding.side:
        return [finding]
    return [replace(finding, side=side) for side in ("left", "right") if side in finding.message]
