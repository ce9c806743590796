"""A smooth displacement along one voxel axis, with a small rigid motion, fitted step by step."""

import numpy as np
import torch
from torch import Tensor

from brainseg.core import geometry
from brainseg.core.grids import Grid
from brainseg.maps.interpolation import cubic_spline
from brainseg.maps.motion import rotation_of
from brainseg.networks.tensors import grid_points

LATTICE_MM = 3.0
_KNOT_MM = 26.0
_BEND = 100.0  # in mm², how much a bend counts against a slope


class Field:
    """`grid` is the distorted image's, and `axis` its phase-encoding axis, from 0 for x.

    It is fitted on `lattice`, a coarser grid along the same axes that covers `points`.
    """

    def __init__(self, grid: Grid, axis: int, points: geometry.Matrix) -> None:
        self.axis, self._grid, box = axis, grid, grid.around(points, margin=0)
        self._spacing = torch.tensor(grid.spacing).view(3, 1, 1, 1)
        size = (np.multiply(box.size, box.spacing) / LATTICE_MM).astype(int).clip(2)
        steps = geometry.affine(np.diag(LATTICE_MM / np.array(grid.spacing)), np.zeros(3))
        self.lattice = Grid(tuple(size.tolist()), box.to_patient @ steps)
        self._to_index = np.linalg.inv(grid.to_patient) @ self.lattice.to_patient
        self._indices = grid_points(tuple(size[::-1]), self._to_index, torch.device("cpu"))
        self._centre = self._indices.mean((1, 2, 3), keepdim=True)
        self._bases = [self._basis(n, np.arange(size[n]) * LATTICE_MM) for n in range(3)]
        self._knots = torch.zeros([basis.shape[1] for basis in self._bases[::-1]])
        self._rigid = torch.zeros(5)
        self._modes = self._rigid_modes(self._indices)
        self._roughness = self._roughness_matrix()

    def _basis(self, axis: int, mm: np.ndarray) -> Tensor:
        extent = (self.lattice.size[axis] - 1) * LATTICE_MM
        spans = max(1, round(extent / _KNOT_MM))
        places = mm.clip(0, extent) / extent * spans
        return torch.from_numpy(cubic_spline(places[:, None] - np.arange(-1, spans + 2))).float()

    def _rigid_modes(self, indices: Tensor) -> Tensor:
        """Millimetres for three turns, and for the two shifts that the field cannot make."""
        lever = (indices - self._centre) * self._spacing / 50
        modes = torch.zeros(5, *lever.shape)
        for turn in range(3):
            second, third = (turn + 1) % 3, (turn + 2) % 3
            modes[turn, second], modes[turn, third] = -lever[third], lever[second]
        for number, axis in enumerate(n for n in range(3) if n != self.axis):
            modes[3 + number, axis] = 1
        return modes

    def _roughness_matrix(self) -> Tensor:
        """The squared slopes and bends of the field, summed over the lattice."""

        def gram(axis: int, order: int) -> Tensor:
            derivative = self._bases[axis].diff(order, dim=0) / LATTICE_MM**order
            return derivative.T @ derivative

        x, y, z = (torch.stack([gram(axis, order) for order in range(3)]) for axis in range(3))
        orders = torch.arange(3)
        total = orders[:, None, None] + orders[:, None] + orders
        across = torch.einsum("kji,jcd,ief->kcedf", (total == 1) + _BEND * (total == 2), y, x)
        count = self._knots.numel()
        return torch.einsum("kab,kcedf->acebdf", z, across).reshape(count, count)

    @property
    def shift_mm(self) -> Tensor:
        """Along the axis, on the lattice."""
        return _expanded(self._knots, self._bases)

    def shifts_mm(self, sign: float = 1, moves: bool = True) -> Tensor:
        """Along x, y and z of the lattice, with the rigid motion."""
        shifts = torch.tensordot(self._rigid * moves, self._modes, 1)
        shifts[self.axis] += sign * self.shift_mm
        return shifts

    def indices(self, sign: float = 1, moves: bool = True) -> Tensor:
        """For each point of the lattice, where it lies in the distorted image."""
        return self._indices + self.shifts_mm(sign, moves) / self._spacing

    def motion(self) -> geometry.Matrix:
        """The rigid motion alone, between indices of the image."""
        spacing, rigid = np.array(self._grid.spacing), self._rigid.double().numpy()
        turn = np.eye(3) + np.cross(rigid[:3] / 50, np.eye(3)).T
        linear = rotation_of(turn) * spacing / spacing[:, None]
        centre = self._centre.flatten().numpy()
        shift = np.insert(rigid[3:], self.axis, 0) / spacing
        return geometry.affine(linear, centre - linear @ centre + shift)

    def on_grid(self, moves: bool = True) -> Tensor:
        """The same for each voxel of the image's own grid."""
        grid, start = self._grid, self._to_index[:3, 3]
        indices = grid_points(grid.size[::-1], np.eye(4), torch.device("cpu"))
        bases = [
            self._basis(n, (np.arange(grid.size[n]) - start[n]) * grid.spacing[n]) for n in range(3)
        ]
        shifts = torch.tensordot(self._rigid * moves, self._rigid_modes(indices), 1)
        shifts[self.axis] += _expanded(self._knots, bases)
        return indices + shifts / self._spacing

    def step(
        self, residual: Tensor, slope: Tensor, gradient: Tensor, weights: Tensor, stiffness: float
    ) -> float:
        """One Gauss-Newton step. Returns the largest change that it made, in millimetres.

        `slope` is the residual's change with the field, and `gradient` with a shift of the image.
        """
        rigid = (self._modes * gradient).sum(1)
        count = self._knots.numel()
        pairs = [(basis[:, :, None] * basis[:, None]).flatten(1) for basis in self._bases]
        own = _projected(weights * slope.square(), pairs).view(
            [n for n in self._knots.shape for _ in "ab"]
        )
        crossed = _projected(
            torch.cat([rigid, residual[None]]) * (weights * slope), self._bases
        ).flatten(1)
        weighted, penalty = (rigid * weights).flatten(1), stiffness * self._roughness
        normal = torch.empty(count + 5, count + 5)
        normal[:count, :count] = own.permute(0, 2, 4, 1, 3, 5).reshape(count, count) + penalty
        normal[count:, :count], normal[:count, count:] = crossed[:5], crossed[:5].T
        normal[count:, count:] = weighted @ rigid.flatten(1).T
        pull = torch.cat(
            [crossed[5] + penalty @ self._knots.flatten(), weighted @ residual.flatten()]
        )
        normal.diagonal().add_(1e-4 * normal.diagonal()[:count].mean() + 1e-9)
        change = torch.cholesky_solve(pull[:, None], torch.linalg.cholesky_ex(normal).L)[
            :, 0
        ].nan_to_num()
        self._knots -= change[:count].view_as(self._knots)
        self._rigid -= change[count:]
        moved = _expanded(change[:count].view_as(self._knots), self._bases)
        return float((moved * (weights > 0)).abs().max())


def _expanded(knots: Tensor, bases: list[Tensor]) -> Tensor:
    for basis in bases:
        knots = (knots @ basis.T).movedim(-1, -3)
    return knots


def _projected(volumes: Tensor, bases: list[Tensor]) -> Tensor:
    for basis in bases:
        volumes = (volumes @ basis).movedim(-1, -3)
    return volumes.contiguous()
