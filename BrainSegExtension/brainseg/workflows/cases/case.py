"""A cohort is a list of cases, each of which says where its images and contours are."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from brainseg.core.sequences import MAPS_OF, REVERSED_B0, leader_of
from brainseg.core.settings import load_site
from brainseg.tasks.task import Task

T = TypeVar("T")
Source = Path | tuple[Path, ...]
"""An image file, a DICOM folder, or the files of one series."""


@dataclass(frozen=True)
class Drawing:
    """One rater's contour of one structure: a mask, some labels of a label map, or some ROIs."""

    path: Path
    rater: str = ""
    labels: tuple[int, ...] = ()
    undrawn_labels: tuple[int, ...] = ()
    rois: tuple[str, ...] = ()
    drawn_on: Source | None = None
    """The series of the ROIs, where it lies in another frame of reference than the T1c."""


@dataclass(frozen=True)
class Case:
    name: str
    patient: str
    """Equal for the cases of one patient. It is never written anywhere."""
    images: dict[str, Source]
    drawings: dict[str, list[Drawing]] = field(default_factory=dict)
    """By structure key. A structure that is absent here was not drawn."""
    split: str = ""
    group: str = ""
    operated: bool | None = None
    """None leaves it to the task."""
    exam: tuple[Path, ...] = ()
    """The DICOM files among which its sequences are yet to be chosen, in place of `images`."""

    @property
    def available(self) -> set[str]:
        """Its images, and the maps that its raw series give."""
        return {name for kind in self.images for name in MAPS_OF.get(kind, [kind])}

    def inputs_for(self, task: Task, model_inputs: Sequence[str]) -> dict[str, Source]:
        return usable_inputs(self.images, task, model_inputs)

    def stamp(self, *settings: object) -> str:
        """Changes when any of its files does, or any of the settings."""
        drawings = [drawing for each in self.drawings.values() for drawing in each]
        sources = [*self.images.values(), *filter(None, [self.exam]), *(d.path for d in drawings)]
        sources += [d.drawn_on for d in drawings if d.drawn_on]
        choices = [
            (key, [(d.rater, d.labels, d.rois) for d in self.drawings[key]])
            for key in sorted(self.drawings)
        ]
        described = [list(self.images), choices, [file_stamps(s) for s in sources], settings]
        described += [] if self.operated is None else [self.operated]
        return hashlib.sha256(repr(described).encode()).hexdigest()[:24]


def usable_inputs(images: Mapping[str, T], task: Task, model_inputs: Sequence[str]) -> dict[str, T]:
    """What the task or a model takes of these images. Ready maps go before their raw series."""
    wanted = {*task.sequences, *model_inputs}
    wanted |= {leader_of(name) for name in wanted}
    inputs = {
        name: image for name, image in images.items() if name in wanted and name not in MAPS_OF
    }
    for kind, maps in MAPS_OF.items():
        lacking = wanted.intersection(maps) - inputs.keys()
        if kind in images and lacking and (kind == "dwi" or lacking != {maps[0]}):
            inputs = {name: image for name, image in inputs.items() if name not in maps}
            inputs[kind] = images[kind]
    if "dwi" in inputs and REVERSED_B0 in images:
        inputs[REVERSED_B0] = images[REVERSED_B0]
    return inputs


def file_stamps(source: Source) -> list[tuple[str, int, int]]:
    paths = source if isinstance(source, tuple) else [source, *sorted(source.rglob("*"))]
    files = [(path, path.stat()) for path in paths if path.is_file()]
    return [(str(path.resolve()), stat.st_size, stat.st_mtime_ns) for path, stat in files]


@dataclass
class Cohort:
    cases: list[Case] = field(default_factory=list)
    problems: list[tuple[str, str]] = field(default_factory=list)
    """The name of each case that cannot be used, and why."""
    unused_rois: set[str] = field(default_factory=set)
    declares_structures: bool = False
    """Its structures are named once for all cases, so that no name can be a patient's."""


@dataclass(frozen=True)
class Picks:
    """How to find things whose names differ from site to site. Patterns ignore letter case.

    Args:
        series: For a sequence, a pattern for its series' description, or the series' number.
        rois: For `key` or `key@rater`, patterns apart by commas. The first that matches counts.
        labels: The numbers that make each structure in a label map.
        elsewhere: Sequences that the user gives by themselves, and that are not looked for.
        operated: Whether there was a resection, for each case whose manifest row does not say.
        with_plan: Also takes the ROIs that are named as organs at risk or targets.

    Example:
        >>> brainseg.Picks(series={"t1c": "*mprage*"}, rois={"schwannoma": "GTV*,TV"})
    """

    series: Mapping[str, str] = field(default_factory=dict)
    rois: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, Sequence[int]] = field(default_factory=dict)
    elsewhere: Collection[str] = ()
    operated: bool | None = None
    with_plan: bool = False

    def wanted_by(self, task: Task) -> list[str]:
        """The sequences to look for."""
        return [
            n
            for n in dict.fromkeys([*task.sequences, *task.aids, *self.series])
            if n not in self.elsewhere
        ]


def key_and_rater(name: str) -> tuple[str, str]:
    key, _, rater = name.partition("@")
    return load_site().key_named(key), rater.strip().casefold()


def listed(problems: Sequence[tuple[str, str]]) -> str:
    return "".join(f"\n  {name}: {cause}" for name, cause in problems)
