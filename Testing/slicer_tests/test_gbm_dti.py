import importlib

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import slicer

import brainseg
from brainseg.core.grids import Grid, values_on
from brainseg.core.masks import volume_cm3
from brainseg.io.diffusion import diffusion_of
from brainseg.io.volumes import read_volumes
from brainseg.tasks.registry import get_task
from builders import dice, edit_series, moved, write_series
from slicer_tests.scene import load, paint_box, table_text, world_mask
from tensors import P, Q, dwi_nrrd, signals, tensor_nrrd

pytestmark = pytest.mark.slicer


@pytest.mark.parametrize("write", [dwi_nrrd, tensor_nrrd])
def test_diffusion_nodes_reach_the_core_whole(open_panel, wait, tmp_path, write):
    panel = open_panel("GbmDti")
    node = slicer.util.loadVolume(write(tmp_path / "volume.nrrd"))
    wait(lambda: panel.selectors["dwi"].currentNode() is node)
    voxels = importlib.import_module("BrainSegSlicer.volumes").world_voxels(node)
    maps = brainseg.dti(
        importlib.import_module("BrainSegSlicer.voxel_images").image_from(voxels), correct=False
    )
    assert (maps["p"][4, 4, 3], maps["q"][4, 4, 3]) == pytest.approx((P, Q), rel=1e-4)


def test_slicer_opens_overlapping_segments_from_the_commands_file(desktop, tmp_path):
    task = get_task("gbm-dti")
    result = brainseg.segment(
        task.key, {name: task.sample(name) for name in task.sample_sequences}, tmp_path
    )
    node = desktop.logics["Segmentations"].LoadSegmentationFromFile(
        str(tmp_path / "segmentation.seg.nrrd")
    )
    assert [dice(mask, world_mask(node, key)) for key, mask in result.masks.items()] == [1] * 4


def test_maps_become_volumes_and_the_rule_is_named_everywhere(open_panel, desktop, click, tmp_path):
    panel = open_panel("GbmDti")
    task = panel.logic.task
    for name in task.sample_sequences:
        image = sitk.ReadImage(task.sample(name))
        volume = (
            desktop.load_dicom(write_series(tmp_path / name, image), name)
            if name == "t1c"
            else load(image, tmp_path, name)
        )
        panel.selectors[name].setCurrentNode(volume)
    segmentation = click(panel, "segmentButton").GetSegmentation()
    strongest = {
        key: tuple(np.greater(segmentation.GetSegment(key).GetColor(), 0.7))
        for key in segmentation.GetSegmentIDs()
    }
    assert strongest == {"p": (0, 0, 1), "q": (1, 0, 0), "flair": (0, 1, 0), "core": (1, 1, 0)}
    p = slicer.util.arrayFromVolume(slicer.util.getNode("Aligned p map"))
    assert 1e-3 < np.median(p[p > 0]) < 3e-3
    assert {"p region (rule-based)", "Invasive margin (p outside q)"} <= {
        row[0] for row in table_text(panel)
    }
    rois = pydicom.dcmread(panel.logic.export(tmp_path).wait()).StructureSetROISequence
    assert [roi.ROIName for roi in rois] == [
        "Edema^FLAIR",
        "GTVp^Core",
        "zDTI_p^RuleBased",
        "zDTI_q^RuleBased",
    ]


def vendor_exam(unpack, folder):
    """Siemens' own mosaic files, with their pixels replaced by the simulated glioblastoma's."""
    files = sorted(unpack("diffusion/siemens-mosaic").rglob("*.dcm"))
    real = diffusion_of(read_volumes(files, "dwi"))
    task = get_task("gbm-dti")
    images = {name: sitk.ReadImage(task.sample(name)) for name in task.sample_sequences}
    shift = real.grid.corners.mean(0) - Grid.of(images["p"]).corners.mean(0) - (0, 0, 15)
    images = {name: moved(image, np.eye(3), shift) for name, image in images.items()}
    maps = (np.nan_to_num(values_on(images[name], real.grid)) for name in "pq")
    (folder / "dwi").mkdir(parents=True)
    for file, values in zip(files, signals(*maps, real.b, real.directions), strict=True):
        dataset = pydicom.dcmread(file)
        (count, size, _), across = values.shape, dataset.Rows // values.shape[1]
        tiles = np.pad(values[:, ::-1], ((0, across**2 - count), (0, 0), (0, 0)))
        tiles = tiles.reshape(across, across, size, size).swapaxes(1, 2)
        dataset.PixelData = tiles.astype("<u2").tobytes()
        dataset.save_as(folder / "dwi" / file.name)
    keywords = ("PatientName", "PatientID", "StudyInstanceUID", "StudyDate", "FrameOfReferenceUID")
    for name in ("t1c", "flair"):
        write_series(folder / name, images[name], name, **{k: dataset.get(k) for k in keywords})
    return moved(sitk.ReadImage(get_task("gbm-dti").sample("truth-p")), np.eye(3), shift)


def test_from_vendor_files_to_p_and_q_in_an_rtstruct(
    open_panel, desktop, click, wait, unpack, tmp_path
):
    panel, truth = open_panel("GbmDti"), vendor_exam(unpack, tmp_path)
    desktop.import_dicom(tmp_path / "dwi")
    for name in ("t1c", "flair"):
        desktop.load_dicom(tmp_path / name, name)
    wait(lambda: "files)" in panel.diffusion.choosers["dwi"].currentText)
    node = click(panel, "segmentButton")
    assert not desktop.messages
    brainseg.import_rtstruct(
        tmp_path / "t1c", panel.logic.export(tmp_path).wait(), tmp_path / "rois"
    )
    p, q = map(sitk.ReadImage, sorted(tmp_path.glob("rois/zDTI*")))
    assert dice(p, truth) > 0.75 and volume_cm3(q) > 10

    panel.diffusion.evidenceButton.click()
    shown = [
        logic.GetBackgroundLayer().GetVolumeNode().GetName() for logic in desktop.slices.values()
    ]
    assert shown == ["t1c", "flair", "p, % of the other side", "q, % of the other side"]
    panel.diffusion.thresholds["pThreshold"].value = 40.0
    wait(lambda: desktop.messages or any("over 40% above" in text for _, text in table_text(panel)))
    assert 0 < volume_cm3(world_mask(node, "p")) < 0.9 * volume_cm3(p)
    assert not any("edited" in text for _, text in table_text(panel))
    paint_box(node, "p", panel.logic.inputVolume("t1c"), (50, 60, 30))
    with pytest.raises(brainseg.BrainSegError, match="would discard"):
        panel.logic.applyThresholds()
    case = panel.logic.saveTrainingCase(tmp_path / "cohort", ["p", "q"]).wait()
    options = brainseg.Training(steps=1, batch_size=1)
    model = brainseg.train("gbm-dti", case.parent, tmp_path / "run", options).model
    panel.logic.setOption("model", model)
    click(panel, "segmentButton")
    assert "p region" in dict(table_text(panel)) and not desktop.messages

    edit_series(tmp_path / "dwi", lambda dataset, _: setattr(dataset, "PatientID", "another"))
    with pytest.raises(brainseg.BrainSegError, match="not all of one patient"):
        panel.logic.segment().wait()
