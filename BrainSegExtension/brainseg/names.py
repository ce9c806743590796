"""What other people's files call our sequences and structures."""

import re
from collections.abc import Mapping, Sequence

from brainseg.catalogue import structure_key
from brainseg.tasks import MAPS_OF, Task

_SEQUENCES = {
    "t1c": r"t1w?(c|ce|gd|gad|post|postcontrast|contrast|withcontrast)|(ce|gd|post)t1w?",
    "t1": r"t1[wn]?(pre)?",
    "flair": r"(t2w?)?flair|t2f",
    "t2": r"(hr)?t2w?",
    "dwi": r"dwi|dti",
    "dsc": r"dsc",
    **{name: name for maps in MAPS_OF.values() for name in maps},
}
_TUMOUR = r"(tumou?r|lesion|gtv|tv|foreground)"
# What a label is called, and the structures that it is a part of. The first match counts.
_GLIOMA_LABELS = {
    r".*cavity.*|rc": ("cavity",),
    rf"whole{_TUMOUR}?|wt|flair|.*o?edema.*|ed|snfh|.*flairhyper.*": ("flair",),
    rf"({_TUMOUR})?core|tc|.*necro.*|ncr(net)?|netc?|.*non?(contrast)?enhanc.*|.*unenhanc.*": (
        "core",
        "flair",
    ),
    r".*enhancing.*|et": ("enhancing", "core", "flair"),
}
_SCHWANNOMA_LABELS = {
    rf".*(schwannoma|meatal|neuroma).*|vs.{{0,6}}|an|{_TUMOUR}": ("schwannoma",),
}


def squeezed(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def sequence_named(name: str) -> str | None:
    """For a file, column or channel whose whole name is a sequence's."""
    name = squeezed(name.lower().replace("+c", "c"))
    return next((key for key, names in _SEQUENCES.items() if re.fullmatch(names, name)), None)


def label_numbers(given: int | str | Sequence[int | str]) -> list[int]:
    return [int(number) for number in ([given] if isinstance(given, int | str) else given)]


def structures_of_labels(
    task: Task, labels: Mapping[str, int | Sequence[int]]
) -> dict[str, list[int]]:
    """An nnU-Net data set's named labels or regions, as the numbers that make each structure."""
    known = _SCHWANNOMA_LABELS if task.key == "vs" else _GLIOMA_LABELS
    parts: dict[str, set[int]] = {}
    named = set()
    for name, numbers in labels.items():
        if squeezed(name) in ("background", "ignore"):
            continue
        keys = next(
            (keys for names, keys in known.items() if re.fullmatch(names, squeezed(name))),
            (structure_key(name),),
        )
        named.add(keys[0])
        for key in keys:
            parts.setdefault(key, set()).update(label_numbers(numbers))
    # Enhancement alone is not the whole core, nor the core the whole FLAIR abnormality.
    return {key: sorted(numbers) for key, numbers in parts.items() if key in named}
