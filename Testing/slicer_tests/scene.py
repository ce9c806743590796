"""Reading and editing a scene through Slicer's own calls, not the extension's."""

import numpy as np
import SimpleITK as sitk
import slicer
import vtk

from builders import volume

FLIP = np.diag([-1.0, -1, 1, 1])


def load(image, folder, name="T1 post"):
    sitk.WriteImage(image, folder / "volume.nrrd")
    return slicer.util.loadVolume(folder / "volume.nrrd", {"name": name})


def world_mask(node, key):
    labelmap = slicer.vtkOrientedImageData()
    slicer.vtkSlicerSegmentationsModuleLogic.GetSegmentBinaryLabelmapRepresentation(
        node, key, labelmap, True
    )
    matrix = vtk.vtkMatrix4x4()
    labelmap.GetImageToWorldMatrix(matrix)
    to_lps = FLIP @ slicer.util.arrayFromVTKMatrix(matrix)
    array = np.array(labelmap.GetPointData().GetScalars()).reshape(labelmap.GetDimensions()[::-1])
    spacing, origin = labelmap.GetSpacing(), (to_lps @ [*labelmap.GetExtent()[::2], 1])[:3]
    return volume((array != 0).astype(np.uint8), spacing, origin, to_lps[:3, :3] / spacing)


def paint_box(node, key, source, first, size=6, centre_offset=2):
    """Add a cube of the source volume's voxels, as the Segment Editor's brush does."""
    matrix = vtk.vtkMatrix4x4()
    source.GetIJKToRASMatrix(matrix)
    brush = slicer.vtkOrientedImageData()
    brush.SetImageToWorldMatrix(matrix)
    brush.SetExtent([at + offset for at in first for offset in (0, size - 1)])
    brush.AllocateScalars(vtk.VTK_UNSIGNED_CHAR, 1)
    brush.GetPointData().GetScalars().Fill(1)
    logic = slicer.vtkSlicerSegmentationsModuleLogic
    assert logic.SetBinaryLabelmapToSegment(brush, node, key, logic.MODE_MERGE_MASK)
    return (FLIP @ slicer.util.arrayFromVTKMatrix(matrix) @ [*np.add(first, centre_offset), 1])[
        :3
    ].tolist()


def put_under(node, lps_matrix):
    transform = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    slicer.util.updateTransformMatrixFromArray(transform, FLIP @ lps_matrix @ FLIP)
    node.SetAndObserveTransformNodeID(transform.GetID())
    return transform


def table_text(panel):
    table = panel.ui.resultTable
    return [[table.item(row, column).text() for column in (0, 1)] for row in range(table.rowCount)]


def sample_images(task):
    """Only what the task requires, which keeps the tests quick."""
    return {name: sitk.ReadImage(task.sample(name)) for name in ("t1c", *task.required)}


def world_index(volume, point_lps):
    matrix = vtk.vtkMatrix4x4()
    volume.GetRASToIJKMatrix(matrix)
    return np.round(matrix.MultiplyPoint(FLIP @ [*point_lps, 1]))[:3].astype(int)


def open_scene(folder):
    slicer.mrmlScene.SetURL(str(next(folder.glob("*.mrml"))))
    slicer.mrmlScene.SetRootDirectory(str(folder))
    assert slicer.mrmlScene.Import()


def shift_segment(node, key, voxels):
    labelmap = slicer.vtkOrientedImageData()
    node.GetBinaryLabelmapRepresentation(key, labelmap)
    labelmap.SetExtent(np.add(labelmap.GetExtent(), np.repeat(voxels, 2)).tolist())
    logic = slicer.vtkSlicerSegmentationsModuleLogic
    assert logic.SetBinaryLabelmapToSegment(labelmap, node, key, logic.MODE_REPLACE)
