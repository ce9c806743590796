"""Volume nodes: their voxels, their place in the patient, and where they came from."""

import datetime
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import slicer
import vtk
from numpy.typing import NDArray
from vtk.util.numpy_support import vtk_to_numpy

from brainseg.core.dates import date_in
from brainseg.core.errors import BrainSegError
from brainseg.core.findings import Point, point_of
from brainseg.core.geometry import Matrix, Vector, affine
from brainseg.core.sequences import guess_sequence
from BrainSegSlicer.voxels import Voxels

Node = Any

DIFFUSION_CLASSES = ["vtkMRMLDiffusionWeightedVolumeNode", "vtkMRMLDiffusionTensorVolumeNode"]
_OWN_MAP = "BrainSeg.Map"
_IDENTIFYING = {
    "Patient": ("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    "Study": ("StudyDate", "StudyTime", "StudyDescription"),
}
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


def ijk_to_ras(volume: Node) -> Matrix:
    matrix = vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(matrix)
    return np.array(slicer.util.arrayFromVTKMatrix(matrix))


def local_voxels(volume: Node) -> Voxels:
    """Without the parent transforms: where the volume's own file puts it."""
    if not volume.GetImageData():
        raise BrainSegError(f'The volume "{volume.GetName()}" is empty.')
    if volume.GetClassName() in DIFFUSION_CLASSES:
        array = slicer.util.arrayFromVolume(volume)
        return Voxels(
            array.reshape(*array.shape[:3], -1),
            RAS_TO_LPS @ ijk_to_ras(volume),
            _diffusion_header(volume),
        )
    if volume.GetImageData().GetNumberOfScalarComponents() > 1:
        raise BrainSegError(
            f'"{volume.GetName()}" holds several volumes or colour channels. One is needed.'
        )
    return Voxels(slicer.util.arrayFromVolume(volume), RAS_TO_LPS @ ijk_to_ras(volume))


def _diffusion_header(volume: Node) -> dict[str, str]:
    is_tensor = volume.IsA("vtkMRMLDiffusionTensorVolumeNode")
    header = {"space": "right-anterior-superior", "kinds": "3D-matrix" if is_tensor else "list"}
    if not is_tensor:
        frame = vtk.vtkMatrix4x4()
        volume.GetMeasurementFrameMatrix(frame)
        to_ras = (to_world(volume) @ slicer.util.arrayFromVTKMatrix(frame))[:3, :3]
        header["DWMRI_b-value"] = "1"  # so that a gradient's squared length is its b-value
        for index, direction in enumerate(vtk_to_numpy(volume.GetDiffusionGradients())):
            gradient = to_ras @ direction
            gradient *= np.sqrt(volume.GetBValue(index)) / max(np.linalg.norm(gradient), 1e-9)
            header[f"DWMRI_gradient_{index:04}"] = " ".join(map(str, gradient))
    return header


def add_volume(voxels: Voxels, name: str, beside: Node) -> Node:
    """A new scalar volume in world coordinates, in the same study as `beside`."""
    name = slicer.mrmlScene.GenerateUniqueName(name)
    volume = slicer.util.addVolumeFromArray(voxels.array, RAS_TO_LPS @ voxels.to_lps, name)
    volume.SetAttribute(_OWN_MAP, "yes")
    file_beside(volume, beside)
    return volume


def file_beside(node: Node, other: Node) -> None:
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    hierarchy.SetItemParent(hierarchy_item(node), hierarchy.GetItemParent(hierarchy_item(other)))


def keeps_its_grid(volume: Node) -> bool:
    """Whether the volume is still a right-angled grid under its parent transforms."""
    parent = volume.GetParentTransformNode()
    if parent and not parent.IsTransformToWorldLinear():
        return False
    axes = (to_world(volume) @ ijk_to_ras(volume))[:3, :3]
    axes = axes / np.linalg.norm(axes, axis=0)
    return bool(np.allclose(axes.T @ axes, np.eye(3), atol=1e-4))


def to_world(node: Node) -> Matrix:
    return between(node.GetParentTransformNode(), None)


def between(source_frame: Node | None, target_frame: Node | None) -> Matrix:
    """From under one transform node to under another, in RAS. A warp counts as no motion."""
    matrix = vtk.vtkMatrix4x4()
    if all(not frame or frame.IsTransformToWorldLinear() for frame in (source_frame, target_frame)):
        slicer.vtkMRMLTransformNode.GetMatrixTransformBetweenNodes(
            source_frame, target_frame, matrix
        )
    return np.array(slicer.util.arrayFromVTKMatrix(matrix))


def carried(point: Vector, source_frame: Node | None, target_frame: Node | None) -> Point:
    """A point in LPS, from under one transform node to under another. None is the world."""
    return point_of(
        index_transform(RAS_TO_LPS, source_frame, target_frame, RAS_TO_LPS).TransformPoint(*point)
    )


def date_of(volume: Node) -> datetime.date | None:
    return date_in(dicom_attribute(volume, "StudyDate", "Study"))


def world_voxels(volume: Node) -> Voxels:
    """As the views show it. A warped or sheared volume is resampled; any other keeps its voxels."""
    voxels = local_voxels(volume)
    if keeps_its_grid(volume):
        return replace(voxels, to_lps=RAS_TO_LPS @ to_world(volume) @ ijk_to_ras(volume))
    if voxels.header:
        raise BrainSegError(
            "A diffusion volume cannot be used under a warp or shear. Take it out of that "
            "transform."
        )
    return _resampled_in_world(volume)


def _resampled_in_world(volume: Node) -> Voxels:
    """On the right-angled grid nearest to the volume's own, so that slices keep their thickness."""
    image, parent = volume.GetImageData(), volume.GetParentTransformNode()
    ijk, world = spanning_points(
        image, index_transform(ijk_to_ras(volume), parent, None, np.eye(4))
    )
    linear = np.linalg.lstsq(ijk - ijk.mean(0), world - world.mean(0))[0].T
    directions, lengths = np.linalg.qr(linear)
    axes = directions * np.diag(lengths)
    indices = world @ np.linalg.inv(axes).T
    grid = affine(axes, axes @ indices.min(0))
    to_grid = index_transform(ijk_to_ras(volume), parent, None, grid)
    last = np.ptp(indices, axis=0).round().astype(int)
    return Voxels(reslice(image, to_grid, 0 * last, last, smooth=True), RAS_TO_LPS @ grid)


def index_transform(
    source_to_ras: Matrix, source_frame: Node, target_frame: Node, target_to_ras: Matrix
) -> Any:
    """From one grid's indices to another's. A frame is a transform node, or None for the world."""
    between = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(source_frame, target_frame, between)
    transform = vtk.vtkGeneralTransform()
    transform.Concatenate(slicer.util.vtkMatrixFromArray(np.linalg.inv(target_to_ras)))
    transform.Concatenate(between)
    transform.Concatenate(slicer.util.vtkMatrixFromArray(source_to_ras))
    return transform


def spanning_points(image: Any, transform: Any) -> tuple[Matrix, Matrix]:
    """A sparse lattice of indices across an image, and where `transform` takes them."""
    axes = (np.linspace(low, high, 5) for low, high in np.reshape(image.GetExtent(), (3, 2)))
    indices = np.array(list(product(*axes)))
    return indices, np.array([transform.TransformPoint(*point) for point in indices])


def reslice(
    image: Any, to_grid: Any, first: NDArray[Any], last: NDArray[Any], smooth: bool
) -> NDArray[Any]:
    """The image's values at the grid indices from `first` to `last`."""
    resampler = vtk.vtkImageReslice()
    resampler.SetInputData(image)
    resampler.SetResliceTransform(to_grid.GetInverse())
    if smooth:
        resampler.SetInterpolationModeToLinear()
        resampler.SetBackgroundLevel(image.GetScalarRange()[0])
    resampler.SetOutputOrigin(0, 0, 0)
    resampler.SetOutputSpacing(1, 1, 1)
    resampler.SetOutputExtent(np.column_stack([first, last]).ravel().tolist())
    resampler.Update()
    return array_of(resampler.GetOutput())


def array_of(image: Any) -> NDArray[Any]:
    """A vtkImageData's voxels as (z, y, x), not copied."""
    return np.asarray(vtk_to_numpy(image.GetPointData().GetScalars())).reshape(
        image.GetDimensions()[::-1]
    )


def node_classes(sequence: str) -> list[str]:
    return DIFFUSION_CLASSES if sequence == "dwi" else ["vtkMRMLScalarVolumeNode"]


def candidates(sequence: str) -> list[Node]:
    nodes = slicer.util.getNodesByClass("vtkMRMLVolumeNode")
    return [
        n
        for n in nodes
        if n.GetClassName() in node_classes(sequence) and not n.GetHideFromEditors()
    ]


def hierarchy_item(node: Node) -> int:
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    return int(
        hierarchy.GetItemByDataNode(node) or hierarchy.CreateItem(hierarchy.GetSceneItemID(), node)
    )


def ancestor(node: Node, level: str) -> int:
    """The node's `Study` or `Patient` item; 0 if it has none."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node)
    return int(item and hierarchy.GetItemAncestorAtLevel(item, level))


def dicom_attribute(node: Node, keyword: str, level: str | None = None) -> str:
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = ancestor(node, level) if level else hierarchy.GetItemByDataNode(node)
    return str(hierarchy.GetItemAttribute(item, f"DICOM.{keyword}")) if item else ""


def patient_and_study(node: Node) -> dict[str, str]:
    """By DICOM keyword. A value that is not known is empty.

    The scene files all patients of one ID under the first one's name, so the files go before it.
    """
    if files := dicom_files(node):
        with suppress(OSError):
            return dict(_identity_in(files[0], Path(files[0]).stat().st_mtime_ns))
    return {
        keyword: dicom_attribute(node, keyword, level)
        for level, keywords in _IDENTIFYING.items()
        for keyword in keywords
    }


@lru_cache(64)
def _identity_in(file: str, _modified: int) -> dict[str, str]:
    from brainseg.io.dicom.series import read_dataset

    header = read_dataset(Path(file), stop_before_pixels=True)
    return {k: str(header.get(k) or "") for keywords in _IDENTIFYING.values() for k in keywords}


def description_of(volume: Node) -> str:
    return f"{volume.GetName()} {dicom_attribute(volume, 'SeriesDescription')}".strip()


def may_be_anatomy(volume: Node) -> bool:
    image = volume.GetImageData()
    is_volume = (
        image and image.GetNumberOfScalarComponents() == 1 and min(image.GetDimensions()) > 2
    )
    is_own_map = volume.GetAttribute(_OWN_MAP)
    return bool(
        is_volume and not is_own_map and dicom_attribute(volume, "Modality") in ("", "MR", "OT")
    )


def sequence_of(volume: Node) -> str | None:
    if volume.GetClassName() in DIFFUSION_CLASSES:
        return "dwi"
    return guess_sequence(description_of(volume))


def dicom_files(volume: Node) -> list[str]:
    """Empty if the volume was not loaded from DICOM, or its files have left the database."""
    uids = (volume.GetAttribute("DICOM.instanceUIDs") or "").split()
    database = getattr(slicer, "dicomDatabase", None)
    files = [database.fileForInstance(uid) for uid in uids] if database else []
    return files if all(files) else []
