import json

import numpy as np
import pytest
import SimpleITK as sitk
import slicerio

import brainseg
from brainseg.io.scan import read_scans
from brainseg.learning.evaluation.variations import VARIATIONS
from brainseg.tasks.schwannoma import predict as schwannoma
from builders import (
    dciodvfy_errors,
    dice,
    like,
    moved,
    plastimatch_mask,
    polygon_volume_mm3,
    volume,
)


def segment(image):
    return brainseg.segment("vs", {"t1c": image})


def codes(result):
    return {finding.code for finding in result.findings}


def sides(result):
    return sorted(lesion.side for lesion in result.lesions["schwannoma"])


@pytest.fixture(scope="module")
def vs_image(vs_dicom):
    return read_scans({"t1c": vs_dicom}, {})["t1c"].image


def test_the_real_exam_from_dicom_to_rtstruct(vs_result, vs_truth, vs_image, tmp_path):
    mask = sitk.ReadImage(vs_result / "masks/schwannoma.nii.gz")
    cubic_mm = sitk.GetArrayFromImage(mask).sum() * np.prod(mask.GetSpacing())
    assert mask.IsSameImageGeometryAs(vs_image, 1e-3)
    assert dice(mask, vs_truth) >= 0.92
    assert dciodvfy_errors(vs_result / "rtstruct.dcm") == []
    assert polygon_volume_mm3(vs_result / "rtstruct.dcm", 1.5) == pytest.approx(cubic_mm, rel=0.001)
    assert dice(mask, plastimatch_mask(vs_result / "rtstruct.dcm", mask, tmp_path)) >= 0.98

    text = (vs_result / "result.json").read_text()
    structure = json.loads(text)["structures"]["schwannoma"]
    assert structure["volume_cm3"] == pytest.approx(cubic_mm / 1000, abs=1e-3)
    assert [lesion["side"] for lesion in structure["lesions"]] == ["left"]
    assert "VS-SEG" not in text
    (segment,) = slicerio.read_segmentation(vs_result / "segmentation.seg.nrrd")["segments"]
    assert segment["terminology"]["type"] == ["SCT", "108369006", "Neoplasm"]


@pytest.mark.parametrize("name", [name for name in VARIATIONS if "-15" not in name][1:])
def test_the_real_exam_varied(vs_image, vs_truth, name):
    image, truth = VARIATIONS[name](vs_image, vs_truth)
    result = segment(image)
    assert dice(result.masks["schwannoma"], truth) >= 0.92
    assert sides(result) == ["right" if name == "mirrored" else "left"]


@pytest.mark.parametrize("order", ["RAI", "SLP", "PIR"])
def test_axis_order_changes_nothing(vs_image, vs_result, order):
    result = segment(sitk.DICOMOrient(vs_image, order))
    assert (
        dice(sitk.ReadImage(vs_result / "masks/schwannoma.nii.gz"), result.masks["schwannoma"])
        > 0.999
    )
    assert sides(result) == ["left"]


def test_finding_nothing_is_a_plain_result(unpack, tmp_path):
    brainseg.segment(
        "vs", {"t1c": unpack("schwannoma/test/ReMIND-022-t1c-no-schwannoma")}, tmp_path
    )
    assert json.loads((tmp_path / "result.json").read_text())["found"] is False
    assert not sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "masks/schwannoma.nii.gz")).any()
    assert not (tmp_path / "rtstruct.dcm").exists()


def test_heads_without_contrast_agent_cannot_be_judged(data, monkeypatch):
    peaks, real = [], schwannoma.probabilities_in

    def watched(*arguments):
        maps = real(*arguments)
        peaks.append(maps["schwannoma"].max())
        return maps

    monkeypatch.setattr(schwannoma, "probabilities_in", watched)
    for path in data.glob("heads/ixi-test/*/t1.nii.gz"):
        with pytest.raises(brainseg.CannotJudgeError, match="cannot be judged.* contrast agent"):
            segment(path)
    assert len(peaks) == 12
    assert max(peaks) < 0.5


def test_tumours_on_both_sides(sample, sample_truth):
    def with_mirrored_left(image):
        values = sitk.GetArrayFromImage(image)
        values[:, :, : values.shape[2] // 2] = values[:, :, : -(values.shape[2] // 2) - 1 : -1]
        return like(image, values)

    result = segment(with_mirrored_left(sample))
    assert sides(result) == ["left", "right"]
    assert dice(result.masks["schwannoma"], with_mirrored_left(sample_truth)) > 0.88


def test_any_scale_offset_and_place(sample, sample_truth):
    shift = (700, -300, 1200)
    result = segment(moved(sitk.Cast(sample, sitk.sitkFloat64) * 1e-4 - 3, np.eye(3), shift))
    assert dice(result.masks["schwannoma"], moved(sample_truth, np.eye(3), shift)) > 0.9


def test_one_canal_in_view(vs_image):
    assert "side_not_judged" in codes(segment(vs_image[215:]))
    with pytest.raises(brainseg.CannotJudgeError, match="misses the left"):
        segment(vs_image[:290])


def test_a_tumour_cut_by_the_field_of_view_is_flagged(vs_image):
    assert "cut_by_field_of_view" in codes(segment(vs_image[:, :, :36]))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda image: image[:, :, 55:], "misses both"),
        (lambda image: image[:, :, ::4], "too thick"),
        (lambda image: volume(sitk.GetArrayFromImage(image), (0.8, 0.8, 3)), "No brain"),
        (lambda image: moved(image, np.diag([1.0, 1, -1])), "No brain"),
        (lambda image: moved(image, np.diag([1.0, -1, 1])), "No brain"),
        (lambda image: sitk.AdditiveGaussianNoise(image * 0 + 100, 20, seed=1), "No brain"),
    ],
    ids=[
        "above the canals",
        "6 mm slices",
        "twice the size",
        "upside down",
        "back to front",
        "noise",
    ],
)
def test_what_cannot_be_judged_is_never_called_normal(vs_image, change, cause):
    with pytest.raises(brainseg.CannotJudgeError, match=cause):
        segment(change(vs_image))


def test_a_stripped_brain_has_no_canals_to_judge(data):
    with pytest.raises(brainseg.CannotJudgeError, match="masked out"):
        segment(data / "glioma/test/Brats18_CBICA_ASV_1/t1c.nii.gz")


def test_a_t2_is_refused(data):
    with pytest.raises(brainseg.CannotJudgeError, match="not T1-weighted"):
        segment(data / "glioma/test/Brats18_CBICA_ASV_1/t2.nii.gz")
