import sys
import types
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import slicer

from brainseg import export_rtstruct, import_rtstruct
from brainseg.core.geometry import affine
from builders import dciodvfy_errors, dice, moved, noise, turned, write_series
from slicer_tests.scene import load, paint_box, put_under, sample_images, table_text, world_mask

pytestmark = pytest.mark.slicer


@pytest.fixture
def export(desktop, click, tmp_path):
    def click_export(panel):
        desktop.folder_answer = tmp_path / "export é"
        click(panel, "exportButton")
        return sorted(desktop.folder_answer.glob("*"))

    return click_export


def exported_masks(series, path, tmp_path):
    return [sitk.ReadImage(file) for _, file in import_rtstruct(series, path, tmp_path / "back")]


def rois(path):
    return [
        (r.ROIName, r.ROIGenerationAlgorithm) for r in pydicom.dcmread(path).StructureSetROISequence
    ]


def test_a_real_exam_from_click_to_edited_rtstruct(
    panel, desktop, click, export, vs_dicom, vs_result, tmp_path
):
    volume = desktop.load_dicom(vs_dicom, "2: t1_mpr_tra_gk_v4")
    node = click(panel, "segmentButton")
    expected = sitk.ReadImage(vs_result / "masks/schwannoma.nii.gz")
    assert dice(expected, world_mask(node, "schwannoma")) >= 0.99
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    assert (
        len({hierarchy.GetItemParent(hierarchy.GetItemByDataNode(n)) for n in (volume, node)}) == 1
    )
    (untouched,) = export(panel)
    assert rois(untouched) == [("GTVp^Schwannoma", "AUTOMATIC")]

    painted = paint_box(node, "schwannoma", volume, (100, 300, 60))
    _, edited = export(panel)
    (mask,) = exported_masks(vs_dicom, edited, tmp_path)
    assert str(edited) in panel.ui.statusLabel.text
    assert "edited" in table_text(panel)[0][1]
    assert rois(edited) == [("GTVp^Schwannoma", "SEMIAUTOMATIC")]
    assert mask[mask.TransformPhysicalPointToIndex(painted)] == 1
    assert (sitk.GetArrayFromImage(mask) != sitk.GetArrayFromImage(expected)).sum() == 216
    assert dciodvfy_errors(edited) == []


def test_an_oblique_series_under_a_transform_exports_in_its_own_frame(
    any_panel, desktop, click, export, tmp_path
):
    task, turn = any_panel.logic.task, turned((12, 5, -9))
    for name, image in reversed(sample_images(task).items()):
        series = write_series(tmp_path / name, moved(image, turn), StudyInstanceUID="1.2.3")
        volume = desktop.load_dicom(series, name)
    put_under(volume, affine(turned((0, 0, 10)), (40, 5, 5)))
    node = click(any_panel, "segmentButton")
    own = node.GetSegmentation().AddEmptySegment("", "Cochlea")
    painted = paint_box(node, own, volume, (20, 20, 10))
    (path,) = export(any_panel)
    masks = exported_masks(series, path, tmp_path)
    assert dice(moved(sitk.ReadImage(task.sample("truth")), turn), masks[0]) > 0.8
    assert masks[-1][masks[-1].TransformPhysicalPointToIndex(painted)] == 1
    assert rois(path)[-1] == ("Cochlea", "MANUAL")


def test_export_follows_the_segmentation_and_not_the_selector(
    panel, desktop, click, export, sample_dicom, sample, tmp_path
):
    desktop.load_dicom(sample_dicom, "T1 post")
    click(panel, "segmentButton")
    other = desktop.load_dicom(
        write_series(tmp_path / "other", sample, PatientID="other"), "T1 post 2"
    )
    panel.selectors["t1c"].setCurrentNode(other)
    assert pydicom.dcmread(export(panel)[0]).PatientID == "T1"


@pytest.mark.parametrize("change", ["hardened", "flipped"])
def test_a_volume_that_left_its_dicom_is_refused(
    panel, desktop, click, export, sample_dicom, change
):
    volume = desktop.load_dicom(sample_dicom, "T1 post")
    if change == "hardened":
        put_under(volume, affine(np.eye(3), (2, 0, 0)))
        volume.HardenTransform()
    else:
        slicer.util.updateVolumeFromArray(
            volume, slicer.util.arrayFromVolume(volume)[:, :, ::-1].copy()
        )
    click(panel, "segmentButton")
    assert export(panel) == []
    assert "no longer matches its DICOM" in desktop.messages[0]


