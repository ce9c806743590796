"""An RTSTRUCT becomes masks on a given series, wherever it was drawn."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Container, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg.core import geometry, limits
from brainseg.core.errors import BrainSegError
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, image_of, resample
from brainseg.core.polygons import fill_loops, fill_outlines
from brainseg.io.dicom.patients import check_same_patient
from brainseg.io.dicom.series import DicomSeries
from brainseg.io.dicom.stack import Stack

if TYPE_CHECKING:
    from pydicom import Dataset


_CONTOUR_DATA = 0x30060050
_SAME_PLANE_MM = 0.05
_THICKEST_PLANE_MM = 8.0
_MOST_BYTES_A_POINT = 3 * 17


def read_rtstruct(
    path: Path, series: DicomSeries, only: Container[str] | None = None
) -> Iterator[tuple[str, sitk.Image | None]]:
    """Each ROI's name and mask. One with no closed contour in the series' frame has no mask."""
    import pydicom

    if not path.is_file():
        raise BrainSegError(f"There is no file {path}.")
    too_large = BrainSegError(
        f"{path} is past the limit of {limits.MAX_CONTOUR_POINTS:,} contour points."
    )
    if path.stat().st_size > limits.MAX_CONTOUR_POINTS * _MOST_BYTES_A_POINT:
        raise too_large
    try:
        with warnings.catch_warnings(action="ignore"):
            dataset = pydicom.dcmread(path, force=True)
            stored = dataset.get_item("ROIContourSequence")
            if (
                isinstance(stored, pydicom.dataelem.RawDataElement)
                and len(stored.value or b"") < stored.length
            ):
                raise EOFError
            contours = {
                int(item.ReferencedROINumber): item.get("ContourSequence") or []
                for item in dataset.ROIContourSequence
            }
            raw = (_contour_bytes(contour) for of_roi in contours.values() for contour in of_roi)
            if sum(data.count(b"\\") + 1 for data in raw) > 3 * limits.MAX_CONTOUR_POINTS:
                raise too_large
            frame = series.header.get("FrameOfReferenceUID") or "none"
            listed = dataset.StructureSetROISequence
            in_frame = {
                int(roi.ROINumber)
                for roi in listed
                if roi.get("ReferencedFrameOfReferenceUID") == frame
            }
            loops_of = {number: _closed_loops(contours.get(number, [])) for number in in_frame}
            rois = [
                (
                    str(roi.get("ROIName") or f"ROI {roi.ROINumber}"),
                    loops_of.get(int(roi.ROINumber), []),
                    any("XOR" in _kind(each) for each in contours.get(int(roi.ROINumber), [])),
                )
                for roi in listed
            ]
    except BrainSegError:
        raise
    except Exception as error:  # pydicom has no one error for a damaged file
        raise BrainSegError(f"{path} is not an RT Structure Set, or it is damaged.") from error
    check_same_patient({"the images": series.header, "the structure set": dataset})
    if not in_frame:
        raise BrainSegError(
            f"{path} was drawn in another frame of reference than {series}, so its contours "
            "cannot be placed on it."
        )

    grid = series.grid
    all_loops = [loop for _, loops, _ in rois for loop in loops]
    on_these_slices = series.header.get("SeriesInstanceUID") in referenced_series(dataset)
    for name, loops, is_xor in rois:
        if only is None or name in only:
            mask = _on_uneven_slices(loops, is_xor, series.stack) if loops else None
            if loops and mask is None:
                is_even = on_these_slices and series.stack.is_regular
                mask = _mask(name, loops, is_xor, all_loops, grid, is_even)
            yield name, mask


def _on_uneven_slices(loops: list[Matrix], is_xor: bool, stack: Stack) -> sitk.Image | None:
    """Each reaches halfway to its neighbours. None unless the loops lie on such slices."""
    if stack.is_regular:
        return None
    grid, drawn = stack.grid, defaultdict(list)
    for loop in (geometry.apply(np.linalg.inv(grid.to_patient), each) for each in loops):
        apart_mm = np.abs(loop[:, 2:] - stack.indices[:, 2]).max(0) * grid.spacing[2]
        if apart_mm.min() > 4 * _SAME_PLANE_MM:
            return None
        drawn[apart_mm.argmin()].append(loop[:, :2])
    solid, fill = np.zeros(grid.size[::-1], np.uint8), fill_loops if is_xor else fill_outlines
    for number, in_plane in drawn.items():
        solid[stack.nearest_slices == number] = fill(in_plane, (grid.size[1], grid.size[0]))
    return image_of(solid, grid.to_patient)


def _contour_bytes(contour: Dataset) -> bytes:
    """Left unparsed: that is much quicker, and the same whether the VR is DS or UN."""
    return bytes(contour.get_item(_CONTOUR_DATA).value or b"") if _CONTOUR_DATA in contour else b""


def _kind(contour: Dataset) -> str:
    return str(contour.get("ContourGeometricType"))


def _closed_loops(contours: list[Dataset]) -> list[Matrix]:
    closed = (c for c in contours if _kind(c).startswith(("CLOSED", "INTERPOLATED")))
    numbers = (_contour_bytes(contour).strip(b"\0 ").split(b"\\") for contour in closed)
    return [
        np.asarray_chkfinite(values, float).reshape(-1, 3) for values in numbers if len(values) >= 9
    ]


def referenced_series(dataset: Dataset) -> set[str]:
    return {
        series.get("SeriesInstanceUID")
        for frame in dataset.get("ReferencedFrameOfReferenceSequence") or []
        for study in frame.get("RTReferencedStudySequence") or []
        for series in study.get("RTReferencedSeriesSequence") or []
    }


def _mask(
    name: str,
    loops: list[Matrix],
    is_xor: bool,
    all_loops: list[Matrix],
    grid: Grid,
    on_these_slices: bool,
) -> sitk.Image:
    """Fill the loops on their own planes, then take each voxel from its nearest plane."""
    axes = _plane_axes(loops, grid)
    heights = [float(loop.mean(0) @ axes[:, 2]) for loop in loops]
    if any(np.ptp(loop @ axes[:, 2]) > 10 * _SAME_PLANE_MM for loop in loops):
        raise BrainSegError(f'The contours of ROI "{name}" do not lie in parallel planes.')
    slice_step = abs(float(grid.to_patient[:3, 2] @ axes[:, 2]))
    in_slices = geometry.apply(np.linalg.inv(grid.to_patient), np.concatenate(loops))[:, 2]
    if on_these_slices and np.abs(in_slices - in_slices.round()).max() < 0.1:
        thickness = slice_step
    else:
        parallel = [
            float(loop[0] @ axes[:, 2])
            for loop in all_loops
            if np.ptp(loop @ axes[:, 2]) < _SAME_PLANE_MM
        ]
        thickness = _plane_spacing(heights) or _plane_spacing(parallel) or grid.spacing[2]
    axes[:, 2] *= thickness

    to_index = np.linalg.inv(geometry.affine(axes, grid.to_patient[:3, 3]))
    indices = [geometry.apply(to_index, loop) for loop in loops]
    points = np.concatenate(indices)
    corners = geometry.apply(to_index, grid.corners)[:, :2]
    first = np.floor(np.maximum(points[:, :2].min(0), corners.min(0) - 1))
    last = np.maximum(np.minimum(points[:, :2].max(0), corners.max(0) + 1), first)
    low = np.append(first, min(loop[:, 2].mean() for loop in indices))
    size = np.ceil(np.append(last, points[:, 2].max()) - low).astype(int) + 1
    if size.prod(dtype=float) > 4 * limits.MAX_VOXELS:
        raise BrainSegError(f'The contours of ROI "{name}" reach far beyond the images.')
    planes = defaultdict(list)
    for loop in indices:
        planes[round(float(loop[:, 2].mean() - low[2]), 1)].append(loop[:, :2] - low[:2])
    solid = np.zeros(size[::-1], np.uint8)
    fill = fill_loops if is_xor else fill_outlines
    for height, in_plane in planes.items():
        solid[round(height)] |= fill(in_plane, (size[1], size[0]))
    if not on_these_slices:
        _bridge_thicker_planes(solid, sorted({round(height) for height in planes}), thickness)
    to_patient = np.linalg.inv(to_index) @ geometry.affine(np.eye(3), low)
    return resample(image_of(solid, to_patient), grid, sitk.sitkNearestNeighbor)


def _bridge_thicker_planes(solid: NDArray[np.uint8], drawn: list[int], thickness: float) -> None:
    """A CT may have thin slices in one part and thick ones in another. A lone gap is a real one."""
    gaps = np.diff(drawn).tolist()
    for below, gap in zip(drawn, gaps, strict=False):
        if gap * thickness <= _THICKEST_PLANE_MM and gaps.count(gap) > 1:
            solid[below + 1 : below + 1 + gap // 2] = solid[below]
            solid[below + 1 + gap // 2 : below + gap] = solid[below + gap]


def _plane_axes(loops: list[Matrix], grid: Grid) -> Matrix:
    """Two pixel steps in the loops' plane and its unit normal; the grid's own if parallel."""
    steps = grid.to_patient[:3, :3]
    normal = steps[:, 2] / grid.spacing[2]
    if all(np.ptp(loop @ normal) < _SAME_PLANE_MM for loop in loops):
        return np.column_stack([steps[:, 0], steps[:, 1], normal])
    centred = np.concatenate([loop - loop.mean(0) for loop in loops])
    pixel = min(grid.spacing) / 2
    return np.asarray(np.linalg.eigh(centred.T @ centred)[1][:, ::-1] * [pixel, pixel, 1])


def _plane_spacing(heights: list[float]) -> float | None:
    gaps = np.diff(np.sort(heights))
    gaps = gaps[(gaps > 2 * _SAME_PLANE_MM) & (gaps <= _THICKEST_PLANE_MM)]
    if not len(gaps):
        return None
    return float(gaps[gaps < 1.5 * np.quantile(gaps, 0.25, method="lower")].mean())
