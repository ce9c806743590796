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
from brainseg.core.masks import without_holes
from brainseg.core.morphology import closed, dilated, eroded, opened

_VAULT_FROM_MM = 35


@dataclass(frozen=True, eq=False)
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
        probability, to_patient = self.regions[atlas.INTRACRANIAL].sum(0), self.grid.to_patient
        likely = image_of((probability > 0.5).view(np.uint8), to_patient)
        head = sitk.GetArrayFromImage(sitk.RelabelComponent(sitk.ConnectedComponent(likely))) == 1
        hollows = opened(closed(head, 5) & ~head, 1)
        # The skull's base has true hollows, such as the petrous ridges; its vault has none.
        to_standard = np.linalg.inv(self.atlas_to_patient) @ to_patient
        height = geometry.apply(to_standard, np.argwhere(hollows)[:, ::-1])[:, 2]
        hollows[hollows.nonzero()] = height > _VAULT_FROM_MM
        covered = image_of((head | hollows).view(np.uint8), to_patient)
        filled = sitk.GetArrayFromImage(without_holes(covered)) > 0
        certain = eroded(filled, 1) | (filled & ~head)
        return image_of(np.maximum(probability * dilated(filled, 1), certain), to_patient)

    def deep(self) -> sitk.Image:
        """A mask of what lies well inside the skull."""
        inside = sitk.GetArrayFromImage(self.intracranial) > 0.5
        return image_of(eroded(inside, 3).view(np.uint8), self.grid.to_patient)

    def level(self, *regions: Region, quantile: float = 0.5) -> float:
        """The intensity above air in these regions; NaN if the image hardly shows them."""
        values = self.values[self.regions[list(regions)].sum(0) > 0.5]
        return (
            float(np.quantile(values, quantile)) - self.air_level if len(values) >= 10 else np.nan
        )
