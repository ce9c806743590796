"""Measuring binary masks and moving them between grids."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg.core import geometry
from brainseg.core.checksums import box_around, mask_checksum
from brainseg.core.errors import BrainSegError
from brainseg.core.geometry import Matrix, Vector
from brainseg.core.grids import Grid, image_of, index_to_patient, resample

_SPECK_CM3 = 0.01


@dataclass(frozen=True)
class Piece:
    """One connected part of a mask."""

    label: int
    volume_cm3: float
    centre: tuple[float, float, float]


def volume_cm3(mask: sitk.Image) -> float:
    return float(
        np.count_nonzero(sitk.GetArrayViewFromImage(mask)) * math.prod(mask.GetSpacing()) / 1000
    )


def pieces_of(mask: sitk.Image) -> tuple[sitk.Image, list[Piece]]:
    """An image of numbered parts, and those parts from the largest down."""
    labels = sitk.ConnectedComponent(mask, True)
    shapes = sitk.LabelShapeStatisticsImageFilter()
    shapes.ComputePerimeterOff()
    shapes.Execute(labels)
    pieces = [
        Piece(n, shapes.GetPhysicalSize(n) / 1000, shapes.GetCentroid(n))
        for n in shapes.GetLabels()
    ]
    return labels, sorted(pieces, key=lambda piece: -piece.volume_cm3)


def keep_pieces(
    probability: sitk.Image, wanted: Callable[[Piece, NDArray[np.bool_]], bool]
) -> sitk.Image:
    """Zero each connected part above 0.5 that is not `wanted`, given the part and its voxels."""
    labels, pieces = pieces_of(probability > 0.5)
    numbers = sitk.GetArrayViewFromImage(labels)
    unwanted = [piece.label for piece in pieces if not wanted(piece, numbers == piece.label)]
    values = np.where(
        np.isin(numbers, unwanted), np.float32(0), sitk.GetArrayViewFromImage(probability)
    )
    return image_of(values, Grid.of(probability).to_patient)


def cropped(mask: sitk.Image) -> sitk.Image:
    """The box around a mask that is not empty."""
    box: sitk.Image = mask[box_around(sitk.GetArrayViewFromImage(mask))[::-1]]
    return box


def checksum_on(lattice: Matrix, mask: sitk.Image) -> str:
    return mask_checksum(sitk.GetArrayViewFromImage(mask), index_to_patient(mask), lattice)


def pasted(part: sitk.Image, grid: Grid) -> sitk.Image:
    """A mask that covers part of `grid`, on all of it."""
    whole = grid.blank()
    start = whole.TransformPhysicalPointToIndex(part.GetOrigin())
    whole[tuple(slice(at, at + n) for at, n in zip(start, part.GetSize(), strict=True))] = part
    return whole


def without_holes(mask: sitk.Image) -> sitk.Image:
    if not volume_cm3(mask):
        return mask
    padded = sitk.ConstantPad(cropped(mask), (1, 1, 1), (1, 1, 1))
    return pasted((sitk.ConnectedComponent(padded == 0) != 1)[1:-1, 1:-1, 1:-1], Grid.of(mask))


def enclosed_by(walls: sitk.Image, widest_gap_mm: float) -> sitk.Image:
    """The walls and what they ring in any plane, across gaps, and one voxel more."""
    if not volume_cm3(walls):
        return walls
    radius = [round(widest_gap_mm / 2 / mm) for mm in walls.GetSpacing()]
    box = resample(walls, Grid.of(walls).around(Grid.of(cropped(walls)).corners, 2))
    closed = sitk.GetArrayFromImage(sitk.BinaryMorphologicalClosing(box, radius))
    filled = closed.copy()
    for axis in range(3):
        for plane, result in zip(
            np.moveaxis(closed, axis, 0), np.moveaxis(filled, axis, 0), strict=True
        ):
            if plane.any():
                result |= sitk.GetArrayFromImage(sitk.BinaryFillhole(sitk.GetImageFromArray(plane)))
    grown = sitk.BinaryDilate(image_of(filled, Grid.of(box).to_patient), [1, 1, 1])
    return pasted(grown, Grid.of(walls))


def with_whole_numbers(labels: sitk.Image) -> sitk.Image:
    """Scaling stores a 1 as 0.999. An image with values between the labels stays as it is."""
    values = sitk.GetArrayViewFromImage(labels)
    if values.dtype.kind != "f":
        return labels
    nearest = np.rint(values)
    if not (nearest.any() and np.abs(values - nearest).max() < 0.05):
        return labels
    whole = sitk.GetImageFromArray(nearest.astype(np.int32))
    whole.CopyInformation(labels)
    return whole


def mask_on(grid: Grid, mask: sitk.Image, name: str, may_be_cut: bool = False) -> sitk.Image:
    """A user's mask on `grid`, matched in patient space. None of it may be lost on the way."""
    values = sitk.GetArrayViewFromImage(mask)
    marked = values[values != 0]
    if not marked.size:
        return grid.blank()
    if not marked.min() == marked.max():
        raise BrainSegError(
            f'The mask "{name}" has several values besides 0. Give one mask a structure.'
        )
    own, box = Grid.of(mask), cropped(mask != 0)
    if own.size == grid.size and np.abs(own.corners - grid.corners).max() < 1e-3:
        return pasted(box, grid)
    if may_be_cut:
        part = grid.around(Grid.of(box).corners, margin=8)
        return pasted(resample(box, part, sitk.sitkNearestNeighbor), grid)
    if not grid.contains(Grid.of(box).corners).all():
        surface = sitk.GetArrayFromImage(box - sitk.BinaryErode(box, boundaryToForeground=False))
        points = geometry.apply(Grid.of(box).to_patient, np.argwhere(surface)[:, ::-1])
        if not grid.contains(points).all():
            raise BrainSegError(
                f'The mask "{name}" reaches outside the images. It may belong to another scan.'
            )
    labels, pieces = pieces_of(box)
    moved = resample(labels, grid.around(Grid.of(box).corners, margin=8), sitk.sitkNearestNeighbor)
    kept = set(np.unique(sitk.GetArrayViewFromImage(moved)).tolist())
    lost = [piece for piece in pieces if piece.label not in kept]
    if len(lost) == len(pieces) or (lost and lost[0].volume_cm3 >= _SPECK_CM3):
        raise BrainSegError(
            f'A part of the mask "{name}" ({lost[0].volume_cm3:.3f} cm³) lies between the slices '
            "of the images and would be lost. Export on thinner slices."
        )
    return pasted(moved != 0, grid)


def holds_point(mask: sitk.Image, point: Vector) -> bool:
    index = mask.TransformPhysicalPointToIndex([float(mm) for mm in point])
    return (
        all(0 <= at < n for at, n in zip(index, mask.GetSize(), strict=True)) and mask[index] != 0
    )
