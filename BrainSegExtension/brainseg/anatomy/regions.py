"""Where a head lies in an image, and its coarse regions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg.anatomy import atlas
from brainseg.anatomy.atlas import Region
from brainseg.anatomy.lobes import place_at, side_at
from brainseg.core import geometry
from brainseg.core.geometry import Matrix, Vector
from brainseg.core.grids import Grid, image_of, values_on

_VAULT_FROM_MM = 35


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
        return geometry.affine(
            linear / np.cbrt(np.linalg.det(linear)), self.atlas_to_patient[:3, 3]
        )

    def as_shown_by(self, image: sitk.Image) -> "Anatomy":
        """The same head, with the values of another image that is aligned with it."""
        values = values_on(image, self.grid)
        seen = ~np.isnan(values)
        air = float(np.quantile(values[seen][::3], 0.005))
        return Anatomy(self.atlas_to_patient, self.grid, self.regions * seen, values, air)

    def side_of(self, point: Vector) -> str:
        return side_at(self.atlas_to_patient, point)

    def place_of(self, point: Vector) -> str:
        return place_at(self.atlas_to_patient, point)

    def probability(self, *regions: Region) -> sitk.Image:
        return image_of(self.regions[list(regions)].sum(0), self.grid.to_patient)

    @cached_property
    def intracranial(self) -> sitk.Image:
        """Probability of lying inside the skull. Hollows are filled, so a cavity stays inside."""
        probability = self.probability(*list(Region)[atlas.INTRACRANIAL])
        head = sitk.RelabelComponent(sitk.ConnectedComponent(probability > 0.5)) == 1
        hollows = sitk.BinaryMorphologicalOpening(
            sitk.BinaryMorphologicalClosing(head, [5, 5, 5]) - head, [1, 1, 1]
        )
        # The skull's base has true hollows, such as the petrous ridges; its vault has none.
        height = geometry.apply(np.linalg.inv(self.atlas_to_patient), self.grid.points())[..., 2]
        vault = image_of((height > _VAULT_FROM_MM).astype(np.uint8), self.grid.to_patient)
        filled = sitk.BinaryFillhole(head | (hollows & vault))
        certain = sitk.Cast(sitk.BinaryErode(filled, [1, 1, 1]) | (filled - head), sitk.sitkFloat32)
        near = sitk.Cast(sitk.BinaryDilate(filled, [1, 1, 1]), sitk.sitkFloat32)
        return sitk.Maximum(probability * near, certain)

    def level(self, *regions: Region, quantile: float = 0.5) -> float:
        """The intensity above air in these regions; NaN if the image hardly shows them."""
        values = self.values[self.regions[list(regions)].sum(0) > 0.5]
        return (
            float(np.quantile(values, quantile)) - self.air_level if len(values) >= 10 else np.nan
        )