def test_a_volume_moved_away_from_its_draft_is_refused_until_the_draft_follows(
    panel, desktop, click, export, sample_dicom, tmp_path
):
    volume = desktop.load_dicom(sample_dicom, "T1 post")
    node = click(panel, "segmentButton")
    expected = world_mask(node, "schwannoma")
    registration = put_under(volume, affine(turned((0, 0, 5)), (6, 0, 0)))
    assert export(panel) == []
    assert "mm apart" in desktop.messages[0]
    node.SetAndObserveTransformNodeID(registration.GetID())
    assert dice(exported_masks(sample_dicom, export(panel)[0], tmp_path)[0], expected) == 1


def test_a_volume_without_dicom_is_written_as_a_new_series(
    panel, desktop, click, export, sample, tmp_path
):
    load(sitk.DICOMOrient(sitk.Cast(sample, sitk.sitkFloat32) * 0.001, "RPS"), tmp_path)
    node = click(panel, "segmentButton")
    (study,) = export(panel)
    assert not dciodvfy_errors(study / "rtstruct.dcm") + dciodvfy_errors(study / "0001.dcm")
    ((name, file),) = import_rtstruct(study, study / "rtstruct.dcm", tmp_path / "back")
    assert (
        name == "GTVp^Schwannoma"
        and dice(sitk.ReadImage(file), world_mask(node, "schwannoma")) == 1
    )
    assert pydicom.dcmread(study / "0001.dcm").pixel_array.max() > 1000
    panel.ui.slicerRtCheckBox.click()
    assert export(panel) == [study]
    assert "Install the SlicerRT extension" in desktop.messages[0]


class Exportable:
    __slots__ = ("directory", "item", "tags")

    def __init__(self, item):
        self.item, self.tags = item, {}

    def setTag(self, name, value):
        self.tags[name] = value


@pytest.mark.parametrize("writes", [True, False])
def test_slicerrt_gets_both_items_and_its_output_is_checked(
    panel, desktop, click, export, sample_dicom, monkeypatch, writes
):
    received = []

    class Plugin:
        def examineForExport(self, item):
            return [Exportable(item)]

        def export(self, exportables):
            received.extend(exportables)
            assert node.GetSegmentation().GetNthSegment(0).GetName() == "GTVp^Schwannoma"
            if writes:
                folder = write_series(Path(exportables[0].directory), noise())
                export_rtstruct(folder, {"x": noise() > 800}, folder / "rtss.dcm")
            return ""

    monkeypatch.setitem(
        sys.modules,
        "DicomRtImportExportPlugin",
        types.SimpleNamespace(DicomRtImportExportPluginClass=Plugin),
    )
    monkeypatch.setattr(slicer.modules, "dicomrtimportexport", object(), raising=False)
    volume = desktop.load_dicom(sample_dicom, "T1 post")
    node = click(panel, "segmentButton")
    panel.ui.slicerRtCheckBox.click()
    written = export(panel)
    assert node.GetSegmentation().GetNthSegment(0).GetName() == "Vestibular schwannoma"
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    assert [hierarchy.GetItemDataNode(exportable.item) for exportable in received] == [volume, node]
    assert (received[0].tags["Modality"], received[0].tags["PatientID"]) == ("MR", "T1")
    assert [path.name for path in written] == ["rt-study-0001"] * writes
    assert ("Import both" if writes else "did not write") in panel.ui.statusLabel.text


def test_a_training_case_holds_only_what_was_reviewed(any_panel, desktop, click, tmp_path):
    task, key = any_panel.logic.task, any_panel.logic.task.structures[0].key
    any_panel.logic.loadSample()
    node = click(any_panel, "segmentButton")
    desktop.folder_answer = cohort = tmp_path / "cohort"
    click(any_panel, "saveCaseButton")
    assert "Tick the segments" in desktop.messages.pop()
    assert not cohort.exists()

    any_panel.ui.reviewList.item(0).setCheckState(desktop.qt.Qt.Checked)
    paint_box(node, key, any_panel.logic.inputVolume("t1c"), (5, 5, 5))
    click(any_panel, "saveCaseButton")
    assert "Tick the segments" in desktop.messages.pop()  # the tick was for the earlier mask

    any_panel.ui.reviewList.item(0).setCheckState(desktop.qt.Qt.Checked)
    click(any_panel, "saveCaseButton")
    saved = {path.relative_to(cohort / "case-0001").as_posix() for path in cohort.rglob("*.*")}
    assert saved == {f"masks/{key}.nii.gz", *(f"{name}.nii.gz" for name in task.sample_sequences)}
    assert (
        dice(sitk.ReadImage(cohort / f"case-0001/masks/{key}.nii.gz"), world_mask(node, key)) == 1
    )
    click(any_panel, "segmentButton")
    assert any_panel.ui.reviewList.item(0).checkState() == desktop.qt.Qt.Unchecked
