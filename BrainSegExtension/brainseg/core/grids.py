"""Image geometry as 4x4 matrices, and resampling between grids."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg.core import geometry
from brainseg.core.checksums import box_around
from brainseg.core.geometry import Matrix

Volume = NDArray[np.float32]
Mask = NDArray[np.bool_]


def index_to_patient(image: sitk.Image) -> Matrix:
    """From an (x, y, z) voxel index to LPS millimetres."""
    linear = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    return geometry.affine(linear, image.GetOrigin())


def placed(image: sitk.Image, to_patient: Matrix) -> sitk.Image:
    """Give `image` the geometry of an index-to-patient matrix."""
    spacing = np.linalg.norm(to_patient[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((to_patient[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(to_patient[:3, 3].tolist())
    return image


def image_of(array: NDArray[Any], to_patient: Matrix) -> sitk.Image:
    """A (z, y, x) array as an image."""
    return placed(sitk.GetImageFromArray(array, isVector=False), to_patient)


def corner_indices(size: Sequence[int]) -> Matrix:
    return np.array(list(product(*((0.0, n - 1.0) for n in size))))


@dataclass(frozen=True)
class Grid:
    """Where an image's voxels lie, without their values. `size` is (x, y, z)."""

    size: tuple[int, ...]
    to_patient: Matrix

    @staticmethod
    def of(image: sitk.Image) -> "Grid":
        return Grid(image.GetSize(), index_to_patient(image))

    @staticmethod
    def centred(size: Sequence[int], spacing: float, pose: Matrix) -> "Grid":
        """Cubic voxels around the origin of the frame that `pose` takes to the patient's."""
        return Grid(tuple(size), pose @ geometry.centred_voxels(size, (spacing,) * 3))

    @property
    def spacing(self) -> list[float]:
        return [float(mm) for mm in np.linalg.norm(self.to_patient[:3, :3], axis=0)]

    @property
    def corners(self) -> Matrix:
        return geometry.apply(self.to_patient, corner_indices(self.size))

    def corners_apart_mm(self, other: "Grid") -> float:
        """Near 0 if both cover one box, in whatever axis order."""
        return float(np.linalg.norm(self.corners[:, None] - other.corners, axis=2).min(1).max())

    def points(self) -> Matrix:
        """Every voxel's position, as a (z, y, x, 3) array."""
        return geometry.apply(
            self.to_patient, np.moveaxis(np.indices(self.size[::-1])[::-1], 0, -1)
        )

    def contains(self, points: Matrix) -> NDArray[np.bool_]:
        indices = geometry.apply(np.linalg.inv(self.to_patient), points)
        return np.asarray(((indices >= -0.5) & (indices <= np.subtract(self.size, 0.5))).all(-1))

    def around(self, points: Matrix, margin: int = 1) -> "Grid":
        """The part of this grid that covers `points`, and `margin` voxels more."""
        indices = geometry.apply(np.linalg.inv(self.to_patient), points)
        last = np.subtract(self.size, 1)
        low = np.clip(np.floor(indices.min(0)) - margin, 0, last)
        high = np.clip(np.ceil(indices.max(0)) + margin, 0, last)
        size = tuple(int(n) for n in high - low + 1)
        return Grid(size, self.to_patient @ geometry.affine(np.eye(3), low))

    def blank(self, pixel_type: int = sitk.sitkUInt8) -> sitk.Image:
        return placed(sitk.Image([int(n) for n in self.size], pixel_type), self.to_patient)


def resample(
    image: sitk.Image,
    grid: Grid,
    interpolator: int = sitk.sitkLinear,
    outside: float = 0.0,
    pixel_type: int = sitk.sitkUnknown,
) -> sitk.Image:
    voxel = Grid((1, 1, 1), grid.to_patient).blank()
    resampled: sitk.Image = sitk.Resample(
        image,
        [int(n) for n in grid.size],
        sitk.Transform(),
        interpolator,
        voxel.GetOrigin(),
        voxel.GetSpacing(),
        voxel.GetDirection(),
        outside,
        pixel_type,
    )
    return resampled


def shrunk_for(image: sitk.Image, spacing: float) -> sitk.Image:
    """Average voxels much finer than `spacing`, so that sampling at it does not alias."""
    factors = [
        max(1, min(size, int(spacing / mm / 1.45)))
        for size, mm in zip(image.GetSize(), image.GetSpacing(), strict=True)
    ]
    return image if max(factors) == 1 else sitk.BinShrink(image, factors)


def values_on(image: sitk.Image, grid: Grid) -> NDArray[np.float32]:
    """The image's (z, y, x) values on `grid`; NaN where the image does not reach."""
    source = shrunk_for(image, min(grid.spacing))
    return sitk.GetArrayFromImage(
        resample(source, grid, outside=np.nan, pixel_type=sitk.sitkFloat32)
    )


def in_lps_order(image: sitk.Image) -> sitk.Image:
    """The same voxels with axes nearest to left, posterior, superior, however they were stored."""
    order = sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(image.GetDirection())
    return image if order == "LPS" else sitk.DICOMOrient(image, "LPS")


def cropped_to_reference(
    maps: dict[str, Volume], grid: Grid, reference: Grid
) -> dict[str, sitk.Image]:
    """Each probability on only the part of the reference grid that it needs, which may be fine."""
    moved = {}
    for key, values in maps.items():
        corners = reference.corners[:1]
        if (some := values > 0.1).any():
            ends = [(span.start, span.stop - 1) for span in box_around(some)[::-1]]
            corners = geometry.apply(grid.to_patient, list(product(*ends)))
        moved[key] = resample(
            image_of(values, grid.to_patient), reference.around(corners, margin=3)
        )
    return moved


def moved(image: sitk.Image, to_moving: Matrix) -> sitk.Image:
    """The same voxels, placed over the fixed image. Nothing is resampled."""
    return placed(sitk.Image(image), np.linalg.inv(to_moving) @ index_to_patient(image))
