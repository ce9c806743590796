"""Where a head lies in an image, and its coarse regions."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg import atlas
from brainseg.align.grids import Grid, image_of
from brainseg.atlas import Matrix, Region


@dataclass(frozen=True)
class Anatomy:
    """`regions` and `values` are (z, y, x) arrays on `grid`; `regions` has a leading `Region` axis."""

    atlas_to_patient: Matrix
    grid: Grid
    regions: NDArray[np.float32]
    values: NDArray[np.float32]
    air_level: float

    @property
    def pose(self) -> Matrix:
        """The standard frame's place and axes in the patient, without the head's size."""
        linear = self.atlas_to_patient[:3, :3]
        return atlas.affine(linear / np.cbrt(np.linalg.det(linear)), self.atlas_to_patient[:3, 3])

    def side_of(self, point: atlas.Vector) -> str:
        return (
            "left" if atlas.apply(np.linalg.inv(self.atlas_to_patient), point)[0] > 0 else "right"
        )

    def probability(self, *regions: Region) -> sitk.Image:
        return image_of(self.regions[list(regions)].sum(0), self.grid.to_patient)

    def level(self, *regions: Region) -> float:
        """The median intensity above air in these regions; NaN if the image hardly shows them."""
        values = self.values[self.regions[list(regions)].sum(0) > 0.5]
        return float(np.median(values)) - self.air_level if len(values) >= 10 else np.nan
