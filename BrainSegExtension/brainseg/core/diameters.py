"""Diameters as a radiologist draws them, within one axial plane."""

from collections.abc import Iterator

import numpy as np
import SimpleITK as sitk

from brainseg.core import geometry
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, Mask, resample
from brainseg.core.masks import cropped

_ANGLES = np.radians(np.arange(0, 180, 2))
_PLANES_TRIED = 10


def axial_planes(mask: sitk.Image, most_pixels: int = 200) -> tuple[Mask, Grid]:
    """The mask on fine square pixels, with its outline between its own voxels."""
    padded = sitk.ConstantPad(cropped(mask), (1, 1, 1), (1, 1, 1))
    own = Grid.of(padded)
    step = max(0.25, float(np.ptp(own.corners, axis=0).max()) / most_pixels)
    rise = float(np.abs(own.to_patient[2, :3]).max())
    spacing = np.array([step, step, rise / np.ceil(rise / 1.5)])
    size = (np.ptp(own.corners, axis=0) / spacing).astype(int) + 2
    grid = Grid(tuple(size.tolist()), geometry.affine(np.diag(spacing), own.corners.min(0)))
    return sitk.GetArrayFromImage(resample(padded, grid, pixel_type=sitk.sitkFloat32)) >= 0.5, grid


def longest_line(planes: Mask, grid: Grid) -> tuple[float, Matrix]:
    """The longest line across any one plane, and its two ends. It may leave the mask."""
    longest, indices = -0.5, np.zeros((2, 3))
    for number, plane in enumerate(planes):
        if len(rows := np.flatnonzero(plane.any(1))):
            first, last = plane[rows].argmax(1), len(plane[0]) - 1 - plane[rows, ::-1].argmax(1)
            ends = np.concatenate([first + 1j * rows, last + 1j * rows])
            lengths = np.abs(ends[:, None] - ends)
            if lengths.max() > longest:
                pair = ends[list(np.unravel_index(lengths.argmax(), lengths.shape))]
                longest = float(lengths.max())
                indices = np.column_stack([pair.real, pair.imag, [number] * 2])
    return (longest + 0.5) * grid.spacing[0], geometry.apply(grid.to_patient, indices)


def perpendicular_diameters(mask: sitk.Image) -> tuple[float, float]:
    """The longest line that stays within the mask, and the longest one across that.

    They are of the plane in which their product is largest.
    """
    planes, grid = axial_planes(mask, 140)
    widest = np.argsort(planes.sum((1, 2)))[-_PLANES_TRIED:]
    pairs = [(0.0, 0.0)]
    for plane in (plane for plane in planes[widest] if plane.any()):
        chords = np.fromiter(_longest_chords(plane), float) * grid.spacing[0]
        along = int(chords.argmax())
        pairs.append((float(chords[along]), float(chords[along - len(_ANGLES) // 2])))
    return max(pairs, key=lambda pair: pair[0] * pair[1])


def _longest_chords(plane: Mask) -> Iterator[int]:
    """For each angle, the longest unbroken run of pixels."""
    places = np.argwhere(plane)
    centre = (places.min(0) + places.max(0)) / 2
    reach = int(np.linalg.norm(places - centre, axis=1).max()) + 2
    padded, steps = np.pad(plane, 2 * reach), np.arange(-reach, reach + 1, dtype=np.float32)
    y, x = (centre + 2 * reach + 0.5).tolist()
    for cosine, sine in zip(np.cos(_ANGLES).tolist(), np.sin(_ANGLES).tolist(), strict=True):
        rows = (y + cosine * steps[:, None] + sine * steps).astype(np.intp)
        columns = (x - sine * steps[:, None] + cosine * steps).astype(np.intp)
        edges = np.flatnonzero(np.diff(padded[rows, columns].ravel()))
        yield int((edges[1::2] - edges[::2]).max(initial=0))
