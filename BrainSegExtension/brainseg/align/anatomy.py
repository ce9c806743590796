"""Where a head lies in an image, and its coarse regions."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg import atlas
from brainseg.align.grids import Grid, image_of
from brainseg.atlas import Matrix, Region


@dataclass(frozen=True)
class Anatomy:
    """`regions` and `values` are (z, y, x) on `grid`; `regions` has a leading `Region` axis."""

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

    def moved(self, motion: Matrix) -> "Anatomy":
        grid = Grid(self.grid.size, motion @ self.grid.to_patient)
        return replace(self, atlas_to_patient=motion @ self.atlas_to_patient, grid=grid)

    def side_of(self, point: atlas.Vector) -> str:
        return (
            "left" if atlas.apply(np.linalg.inv(self.atlas_to_patient), point)[0] > 0 else "right"
        )

    def probability(self, *regions: Region) -> sitk.Image:
        return image_of(self.regions[list(regions)].sum(0), self.grid.to_patient)

    @cached_property
    def intracranial(self) -> sitk.Image:
        """Probability of lying inside the skull. Hollows are filled, so a cavity stays inside."""
        probability = self.probability(*list(Region)[atlas.INTRACRANIAL])
        head = sitk.RelabelComponent(sitk.ConnectedComponent(probability > 0.5)) == 1
        closed = sitk.BinaryFillhole(sitk.BinaryMorphologicalClosing(head, [5, 5, 5]))
        added = sitk.BinaryErode(closed, [1, 1, 1]) | sitk.BinaryMorphologicalOpening(
            closed - head, [1, 1, 1]
        )
        near = sitk.Cast(sitk.BinaryDilate(closed, [1, 1, 1]), sitk.sitkFloat32)
        return sitk.Maximum(probability * near, sitk.Cast(added, sitk.sitkFloat32))

    def level(self, *regions: Region, quantile: float = 0.5) -> float:
        """The intensity above air in these regions; NaN if the image hardly shows them."""
        values = self.values[self.regions[list(regions)].sum(0) > 0.5]
        return (
            float(np.quantile(values, quantile)) - self.air_level if len(values) >= 10 else np.nan
        )
