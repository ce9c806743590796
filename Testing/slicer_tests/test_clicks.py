"""Points are placed in a real scene, through Slicer's own place mode and markups."""

import importlib
import re

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import slicer

import brainseg
import phantoms
from brainseg.core.geometry import affine
from builders import dice, like, moved, turned, write_series
from slicer_tests.scene import load, paint_box, put_under, table_text, world_index, world_mask

pytestmark = pytest.mark.slicer


def click_markups():
    nodes = slicer.util.getNodesByClass("vtkMRMLMarkupsNode")
    return [node for node in nodes if not node.IsA("vtkMRMLMarkupsLineNode")]


@pytest.fixture
def place(wait):
    def place_points(panel, *points_lps):
        """What a mouse click does in place mode."""
        scene = slicer.mrmlScene
        interaction = scene.GetNodeByID("vtkMRMLInteractionNodeSingleton")
        assert interaction.GetCurrentInteractionMode() == interaction.Place
        markup = scene.GetNodeByID(
            scene.GetNodeByID("vtkMRMLSelectionNodeSingleton").GetActivePlaceNodeID()
        )
        for point in points_lps:
            markup.AddControlPointWorld(np.multiply(point, (-1, -1, 1)).tolist())
        wait(lambda: not markup.GetNumberOfControlPoints() and panel.clicks.is_idle)

    return place_points


def count(node, key):
    return importlib.import_module("BrainSegSlicer.segments").volume_cm3(node, key)


def choose_row(panel, title):
    row = next(n for n, cells in enumerate(table_text(panel)) if title in cells[0])
    panel.ui.resultTable.setCurrentCell(row, 1)


@pytest.mark.parametrize("case", ["oblique", "under a transform"])
def test_clicks_are_undone_redone_and_exported(
    panel, desktop, click, place, sample, sample_truth, tmp_path, case
):
    turn, shift = turned((9, -7, 12)), (25, -10, 8)
    image, truth = (moved(each, turn, shift) for each in (sample, sample_truth))
    series = write_series(tmp_path / "mr", image if case == "oblique" else sample)
    volume = desktop.load_dicom(series, "T1 post")
    if case != "oblique":
        put_under(volume, affine(turn, shift))
    node = click(panel, "segmentButton")
    draft, centre = world_mask(node, "schwannoma"), phantoms.centroid(truth)

    panel.clicks.shortcuts["D"]._target.activated.emit()
    place(panel, centre)
    assert count(node, "schwannoma") == 0
    click(panel, "undoButton")
    assert (
        dice(draft, world_mask(node, "schwannoma")) == 1 and "edited" not in table_text(panel)[0][1]
    )
    click(panel, "redoButton")
    assert count(node, "schwannoma") == 0

    click(panel, "addButton")
    extra = centre + turn @ (-45, 25, 0)
    place(panel, centre, extra, (500, 0, 0))
    assert "outside the image" in desktop.messages.pop()
    corrected = world_mask(node, "schwannoma")
    assert (
        dice(truth, corrected) > 0.8
        and corrected[corrected.TransformPhysicalPointToIndex(extra.tolist())]
    )
    path = panel.logic.export(tmp_path).wait()
    assert (
        pydicom.dcmread(path).StructureSetROISequence[0].ROIGenerationAlgorithm == "SEMIAUTOMATIC"
    )
    exported = sitk.ReadImage(brainseg.import_rtstruct(series, path, tmp_path / "back")[0][1])
    assert dice(exported if case == "oblique" else moved(exported, turn, shift), corrected) == 1

    lines = slicer.util.getNodesByClass("vtkMRMLMarkupsLineNode")
    assert lines and {line.GetTransformNodeID() for line in lines} == {node.GetTransformNodeID()}
    place(panel, extra + 1)  # the new lines have not taken over the placing of points

    panel.exit()
    assert not click_markups()
    assert not (panel.ui.addButton.checked or panel.clicks.shortcuts["A"].enabled)


