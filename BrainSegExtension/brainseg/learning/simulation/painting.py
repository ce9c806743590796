"""Many small shapes in one image. Each is worked out only in the box that it touches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from brainseg.core.checksums import box_around
from brainseg.core.geometry import Matrix, Vector
from brainseg.learning.simulation.canvas import Canvas

_STRIDE = 3
_STEP_MM = 0.6
_MOST_GROWTH_MM = 2.5


@dataclass(frozen=True)
class Stroke:
    """Millimetres below a shape's surface, in a box of the canvas."""

    box: tuple[slice, ...]
    depth: Tensor


class Painting:
    def __init__(self, image: Tensor, canvas: Canvas) -> None:
        self.image, self.canvas = image.clone(), canvas
        self._coarse = canvas.points[:, ::_STRIDE, ::_STRIDE, ::_STRIDE].cpu().numpy()

    def _box(self, points: Matrix, radius_mm: float) -> tuple[slice, ...]:
        reach = radius_mm + _MOST_GROWTH_MM + (_STRIDE - 1) * max(self.canvas.spacing)
        low, high = (end[:, None, None, None] for end in (points.min(0), points.max(0)))
        near = ((self._coarse > low - reach) & (self._coarse < high + reach)).all(0)
        return tuple(slice(_STRIDE * s.start, _STRIDE * s.stop) for s in box_around(near))

    def curve(self, knots: Sequence[Vector | Matrix], radii: float | Sequence[float]) -> Stroke:
        """A tube through the knots, with its corners rounded. It has one radius, or one at each."""
        line = _smoothed(np.column_stack([np.array(knots), np.broadcast_to(radii, len(knots))]))
        box = self._box(line[:, :3], line[:, 3].max())
        points = self.canvas.points[(slice(None), *box)]
        centres = points.new_tensor(line)
        apart = torch.cdist(centres[:, :3] - centres[0, :3], points.flatten(1).T - centres[0, :3])
        return Stroke(box, (centres[:, 3:] - apart).amax(0).view(points.shape[1:]))

    def ellipsoid(
        self, centre: Vector | Matrix, radii: Vector | Matrix, axes: Matrix | None = None
    ) -> Stroke:
        box = self._box(np.array([centre]), float(max(radii)))
        part = replace(self.canvas, points=self.canvas.points[(slice(None), *box)])
        return Stroke(box, part.ellipsoid_depth(centre, radii, np.eye(3) if axes is None else axes))

    def paint(
        self, stroke: Stroke, value: float | Tensor, grow_mm: float = 0, where: Tensor | None = None
    ) -> None:
        share = self.canvas.filled(stroke.depth + grow_mm)
        colour = value[stroke.box] if isinstance(value, Tensor) else share.new_tensor(value)
        self.image[stroke.box].lerp_(colour, share if where is None else share * where[stroke.box])

    def share(self, *strokes: Stroke, grow_mm: float = 0) -> Tensor:
        """How much of each voxel of the canvas lies in any of the strokes."""
        whole = torch.zeros_like(self.image)
        for stroke in strokes:
            inside = self.canvas.filled(stroke.depth + grow_mm)
            whole[stroke.box] = torch.maximum(whole[stroke.box], inside)
        return whole


def axes_along(direction: Vector | Matrix) -> Matrix:
    """Three perpendicular unit columns, of which the first points along `direction`."""
    axes = np.linalg.svd(np.asarray(direction, float)[:, None])[0]
    return np.asarray(axes * np.sign(axes[:, 0] @ direction))


def _smoothed(knots: Matrix) -> Matrix:
    for _ in range(2):  # Chaikin's corner cutting, which keeps both ends
        cut = np.stack([3 * knots[:-1] + knots[1:], knots[:-1] + 3 * knots[1:]], 1) / 4
        knots = np.vstack([knots[:1], cut.reshape(-1, knots.shape[1]), knots[-1:]])
    along = np.r_[0, np.linalg.norm(np.diff(knots[:, :3], axis=0), axis=1).cumsum()]
    step = max(_STEP_MM, knots[:, 3].min() / 2)
    places = np.linspace(0, along[-1], int(along[-1] / step) + 2)
    return np.column_stack([np.interp(places, along, column) for column in knots.T])
