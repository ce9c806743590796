"""Render the manual's pictures from the simulated schwannoma, through the real panel and scene."""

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
    node.SetFieldOfView(70, 70, 1)
    return logic, window, (managers, interactor)


def picture(logic: Any, window: Any, volume: Any) -> NDArray[np.uint8]:
    logic.GetSliceCompositeNode().SetBackgroundVolumeID(volume.GetID())
    mapper, actor = vtk.vtkImageMapper(), vtk.vtkActor2D()
    mapper.SetInputConnection(logic.GetImageDataConnection())
    mapper.SetColorWindow(255)
    mapper.SetColorLevel(127.5)
    actor.SetMapper(mapper)
    actor.GetProperty().SetDisplayLocationToBackground()
    actor.SetLayerNumber(-1)
    window.GetRenderers().GetFirstRenderer().AddViewProp(actor)
    window.Render()
    grab = vtk.vtkWindowToImageFilter()
    grab.SetInput(window)
    grab.Update()
    return (
        vtk_to_numpy(grab.GetOutput().GetPointData().GetScalars())
        .reshape(PIXELS, PIXELS, 3)[::-1]
        .copy()
    )


def main(folder: str) -> None:
    sys.path.insert(0, str(ROOT / "Testing"))
    desktop = importlib.import_module("standins.desktop").Desktop(folder)
    panel = desktop.open_panel(
        importlib.import_module("VestibularSchwannoma").VestibularSchwannomaWidget
    )
    slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(slicer.mrmlScene)
    views = [
        slice_view(desktop.application_logic, *view)
        for view in (("Red", "Axial"), ("Green", "Coronal"), ("Yellow", "Sagittal"))
    ]
    panel.logic.loadSample()
    slicer.app.processEvents()
    importlib.import_module("standins.session").click(panel)
    panel.logic.segmentation().GetDisplayNode().SetVisibility2DFill(False)
    pictures = [picture(logic, window, desktop.background) for logic, window, _ in views]
    plt.imsave(SCREENSHOTS / "schwannoma-views.png", np.hstack(pictures))
    panel.parent.resize(520, 880)
    slicer.app.processEvents()
    panel.parent.grab().save(str(SCREENSHOTS / "schwannoma-panel.png"))
    desktop.quit()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
