"""Diffusion and perfusion series that stay in their files, since Slicer itself cannot load them."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import slicer

from brainseg.core.errors import BrainSegError
from brainseg.core.sequences import guess_aid, guess_sequence, names_something_else
from BrainSegSlicer import volumes
from BrainSegSlicer.volumes import Node

IN_DATABASE = "series:"
_DESCRIPTION, _NUMBER, _IMAGE_TYPE = "0008,103e", "0020,0011", "0008,0008"


@dataclass(frozen=True)
class Listed:
    """A series of the DICOM database. `source` is how the parameter node keeps it."""

    source: str
    title: str
    kinds: frozenset[str]
    count: int


def listed_beside(volume: Node | None, kind: str) -> list[Listed]:
    """The series of that kind in a volume's own study, from the largest down."""
    if not (volume and (files := volumes.dicom_files(volume))):
        return []
    database = slicer.dicomDatabase
    study = database.studyForSeries(database.seriesForFile(files[0]))
    found = (
        _listed(uid, tuple(database.filesForSeries(uid))) for uid in database.seriesForStudy(study)
    )
    return sorted((each for each in found if kind in each.kinds), key=lambda each: -each.count)


@lru_cache(128)
def _listed(uid: str, files: tuple[str, ...]) -> Listed:
    description, number, image_type = (
        slicer.dicomDatabase.fileValue(files[0], tag) if files else ""
        for tag in (_DESCRIPTION, _NUMBER, _IMAGE_TYPE)
    )
    kinds = {"adc" if "ADC" in image_type else guess_aid(description)}
    if "DERIVED" not in image_type and not names_something_else(description):
        by_type = (
            "dwi" if "DIFFUSION" in image_type else "dsc" if "PERFUSION" in image_type else None
        )
        kinds.add(guess_sequence(description) or by_type)
    title = f"{number}: {description} ({len(files)} files)"
    return Listed(IN_DATABASE + uid, title, frozenset(filter(None, kinds)), len(files))


def paths_of(source: str) -> list[str]:
    """A series' files, or else the one folder or file."""
    if not source.startswith(IN_DATABASE):
        return [str(Path(source).resolve())]
    if not (files := list(slicer.dicomDatabase.filesForSeries(source.removeprefix(IN_DATABASE)))):
        raise BrainSegError("A chosen series is no longer in the DICOM database.")
    return files
