import importlib

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import slicer

import brainseg
from brainseg.tasks.registry import get_task
from builders import dice, write_series
from slicer_tests.scene import load, table_text, world_mask
from tensors import P, Q, dwi_nrrd, tensor_nrrd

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
