import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import slicer

import brainseg
import phantoms
from brainseg.core.geometry import affine
from brainseg.planning.margins import grown
from builders import dice, free_port, holds, on_grid_of, storescp, turned, write_series
from slicer_tests.scene import (
    load,
    paint_box,
    put_under,
    sample_images,
    table_text,
    world_index,
    world_mask,
)

pytestmark = pytest.mark.slicer


def test_targets_follow_the_edits_and_keep_an_edited_ctv(open_panel, desktop, click, tmp_path):
    panel = open_panel("ResectionCavity")
    volume = desktop.load_dicom(
        write_series(tmp_path / "mr", sample_images(panel.logic.task)["t1c"]), "T1 post"
    )
    put_under(volume, affine(turned((0, 4, 10)), (40, 5, 5)))
    node = click(panel, "segmentButton")
    editor = slicer.mrmlScene.GetSingletonNode("SegmentEditor", "vtkMRMLSegmentEditorNode")
    assert editor.GetOverwriteMode() == editor.OverwriteNone
    assert editor.GetSegmentationNode() is node
    assert "ctv" not in node.GetSegmentation().GetSegmentIDs()
    panel.ui.ctvSpinBox.value = 9.0
    click(panel, "targetsButton")
    cavity, gtv, ctv, ptv = (world_mask(node, key) for key in ("cavity", "gtv", "ctv", "ptv"))
    assert holds(gtv, cavity) and holds(ctv, gtv) and holds(ptv, ctv)
    assert dice(grown(on_grid_of(ptv, gtv), 9), ctv) > 0.85
    assert any("CTV margin 9 mm" in text for _, text in table_text(panel))

    desktop.folder_answer = tmp_path / "export"
    paint_box(node, "core", volume, (30, 60, 35), size=3)
    click(panel, "exportButton")
    assert "Make targets again" in desktop.messages.pop() and not desktop.folder_answer.exists()
    click(panel, "targetsButton")
    assert holds(world_mask(node, "gtv"), world_mask(node, "core"))

    paint_box(node, "ctv", volume, (58, 100, 25))
    edited = world_mask(node, "ctv")
    click(panel, "targetsButton")
    click(panel, "organsButton")
    assert dice(world_mask(node, "ctv"), edited) == 1 and holds(world_mask(node, "ptv"), edited)
    click(panel, "exportButton")
    rois = pydicom.dcmread(tmp_path / "export/rtstruct-0001.dcm").StructureSetROISequence
    algorithms = {roi.ROIName: roi.ROIGenerationAlgorithm for roi in rois}
    assert (algorithms["PTV"], algorithms["Brainstem"]) == ("SEMIAUTOMATIC", "AUTOMATIC")
    click(panel, "reportButton")
    assert "Kept as edited: CTV" in (tmp_path / "export/report-0001.html").read_text()
    assert not (desktop.messages or node.GetDisplayNode().GetSegmentVisibility2DFill("ptv"))
    node.GetSegmentation().RemoveSegment("gtv")
    panel.logic.setOption("axialReformat", True)
    click(panel, "exportButton")
    rois = pydicom.dcmread(tmp_path / "export/plan-0001/axial/rtstruct.dcm").StructureSetROISequence
    assert {roi.ROIName for roi in rois} & {"GTV", "CTV", "PTV"} == {"CTV", "PTV"}
    node.GetSegmentation().RemoveSegment("cavity")
    click(panel, "exportButton")
    assert "Make targets again" in desktop.messages.pop()


def test_send_writes_on_the_planning_image(panel, desktop, click, sample, sample_truth, tmp_path):
    motion = phantoms.rigid((4, 2, -6), (10, 20, -30))
    second = write_series(
        tmp_path / "planning", phantoms.scanned(sample, (1.0, 1.0, 1.0), motion, 2)
    )
    desktop.load_dicom(write_series(tmp_path / "mr", sample), "T1 post")
    click(panel, "segmentButton")
    stranger = write_series(tmp_path / "other", sample, PatientID="T2")
    panel.planningSelector.setCurrentNode(desktop.load_dicom(stranger, "other"))
    panel.logic.setOption("destination", f"TPS@127.0.0.1:{free_port()}")
    click(panel, "sendButton")
    click(panel, "echoButton")
    assert "different patients" in desktop.messages[0] and "Nothing answers" in desktop.messages[1]

    panel.planningSelector.setCurrentNode(desktop.load_dicom(second, "planning"))
    panel.logic.setOption("seg", True)
    with storescp(tmp_path / "received") as port:
        panel.logic.setOption("destination", f"TPS@127.0.0.1:{port}")
        click(panel, "sendButton")
        assert "Export first" in desktop.messages[2]
        desktop.folder_answer = tmp_path / "export"
        click(panel, "exportButton")
        assert "Alignment" in (tmp_path / "export/plan-0001/report.html").read_text()
        click(panel, "sendButton")
    assert panel.ui.statusLabel.text.splitlines()[1:] == ["1 RTSTRUCT: stored", "1 SEG: stored"]
    ((_, file),) = brainseg.import_rtstruct(
        second, next(tmp_path.glob("received/RS*")), tmp_path / "back"
    )
    expected = motion.TransformPoint(phantoms.centroid(sample_truth).tolist())
    assert np.linalg.norm(phantoms.centroid(sitk.ReadImage(file)) - expected) < 1


