"""Render the manual's pictures from the simulated exams, through the real panel and scene."""

import importlib
import sys
import tempfile
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import slicer
import vtk
from numpy.typing import NDArray
from vtk.util.numpy_support import vtk_to_numpy

from brainseg.core.sequences import PERCENT_WINDOW
from BrainSegSlicer.drafts import source_volume
from BrainSegSlicer.records import record_of

ROOT = Path(__file__).parents[1]
SCREENSHOTS = ROOT / "Resources" / "Screenshots"
PIXELS = 420


def slice_view(application_logic: Any, name: str, orientation: str) -> tuple[Any, Any, Any]:
    logic = slicer.vtkMRMLSliceLogic()
    logic.SetMRMLApplicationLogic(application_logic)
    logic.SetMRMLScene(slicer.mrmlScene)
    node = logic.AddSliceNode(name)
    node.SetOrientation(orientation)
    renderer, window, interactor = (
        vtk.vtkRenderer(),
        vtk.vtkRenderWindow(),
        vtk.vtkRenderWindowInteractor(),
    )
    window.SetOffScreenRendering(True)
    window.SetSize(PIXELS, PIXELS)
    window.AddRenderer(renderer)
    interactor.SetRenderWindow(window)
    factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
    factory.SetMRMLApplicationLogic(application_logic)
    if not factory.IsDisplayableManagerRegistered("vtkMRMLSegmentationsDisplayableManager2D"):
        factory.RegisterDisplayableManager("vtkMRMLSegmentationsDisplayableManager2D")
    managers = slicer.vtkMRMLDisplayableManagerGroup()
    managers.Initialize(factory, renderer)
    managers.SetMRMLDisplayableNode(node)
    node.SetDimensions(PIXELS, PIXELS, 1)
    mapper, actor = vtk.vtkImageMapper(), vtk.vtkActor2D()
    mapper.SetColorWindow(255)
    mapper.SetColorLevel(127.5)
    actor.SetMapper(mapper)
    actor.GetProperty().SetDisplayLocationToBackground()
    actor.SetLayerNumber(-1)
    renderer.AddViewProp(actor)
    return logic, window, (mapper, managers, interactor)


def picture(view: tuple[Any, Any, Any], volume: Any, width_mm: float) -> NDArray[np.uint8]:
    logic, window, (mapper, *_) = view
    logic.GetSliceNode().SetFieldOfView(width_mm, width_mm, 1)
    logic.GetSliceCompositeNode().SetBackgroundVolumeID(volume.GetID())
    mapper.SetInputConnection(logic.GetImageDataConnection())
    window.Render()
    grab = vtk.vtkWindowToImageFilter()
    grab.SetInput(window)
    grab.Update()
    return (
        vtk_to_numpy(grab.GetOutput().GetPointData().GetScalars())
        .reshape(PIXELS, PIXELS, 3)[::-1]
        .copy()
    )


def segmented(desktop: Any, module: str) -> Any:
    for node in slicer.util.getNodesByClass("vtkMRMLSegmentationNode"):
        node.SetDisplayVisibility(False)
    panel = desktop.open_panel(getattr(importlib.import_module(module), f"{module}Widget"))
    for sequence in panel.logic.task.sequences:
        panel.logic.setInputVolume(sequence, None)
    panel.logic.loadSample()
    slicer.app.processEvents()
    importlib.import_module("standins.session").click(panel)
    display = panel.logic.segmentation().GetDisplayNode()
    display.SetVisibility2DFill(False)
    display.SetSliceIntersectionThickness(2)
    return panel


def save_panel(panel: Any, name: str) -> None:
    panel.parent.resize(540, panel.parent.sizeHint.height())
    slicer.app.processEvents()
    panel.parent.grab().save(str(SCREENSHOTS / f"{name}-panel.png"))
    panel.exit()


def save(name: str, pictures: list[NDArray[np.uint8]]) -> None:
    plt.imsave(SCREENSHOTS / f"{name}.jpg", np.hstack(pictures), pil_kwargs={"quality": 88})


def main(folder: str) -> None:
    sys.path.insert(0, str(ROOT / "Testing"))
    desktop = importlib.import_module("standins.desktop").Desktop(folder)
    slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(slicer.mrmlScene)
    views = [
        slice_view(desktop.application_logic, *view)
        for view in (("Red", "Axial"), ("Green", "Coronal"), ("Yellow", "Sagittal"))
    ]
    panel = segmented(desktop, "VestibularSchwannoma")
    save("schwannoma", schwannoma := [picture(view, desktop.background, 70) for view in views])
    save_panel(panel, "schwannoma")

    panel = segmented(desktop, "ResectionCavity")
    logic, volume = panel.logic, desktop.background
    lesion = record_of(logic.segmentation()).structures["cavity"].lesions[0]
    logic.relabelLesion("cavity", lesion, None).wait()
    before = picture(views[0], volume, 90)
    logic.add("cavity", np.multiply(lesion.centre_lps_mm, (-1, -1, 1)).tolist()).wait()
    after, middle = picture(views[0], volume, 90), PIXELS // 2
    for each in (before, after):
        each[middle - 9 : middle + 10, middle - 1 : middle + 2] = 255
        each[middle - 1 : middle + 2, middle - 9 : middle + 10] = 255
    save("click", [before, after])
    logic.undo()
    logic.undo()
    logic.makeTargets().wait()
    save("cavity", cavity := [picture(view, volume, 170) for view in views])
    save("overview", [cavity[0], after, schwannoma[0]])
    panel.exit()

    panel = segmented(desktop, "GbmDti")
    shown = [
        source_volume(panel.logic.segmentation(), name)
        for name in ("t1c", "p_percent", "q_percent")
    ]
    for volume in filter(None, shown[1:]):
        volume.GetDisplayNode().SetAutoWindowLevel(False)
        volume.GetDisplayNode().SetWindowLevelMinMax(*PERCENT_WINDOW)
    save("gbm-dti", [picture(views[0], volume, 130) for volume in shown])
    save_panel(panel, "gbm-dti")
    desktop.quit()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
