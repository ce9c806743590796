"""Label maps as BraTS and its relatives have them, where nobody has said what the numbers mean."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from brainseg.core.errors import BrainSegError
from brainseg.io.image_file import image_stem, read_label_map
from brainseg.tasks.task import Task
from brainseg.workflows.cases.case import Drawing, Picks

_ENDING = r"(?:tumou?r[-_ ]?)?(?<![a-z])(?:seg|labels?|segmentation)|tumou?r[-_ ]?mask"
_NAME = rf"(.*?)[-_ ]*(?:{_ENDING})(?:@(.*))?"
_UNTIL_2021 = {"enhancing": (4,), "core": (1, 4), "flair": (1, 2, 4)}
_SINCE_2023 = {"cavity": (4,), "enhancing": (3,), "core": (1, 3), "flair": (1, 2, 3)}


def label_maps_among(files: list[Path], t1c: Path) -> dict[str, Path]:
    """By rater. `CASE_seg` is one; `CASE_brain_seg` is a map of something else."""
    maps: dict[str, Path] = {}
    for file in files:
        name = re.fullmatch(_NAME, image_stem(file).lower())
        if name and (t1c.name.lower().startswith(name[1]) or name[1] == file.parent.name.lower()):
            if other := maps.get(name[2] or ""):
                raise BrainSegError(f"Both {other.name} and {file.name} could be its label map.")
            maps[name[2] or ""] = file
    return maps


class Numbering:
    """BraTS changed what 4 means. A case's file names tell which it follows, or else a 3 does."""

    def __init__(self, task: Task, picks: Picks, images: dict[Path, list[Path]]) -> None:
        """`images` has the files in the folder of each label map of the cohort."""
        self._task, self._picks = task, picks
        self._endings = {
            path: {image_stem(f).lower()[-4:].lstrip("-_") for f in files}
            for path, files in images.items()
        }
        self._untold = [p for p, ends in self._endings.items() if not ends & {"t2f", "t1ce"}]
        self._numbers = cache(_numbers_in)

    def drawings(self, path: Path, rater: str) -> dict[str, Drawing]:
        if labels := self._picks.labels:
            return {key: Drawing(path, rater, tuple(numbers)) for key, numbers in labels.items()}
        if not self._task.has_brats_labels:
            return {self._task.structures[0].key: Drawing(path, rater)}
        numbers = self._numbers(path)
        binary = numbers == {0, 1} and "t2f" not in self._endings[path]
        # Any site's own map may have a 1 and a 2, and a 4 beside only a 2 fits both numberings.
        untold = self._untold if path in self._untold else []
        in_cohort = set[float]().union(*map(self._numbers, untold))
        like_any = path in self._untold and not (3 in in_cohort or in_cohort >= {1, 4})
        if not numbers <= {0, 1, 2, 3, 4} or binary or (like_any and any(numbers)):
            raise BrainSegError(
                f"{path.name} does not clearly have the numbers of BraTS. Say what they mean, as "
                "in --label cavity=1."
            )
        known = _SINCE_2023 if self._is_later(path) else _UNTIL_2021
        keys = (s.key for s in self._task.structures if s.key in known)
        return {key: Drawing(path, rater, known[key]) for key in keys}

    def _is_later(self, path: Path) -> bool:
        if "t2f" in self._endings[path] or 3 in self._numbers(path):
            return True
        return path in self._untold and any(3 in self._numbers(other) for other in self._untold)


def _numbers_in(path: Path) -> set[float]:
    try:
        labels = read_label_map(path)
    except BrainSegError:  # it is reported when its case is read
        return set()
    values = sitk.GetArrayViewFromImage(labels)
    return {0, *np.unique(values[values != 0]).tolist()}
