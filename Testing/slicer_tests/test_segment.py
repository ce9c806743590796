import importlib
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
import vtk

import brainseg
from brainseg.core.geometry import affine
from brainseg.core.masks import volume_cm3
from builders import dice, moved, noise, turned
from faults import FAULTS
from slicer_tests.scene import load, paint_box, put_under, sample_images, table_text, world_mask

pytestmark = pytest.mark.slicer


def worker():
    return importlib.import_module("BrainSegSlicer.logic").shared_worker()


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):  # the second, if it ends during the read
        return False


def segmentations():
    return slicer.util.getNodesByClass("vtkMRMLSegmentationNode")


@pytest.mark.parametrize("case", ["oblique", "left-handed", "under a transform"])
def test_the_contour_lies_where_the_core_puts_it(any_panel, click, tmp_path, case):
    task, turn, shift = any_panel.logic.task, turned((8, -6, 14)), (30, -12, 7)
    in_world = {}
    for name, image in reversed(sample_images(task).items()):
        in_world[name] = (
            sitk.DICOMOrient(image, "RPS") if case == "left-handed" else moved(image, turn, shift)
        )
        volume = load(image if case == "under a transform" else in_world[name], tmp_path, name)
        if case == "under a transform":
            put_under(volume, affine(turn, shift))
    node = click(any_panel, "segmentButton")
    key = task.structures[0].key
    assert dice(brainseg.segment(task.key, in_world).masks[key], world_mask(node, key)) > 0.99
    assert node.GetParentTransformNode() is volume.GetParentTransformNode()
    surface = vtk.vtkMassProperties()
    surface.SetInputData(node.GetSegmentation().GetSegment(key).GetRepresentation("Closed surface"))
    assert surface.GetVolume() / 1000 == pytest.approx(volume_cm3(world_mask(node, key)), rel=0.1)


def test_a_volume_under_a_warp(panel, click, tmp_path, sample, sample_truth):
    source, target = vtk.vtkPoints(), vtk.vtkPoints()
    for point in np.random.default_rng(0).uniform(-80, 80, (12, 3)):
        source.InsertNextPoint(point)
        target.InsertNextPoint(point + (10, 0, -6 + point[0] ** 2 / 9000))
    spline = vtk.vtkThinPlateSplineTransform()
    spline.SetBasisToR()
    spline.SetSourceLandmarks(source)
    spline.SetTargetLandmarks(target)
    warp = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
    warp.SetAndObserveTransformToParent(spline)
    load(sample, tmp_path).SetAndObserveTransformNodeID(warp.GetID())
    node = click(panel, "segmentButton")
    assert dice(moved(sample_truth, np.eye(3), (-10, 0, -6)), world_mask(node, "schwannoma")) > 0.88


def test_the_result_is_named_coded_shown_and_editable(any_panel, desktop, click):
    red = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSliceNode")
    any_panel.logic.loadSample()
    node = click(any_panel, "segmentButton")
    structure = any_panel.logic.task.structures[0]
    segment = node.GetSegmentation().GetSegment(structure.key)
    assert segment.GetName() == structure.title
    assert segment.GetColor() == pytest.approx(np.divide(structure.colour, 255))
    assert segment.GetRepresentation("Closed surface").GetNumberOfPoints() > 100

    terminologies, entry = desktop.logics["Terminologies"], slicer.vtkSlicerTerminologyEntry()
    assert terminologies.LoadTerminologyFromFile(
        str(Path(__file__).parents[2] / "Resources/BrainSeg.term.json")
    )
    assert terminologies.DeserializeTerminologyEntry(segment.GetTerminology(), entry)
    assert entry.GetTypeObject().GetCodeValue() == structure.code.value

    mask = world_mask(node, structure.key)
    centre = slicer.util.arrayFromVTKMatrix(red.GetSliceToRAS())[:3, 3] * (-1, -1, 1)
    assert mask[mask.TransformPhysicalPointToIndex(centre.tolist())] == 1
    volume_cm3 = sitk.GetArrayFromImage(mask).sum() * np.prod(mask.GetSpacing()) / 1000
    assert table_text(any_panel)[0] == [structure.title, f"{volume_cm3:.2f} cm³, left"]
    click(any_panel, "editButton")
    assert (desktop.module, desktop.edited) == ("SegmentEditor", [node, desktop.background])


