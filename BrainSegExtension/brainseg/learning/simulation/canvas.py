"""A voxel grid laid in the standard head frame, and the shapes that can be drawn on it."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from brainseg.core import geometry
from brainseg.core.geometry import Matrix, Vector
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.networks.tensors import distance_to, grid_points


def move(matrix: Matrix, points: Tensor) -> Tensor:
    """Move (3, z, y, x) points by a 4x4 matrix."""
    rows = points.new_tensor(matrix[:3])
    return torch.addmm(rows[:, 3:], rows[:, :3], points.reshape(3, -1)).view(points.shape)


def covering(
    volume: Tensor, atlas_to_index: Matrix, canvas: "Canvas", stride: int = 1
) -> tuple[tuple[slice, ...], Tensor]:
    """The least of a volume that the canvas needs, and the canvas's indices into that part."""
    indices = move(atlas_to_index, canvas.points)
    size = indices.new_tensor(volume.shape[::-1])
    low = indices.flatten(1).amin(1).floor().clamp_min(0).minimum(size - 1)
    high = (indices.flatten(1).amax(1) + 2 * stride).maximum(low + 1)
    box = [slice(int(a), int(b), stride) for a, b in zip(low.tolist(), high.tolist(), strict=True)]
    return tuple(box[::-1]), (indices - low[:, None, None, None]) / stride


@dataclass(frozen=True)
class Canvas:
    points: Tensor
    spacing: Vector
    random: RandomSource

    @staticmethod
    def centred(
        size: tuple[int, int, int], spacing: Vector, pose: Matrix, random: RandomSource
    ) -> "Canvas":
        """A grid of (x, y, z) `size`, centred on the origin and then moved by `pose`."""
        to_mm = pose @ geometry.centred_voxels(size, spacing)
        return Canvas(grid_points(size[::-1], to_mm, random.device), spacing, random)

    def field(self, feature_mm: float) -> Tensor:
        return self.random.field(self.points.shape[1:], self.spacing, feature_mm)

    def warped(self, deviation_mm: float, feature_mm: float) -> "Canvas":
        shift = torch.stack([self.field(feature_mm) for _ in range(3)])
        return replace(self, points=self.points + deviation_mm * shift)

    def mirrored(self) -> "Canvas":
        return replace(self, points=move(np.diag([-1.0, 1, 1, 1]), self.points))

    def filled(self, depth_mm: Tensor) -> Tensor:
        """The share of each voxel that lies inside a surface, given its depth below it."""
        return (depth_mm / min(self.spacing) + 0.5).clamp_(0, 1)

    def height_above(self, share: Tensor, reach_mm: float) -> Tensor:
        """Millimetres outside a shape. It is 0 within the shape, and levels off at `reach_mm`."""
        voxel = min(self.spacing)
        steps = distance_to(share > 0.5, int(reach_mm / voxel) + 2)
        return ((steps - 0.5 - 0.8 * share).clamp_min(0) * voxel).clamp_max(reach_mm)

    def ellipsoid_depth(
        self, centre: Vector | Matrix, radii: Vector | Matrix, axes: Matrix
    ) -> Tensor:
        """Roughly the millimetres below the surface; the columns of `axes` go with `radii`."""
        to_sphere = axes.T / np.asarray(radii)[:, None]
        unit = move(
            geometry.affine(to_sphere, -to_sphere @ np.asarray(centre)), self.points
        ).square_()
        return (1 - (unit[0] + unit[1] + unit[2]).sqrt_()) * float(min(radii))

    def blob(self, centre: Vector | Matrix, radii: Vector | Matrix) -> Tensor:
        return self.filled(self.ellipsoid_depth(centre, radii, self.random.rotation(90)))

    def tube(self, start: Vector | Matrix, end: Vector | Matrix, radius: float) -> Tensor:
        return self.filled(self.tube_depth(start, end, radius))

    def tube_depth(self, start: Vector | Matrix, end: Vector | Matrix, radius: float) -> Tensor:
        half = (np.asarray(end) - np.asarray(start)) / 2
        axes = np.linalg.svd(half[:, None])[0]
        radii = (float(np.linalg.norm(half)) + radius, radius, radius)
        return self.ellipsoid_depth(np.asarray(start) + half, radii, axes)
