"""An image as Slicer and its worker pass it to each other."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brainseg.core import geometry
from brainseg.core.checksums import box_around, mask_checksum
from brainseg.core.geometry import Matrix


@dataclass(frozen=True)
class Voxels:
    """A (z, y, x) array and the matrix from its (x, y, z) indices to LPS.

    A diffusion volume has a last axis of components, and their NRRD fields in `header`.
    """

    array: NDArray[Any]
    to_lps: Matrix
    header: dict[str, str] = field(default_factory=dict)

    def cropped(self) -> "Voxels":
        """A mask's own box. An empty one keeps a single voxel."""
        box = box_around(self.array)
        shift = geometry.affine(np.eye(3), np.array([part.start for part in box[::-1]]))
        return Voxels(self.array[box], self.to_lps @ shift)

    def checksum(self, lattice: Matrix) -> str:
        return mask_checksum(self.array, self.to_lps, lattice)
