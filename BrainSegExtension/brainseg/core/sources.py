"""The forms in which a caller may give a path or an image."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Union

if TYPE_CHECKING:
    import SimpleITK as sitk

StrPath = str | os.PathLike[str]
DicomSource = StrPath | Sequence[StrPath]
ImageSource = Union[DicomSource, "sitk.Image"]
MaskSource = Union[StrPath, "sitk.Image"]


def paths_of(sources: Iterable[object]) -> list[Path]:
    return [Path(source) for source in sources if isinstance(source, str | os.PathLike)]