def test_a_click_keeps_manual_edits_and_makes_targets_stale(
    open_panel, desktop, click, wait, place, operated_dicom, tmp_path
):
    panel = open_panel("ResectionCavity")
    volume = desktop.load_dicom(operated_dicom, "T1 post")
    node = click(panel, "segmentButton")
    centre = phantoms.centroid(world_mask(node, "cavity"))
    red = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSliceNode")
    assert re.fullmatch(r"[\d.]+ cm³, \d+% sure", table_text(panel)[1][1])
    choose_row(panel, "left frontal lobe")
    shown = slicer.util.arrayFromVTKMatrix(red.GetSliceToRAS())[:3, 3] * (-1, -1, 1)
    assert shown == pytest.approx(centre, abs=0.1)

    cavity, core = count(node, "cavity"), count(node, "core")
    panel.ui.relabelChooser._target.activated.emit(2)
    wait(lambda: panel.clicks.is_idle)
    click(panel, "targetsButton")
    assert (count(node, "cavity"), count(node, "core")) == (0, pytest.approx(cavity + core))

    importlib.import_module("BrainSegSlicer.worker").shared_worker().stop()  # it must align again
    first = np.add(world_index(volume, centre), (3, 0, 0))
    painted = paint_box(node, "enhancing", volume, first.tolist(), size=2, centre_offset=0)
    panel.ui.lineCheckBox.click()
    click(panel, "addButton")
    place(panel, centre - (3, 0, 0), centre - (0, 3, 0))
    enhancing = world_mask(node, "enhancing")
    assert (
        count(node, "cavity") > 0.8 * cavity
        and enhancing[enhancing.TransformPhysicalPointToIndex(painted)]
    )
    desktop.folder_answer = tmp_path
    click(panel, "exportButton")
    assert "Make targets again" in desktop.messages.pop()

    choose_row(panel, "left frontal lobe")
    click(panel, "deleteLesionButton")
    assert count(node, "cavity") == 0 and not desktop.messages


def test_one_click_accepts_a_candidate(open_panel, desktop, click, wait, operated_image, tmp_path):
    panel, values = open_panel("ResectionCavity"), sitk.GetArrayFromImage(operated_image)
    values[..., :58] = values[..., :57:-1]  # a second cavity, in the mirrored hemisphere
    load(like(operated_image, values), tmp_path)
    node = click(panel, "segmentButton")
    one = count(node, "cavity")
    row = next(n for n, cells in enumerate(table_text(panel)) if cells[0] == "Candidate")
    message = table_text(panel)[row][1]
    panel.ui.resultTable.cellWidget(row, 0).click()
    wait(lambda: panel.clicks.is_idle)
    assert count(node, "cavity") == pytest.approx(2 * one, rel=0.15)
    assert message not in [cells[1] for cells in table_text(panel)]


def test_undo_and_redo_leave_later_manual_edits_alone(panel, click, sample, sample_truth, tmp_path):
    volume, logic = load(sample, tmp_path), panel.logic
    node, centre = click(panel, "segmentButton"), phantoms.centroid(sample_truth)
    whole, middle = count(node, "schwannoma"), world_index(volume, centre)
    logic.remove("schwannoma", centre * (-1, -1, 1)).wait()
    assert node.GetSegmentation().ContainsRepresentation("Closed surface")
    logic.undo()
    paint_box(node, "schwannoma", volume, (5, 5, 5))
    logic.redo()
    assert count(node, "schwannoma") > whole and not logic.canRedo()

    logic.remove("schwannoma", centre * (-1, -1, 1)).wait()
    paint_box(node, "schwannoma", volume, list(middle), size=2, centre_offset=0)
    node.GetSegmentation().RemoveSegment("schwannoma")
    logic.undo()
    assert not node.GetSegmentation().GetNumberOfSegments()


def test_a_click_on_another_image_is_not_followed(
    panel, desktop, click, place, sample, sample_truth, tmp_path
):
    scene = slicer.mrmlScene
    view, layers = map(scene.AddNewNodeByClass, ("vtkMRMLSliceNode", "vtkMRMLSliceCompositeNode"))
    view.SetLayoutName("Red")
    layers.SetLayoutName("Red")
    volume = load(sample, tmp_path)
    node = click(panel, "segmentButton")
    other = scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode")
    layers.SetBackgroundVolumeID(other.GetID())
    click(panel, "removeButton")
    (markup,) = click_markups()
    assert layers.GetBackgroundVolumeID() == volume.GetID()
    assert markup.GetDisplayNode().GetViewNodeIDs() == (view.GetID(),)

    layers.SetBackgroundVolumeID(other.GetID())
    place(panel, phantoms.centroid(sample_truth))
    assert "another image" in desktop.messages.pop() and count(node, "schwannoma") > 0