def test_a_second_run_keeps_edits_and_the_worker(panel, click):
    panel.logic.loadSample()
    first = click(panel, "segmentButton")
    pid = worker().pid
    paint_box(first, "schwannoma", panel.logic.inputVolume("t1c"), (5, 5, 5))
    edited = sitk.GetArrayFromImage(world_mask(first, "schwannoma")).sum()
    second = click(panel, "segmentButton")
    assert segmentations() == [first, second]
    assert sitk.GetArrayFromImage(world_mask(first, "schwannoma")).sum() == edited
    assert sitk.GetArrayFromImage(world_mask(second, "schwannoma")).sum() == edited - 216
    assert worker().pid == pid

    editor = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentEditorNode")
    editor.SetAndObserveSegmentationNode(second)
    panel.segmentationSelector.setCurrentNode(first)
    assert [node.GetDisplayVisibility() for node in (first, second)] == [1, 0]
    assert editor.GetSegmentationNode() is panel.logic.segmentation() is first


@pytest.mark.parametrize("interruption", ["cancel", "crash", "close the scene"])
def test_an_interrupted_run_ends_and_the_next_one_works(
    any_panel, desktop, click, wait, interruption
):
    any_panel.logic.loadSample()
    wait(lambda: worker().pid and any_panel.ui.segmentButton.enabled)
    pid = worker().pid
    any_panel.ui.segmentButton.click()
    folder = worker().job.folder
    assert not any_panel.ui.segmentButton.enabled
    {
        "cancel": any_panel.ui.cancelButton.click,
        "crash": lambda: os.kill(pid, signal.SIGSEGV),
        "close the scene": slicer.mrmlScene.Clear,
    }[interruption]()
    wait(lambda: not is_running(pid) and not any_panel.ui.cancelButton.visible)
    assert not segmentations()
    assert not folder.exists()
    if interruption == "crash":
        assert "Segmentation fault" in desktop.messages.pop()
    assert not desktop.messages
    any_panel.logic.loadSample()
    assert click(any_panel, "segmentButton")


def test_a_refusal_shows_the_real_cause(any_panel, desktop, click, tmp_path):
    for name in sample_images(any_panel.logic.task):
        load(noise() * 0, tmp_path, name)
    assert click(any_panel, "segmentButton") is None
    assert "blank" in desktop.messages[0] == any_panel.ui.statusLabel.text


def test_removing_the_volume_mid_run_leaves_no_orphan(panel, desktop, wait):
    panel.logic.loadSample()
    job = panel.logic.segment()
    slicer.mrmlScene.RemoveNode(panel.logic.inputVolume("t1c"))
    with pytest.raises(brainseg.BrainSegError, match="removed"):
        job.wait()
    assert not segmentations()


def test_the_self_test_passes_without_a_widget(any_panel):
    name = type(any_panel).__module__
    any_panel.exit()
    getattr(importlib.import_module(name), f"{name}Test")().runTest()
    assert len(segmentations()) == 1


def test_unfit_images_are_refused_in_every_module(any_panel, desktop, click, wait, tmp_path):
    for spoil, cause in FAULTS.values():
        for name, image in sample_images(any_panel.logic.task).items():
            any_panel.selectors[name].setCurrentNode(load(spoil(image), tmp_path, name))
        wait(lambda: True)
        if any_panel.ui.segmentButton.enabled:
            assert click(any_panel, "segmentButton") is None
        assert cause in (any_panel.ui.reasonLabel.text or desktop.messages.pop())


def test_the_window_lives_and_shows_progress_during_a_run(any_panel, wait):
    any_panel.logic.loadSample()
    wait(lambda: any_panel.ui.segmentButton.enabled)
    any_panel.ui.segmentButton.click()
    shown = []
    wait(lambda: shown.append(any_panel.ui.progressBar.value) or segmentations())
    assert shown == sorted(shown) and any(0 < percent < 100 for percent in shown)
