"""What other people's label maps call a task's structures."""

import re
from collections.abc import Mapping, Sequence

from brainseg.core.names import squeezed
from brainseg.core.structures import structure_key
from brainseg.tasks.task import Task

ANY_TUMOUR = r"(tumou?r|lesion|gtv|tv|foreground)"


def label_numbers(given: int | str | Sequence[int | str]) -> list[int]:
    return [int(number) for number in ([given] if isinstance(given, int | str) else given)]


def structures_of_labels(
    task: Task, labels: Mapping[str, int | Sequence[int]]
) -> dict[str, list[int]]:
    """An nnU-Net data set's named labels or regions, as the numbers that make each structure."""
    known = task.label_aliases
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