def test_radiosurgery_targets_and_the_way_back(panel, desktop, click, sample, tmp_path):
    volume = desktop.load_dicom(write_series(tmp_path / "mr", sample), "T1 post")
    put_under(volume, affine(turned((0, 4, 10)), (40, 5, 5)))
    node = click(panel, "segmentButton")
    assert not panel.ui.ctvSpinBox.visible and panel.ui.ptvSpinBox.maximum == 2
    click(panel, "targetsButton")
    assert {"ptv", "cochlea_l", "brainstem"} <= {*node.GetSegmentation().GetSegmentIDs()}
    assert "Left cochlea" in dict(table_text(panel))["Organs near the PTV"]
    desktop.folder_answer = tmp_path
    click(panel, "exportButton")
    desktop.folder_answer = tmp_path / "rtstruct-0001.dcm"
    back = click(panel, "loadContoursButton")
    assert back is not node and not desktop.messages
    for key in ("schwannoma", "ptv"):
        assert dice(world_mask(back, key), world_mask(node, key)) == 1
    paint_box(back, "ptv", volume, (100, 60, 15))
    panel.refresh()
    assert "measure them again" in dict(table_text(panel))["Organs near"]


def test_follow_up_compares_one_patients_drafts_edits_included(panel, desktop, click, tmp_path):
    for number, fields in enumerate(
        [
            {"StudyDate": "20220301", "PatientID": "T2"},
            {"StudyDate": "20240301"},
            {"StudyDate": "20230301"},
        ]
    ):
        series = write_series(
            tmp_path / str(number), phantoms.schwannoma_case(2 * number)[0], **fields
        )
        volume = desktop.load_dicom(series, "exam")
        panel.selectors["t1c"].setCurrentNode(volume)
        node = click(panel, "segmentButton")
        if number == 1:
            paint_box(node, "schwannoma", volume, (100, 60, 15), size=12)
    click(panel, "followUpButton")
    view = panel.ui.followUpTable
    assert (view.rowCount, view.horizontalHeaderItem(2).text()) == (1, "2024-03-01")
    assert view.item(0, 0).text() == "Vestibular schwannoma, left"
    assert "larger by 20% or more" in view.item(0, 3).text()
    months = slicer.util.arrayFromTableColumn(
        desktop.chart.GetPlotSeriesNode().GetTableNode(), "Months"
    )
    assert months.round().tolist() == [0, 12]

    plot_view = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLPlotViewNode")
    plot_view.SetPlotChartNodeID(desktop.chart.GetID())
    click(panel, "segmentButton")
    assert plot_view.GetPlotChartNodeID() is None and not view.visible


def test_a_model_trained_on_dicom_exports_beats_its_start_in_slicer(panel, click, tmp_path):
    """This site's clinicians draw a millimetre wider than the bundled model does."""
    for seed in range(3):
        image, tumour = phantoms.schwannoma_case(seed, wider_mm=1.2)
        phantoms.write_export(tmp_path / "exports" / str(seed), image, {"TV": tumour}, f"P{seed}")
    options = brainseg.Training(steps=60, batch_size=2)
    trained = brainseg.train("vs", tmp_path / "exports", tmp_path / "run", options)
    for seed in (10, 11):
        image, tumour = phantoms.schwannoma_case(seed, wider_mm=1.2)
        panel.selectors["t1c"].setCurrentNode(load(image, tmp_path))
        scores = []
        for model in ("", trained.model):
            panel.logic.setOption("model", model)
            scores.append(dice(tumour, world_mask(click(panel, "segmentButton"), "schwannoma")))
        assert scores[1] > scores[0] + 0.08
    assert "3 cases of 3 patients" in panel.ui.modelLabel.text


def test_measures_and_their_lines_follow_an_edit_on_a_t2(
    panel, desktop, click, wait, data, tmp_path
):
    t2 = sitk.ReadImage(data / "schwannoma/test/VS-SEG-095-t2.nii.gz")
    volume = desktop.load_dicom(write_series(tmp_path / "t2", t2, "t2_ci3d"), "t2_ci3d")
    node = click(panel, "segmentButton")

    def diameter():
        wait(lambda: True)
        shown = dict(table_text(panel))["        Extrameatal diameter"]
        line = slicer.util.getNode("Extrameatal diameter")
        assert line.GetLineLengthWorld() == pytest.approx(float(shown.split()[0]), abs=0.3)
        return line.GetLineLengthWorld(), line.GetNthControlPointPositionWorld(0)

    before, (right, front, up) = diameter()
    paint_box(
        node,
        "schwannoma",
        volume,
        np.subtract(world_index(volume, (-right, -front, up)), (7, 7, 0)),
        14,
    )
    wait(lambda: any("edited" in text for _, text in table_text(panel)))
    assert diameter()[0] > before + 1.5
    rois = pydicom.dcmread(panel.logic.export(tmp_path).wait()).StructureSetROISequence
    assert [roi.ROIGenerationAlgorithm for roi in rois] == ["SEMIAUTOMATIC"]
    panel.exit()
    put_under(node, affine(np.eye(3), (5, 0, 0)))
    node.SetDisplayVisibility(False)
    line = slicer.util.getNode("Extrameatal diameter")
    assert line.GetTransformNodeID() == node.GetTransformNodeID()
    assert not line.GetDisplayVisibility()


def test_two_names_under_one_id_are_not_mixed(open_panel, desktop, sample, tmp_path):
    logic = open_panel("ResectionCavity").logic
    for name, patient in (("t1c", "Doe^Jane"), ("flair", "Roe^Richard")):
        series = write_series(tmp_path / name, sample, name, PatientName=patient)
        logic.setInputVolume(name, desktop.load_dicom(series, name))
    assert "Roe^Richard" in logic.whyNotReady()
    logic.setOption("patientConfirmed", True)
    assert logic.whyNotReady() is None
