"""One case in the trainer's folder layout."""

from collections.abc import Mapping
from pathlib import Path

import SimpleITK as sitk

from brainseg.core.names import file_stem
from brainseg.io.atomic import replacing, unused_path
from brainseg.io.image_writing import write_image


def write_training_case(
    cohort: Path, images: Mapping[str, sitk.Image], masks: Mapping[str, sitk.Image]
) -> Path:
    """Add a numbered folder to `cohort`. An empty mask means "none"; an absent one, "not drawn"."""
    case = unused_path(cohort, "case")
    with replacing(case) as folder:
        for place, named in ((folder, images), (folder / "masks", masks)):
            for name, image in named.items():
                write_image(image, place / f"{file_stem(name)}.nii.gz")
    return case
