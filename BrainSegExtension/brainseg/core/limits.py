"""The largest inputs that BrainSeg takes. Each is checked from headers, before it is allocated."""

import math
from collections.abc import Sequence

from brainseg.core.errors import BrainSegError

MAX_VOXELS = 300_000_000
MAX_FILES = 50_000
MAX_ARCHIVE_BYTES = 10_000_000_000
MAX_COHORT_FILES = 2_000_000
MAX_MANIFEST_BYTES = 50_000_000
MAX_CONTOUR_POINTS = 5_000_000
MAX_RECORD_BYTES = 20_000_000
MIN_SLICES = 3


def check_size(size: Sequence[int], name: object, least_slices: int = MIN_SLICES) -> None:
    shape = " x ".join(map(str, size))
    if len(size) < 3 or min(size[:3]) < least_slices:
        raise BrainSegError(f"{name} is a 2D image ({shape}). A 3D volume is needed.")
    if math.prod(size) > MAX_VOXELS:
        raise BrainSegError(
            f"{name} has {shape} voxels; the limit is {MAX_VOXELS:,}. Crop it to the head."
        )
