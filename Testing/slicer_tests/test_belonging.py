"""In a scene too, a contour belongs to its exam, and a target to its sources."""

import re
import shutil

import numpy as np
import pytest
import SimpleITK as sitk

import brainseg
from brainseg import BrainSegError
from brainseg.core.geometry import affine
from builders import RELEASED, dice, holds, moved, noise, turned, write_series
from slicer_tests.scene import (
    load,
    open_scene,
    paint_box,
    put_under,
    shift_segment,
    table_text,
    world_mask,
)

pytestmark = pytest.mark.slicer


def test_a_scene_of_the_second_release_opens_whole(open_panel, desktop, click, wait, tmp_path):
    panel = open_panel("ResectionCavity")
    open_scene(shutil.copytree(RELEASED / "scene-0.2.0", tmp_path / "scene"))
    wait(lambda: table_text(panel))
    logic, rows = panel.logic, dict(table_text(panel))
    assert (logic.option("device"), panel.ui.ctvSpinBox.value) == ("cpu", 12)
    assert panel.ui.reformatCheckBox.checked and not panel.ui.segCheckBox.checked
    assert [title for title, text in rows.items() if text.endswith("edited")] == ["Tumour core"]
    assert rows["Resection cavity"].endswith("left") and "PTV" in rows
    desktop.folder_answer = tmp_path
    node = click(panel, "reportButton")
    assert (
        not desktop.messages and "CTV margin 12 mm" in (tmp_path / "report-0001.html").read_text()
    )

    shift_segment(node, "cavity", (4, 0, 0))
    click(panel, "reportButton")
    assert "Make targets again" in desktop.messages.pop()
    shifted, core = world_mask(node, "cavity"), world_mask(node, "core")
    click(panel, "targetsButton")
    assert dice(world_mask(node, "cavity"), shifted) == dice(world_mask(node, "core"), core) == 1
    assert holds(world_mask(node, "gtv"), shifted) and holds(world_mask(node, "gtv"), core)


def test_a_saved_segmentation_keeps_its_record(
    panel, desktop, click, sample, sample_dicom, tmp_path
):
    volume = desktop.load_dicom(sample_dicom, "T1 post")
    put_under(volume, affine(turned((0, 0, 10)), (40, 5, 5)))
    node = click(panel, "segmentButton")
    own = node.GetSegmentation().AddEmptySegment("", "Cochlea")
    paint_box(node, own, volume, (20, 20, 10))
    node.AddDefaultStorageNode()
    node.GetStorageNode().SetFileName(str(file := tmp_path / "saved.seg.nrrd"))
    assert node.GetStorageNode().WriteData(node)
    structures = brainseg.plan("vs", sample_dicom, file).record.structures
    assert {key: each.drawn_by for key, each in structures.items()} == {
        "schwannoma": "model",
        "cochlea": "person",
    }
    with pytest.raises(BrainSegError, match="not all of one patient"):
        brainseg.plan("vs", write_series(tmp_path / "other", sample, PatientID="T2"), file)
    with pytest.raises(BrainSegError, match="drawn on another image"):
        brainseg.plan("vs", moved(sample, np.eye(3), (0, 15, 0)), file)


def test_a_ctv_smaller_than_its_gtv_is_refused_on_either_route(
    panel, desktop, click, sample_dicom, tmp_path
):
    volume = desktop.load_dicom(sample_dicom, "T1 post")
    node = click(panel, "segmentButton")
    for name, size in (("GTV", 6), ("CTV", 4)):
        paint_box(
            node, node.GetSegmentation().AddEmptySegment("", name), volume, (20, 20, 10), size
        )
    desktop.folder_answer = tmp_path / "export"
    for route in ("auto", "slicerrt"):
        panel.logic.setOption("exportRoute", route)
        click(panel, "exportButton")
        assert "lies outside CTV" in desktop.messages.pop()
    assert not desktop.folder_answer.exists()


def test_an_old_flair_must_be_confirmed_each_time(open_panel, desktop, wait, tmp_path):
    panel = open_panel("ResectionCavity")
    t1c, old, older = (
        desktop.load_dicom(write_series(tmp_path / day, noise(), StudyDate=day), day)
        for day in ("20240301", "20220301", "20200301")
    )
    panel.selectors["t1c"].setCurrentNode(t1c)
    panel.selectors["flair"].setCurrentNode(old)
    assert "731 days before" in panel.ui.reasonLabel.text and not panel.ui.segmentButton.enabled
    panel.ui.datesCheckBox.click()
    wait(lambda: panel.ui.segmentButton.enabled)
    panel.selectors["flair"].setCurrentNode(older)
    assert not (panel.ui.segmentButton.enabled or panel.ui.datesCheckBox.checked)


def test_a_plain_t1_gets_no_targets_and_the_log_no_name(
    open_panel, desktop, click, caplog, tmp_path
):
    panel = open_panel("ResectionCavity")
    plain = sitk.ReadImage(panel.logic.task.sample("t1"))
    panel.selectors["t1c"].setCurrentNode(
        desktop.load_dicom(write_series(tmp_path / "Doe", plain), "Doe")
    )
    with caplog.at_level("INFO", "brainseg"):
        node = click(panel, "segmentButton")
        click(panel, "targetsButton")
    assert "No contrast agent" in desktop.messages.pop()
    assert "gtv" not in node.GetSegmentation().GetSegmentIDs()
    assert "Contouring took" in caplog.text and not re.search("Doe|Test.Case", caplog.text)


def test_without_an_operation_no_cavity_is_drawn(open_panel, click, operated_image, tmp_path):
    panel = open_panel("ResectionCavity")
    load(operated_image, tmp_path)
    assert panel.ui.operatedCheckBox.checked
    panel.ui.operatedCheckBox.click()
    click(panel, "segmentButton")
    assert table_text(panel)[0] == ["Resection cavity", "None found"]
