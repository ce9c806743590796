"""Structure sets that come back from the planning system."""

import csv
import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

import brainseg
import phantoms
from brainseg import BrainSegError, Extras
from brainseg.cli import main
from brainseg.core.proximity import Proximity, proximity_lines
from builders import dice, holds, same_voxels, write_series

pytestmark = pytest.mark.usefixtures("remembered_networks")


def edited(source, path, name, shift=(0, 0, 0), scale=1.0, keeps_record=True):
    """As a planning system saves it after one ROI was moved or resized."""
    dataset = pydicom.dcmread(source)
    number = [roi.ROIName for roi in dataset.StructureSetROISequence].index(name)
    for contour in dataset.ROIContourSequence[number].ContourSequence:
        points = np.array(contour.ContourData, float).reshape(-1, 3)
        points = points.mean(0) + scale * (points - points.mean(0)) + shift
        contour.ContourData = points.round(3).ravel().tolist()
    if not keeps_record:
        dataset.remove_private_tags()
    dataset.save_as(path)
    return path


def test_an_edited_cavity_gets_new_targets_and_an_unedited_set_stays(
    planned, operated_dicom, tmp_path
):
    draft, out = planned
    same = brainseg.plan("cavity", operated_dicom, out / "rtstruct.dcm")
    assert same.checksums == draft.checksums
    assert {structure.algorithm for structure in same.structures} == {"AUTOMATIC"}
    back = edited(out / "rtstruct.dcm", tmp_path / "rs.dcm", "GTVsb", scale=1.3)
    result = brainseg.plan("cavity", operated_dicom, back)
    assert result.volumes_cm3["cavity"] == pytest.approx(
        1.69 * draft.volumes_cm3["cavity"], rel=0.05
    )
    assert holds(result.masks["gtv"], result.masks["cavity"])
    assert result.volumes_cm3["ctv"] > 1.05 * draft.volumes_cm3["ctv"]
    back = edited(out / "rtstruct.dcm", tmp_path / "rs.dcm", "CTV", (40, 0, 0), keeps_record=False)
    with pytest.raises(BrainSegError, match="lies outside CTV"):
        brainseg.plan("cavity", operated_dicom, back)


def test_a_seg_comes_back_and_only_onto_its_own_exam(sample, sample_dicom, tmp_path):
    draft = brainseg.segment("vs", {"t1c": sample_dicom}, tmp_path / "out", extras=Extras(seg=True))
    back = brainseg.plan("vs", sample_dicom, tmp_path / "out/seg.dcm")
    assert same_voxels(draft.masks["schwannoma"], back.masks["schwannoma"])
    for name in ("seg.dcm", "rtstruct.dcm"):
        for fields, cause in (({}, "another frame"), ({"PatientID": "T2"}, "not all of one")):
            other = write_series(tmp_path / "other", sample, **fields)
            with pytest.raises(BrainSegError, match=cause):
                brainseg.plan("vs", other, tmp_path / "out" / name)


def test_gammaplans_export_is_planned_from(vs_dicom, vs_truth, data):
    result = brainseg.plan("vs", vs_dicom, data / "rtstruct/gammaplan-VS-SEG-001-on-t2.dcm")
    assert dice(result.masks["schwannoma"], vs_truth) > 0.93
    assert "cochlea_l" in result.masks and {"cochlea", "skull"}.isdisjoint(result.masks)


def test_a_folder_of_image_files_is_planned_on(data):
    exam = data / "postop/test/PGBM-003"
    result = brainseg.plan("cavity", exam, {"cavity": exam / "cavity-model-labelled.nii.gz"})
    assert result.volumes_cm3["cavity"] == pytest.approx(33.3, abs=0.1)


def test_only_organs_that_were_drawn_are_called_far():
    near, far = Proximity("ptv", "cochlea_l", 0.004, 0), Proximity("ptv", "cochlea_r", 0, None)
    assert proximity_lines([far, near]) == {
        "PTV": "Left cochlea under 0.01 cm³ overlap; over 20 mm away: right cochlea."
    }


def test_edits_on_the_planning_image_keep_their_detail(sample, sample_dicom, tmp_path):
    motion = phantoms.rigid((4, 2, -6), (10, 20, -30))
    planning = write_series(
        tmp_path / "planning", phantoms.scanned(sample, (0.7, 0.7, 0.8), motion, 2)
    )
    extras = Extras(planning_image=planning)
    brainseg.segment("vs", {"t1c": sample_dicom}, tmp_path / "out", extras=extras)
    back = edited(
        tmp_path / "out/rtstruct.dcm", tmp_path / "rs.dcm", "GTVp^Schwannoma", (2, 0, 0), 1.2, False
    )
    with pytest.raises(BrainSegError, match="give the CT as the planning image"):
        brainseg.plan("vs", sample_dicom, back)
    result = brainseg.plan(
        "vs", sample_dicom, back, extras=Extras(planning_image=planning, ptv_margin_mm=1)
    )
    drawn = sitk.ReadImage(brainseg.import_rtstruct(planning, back, tmp_path / "masks")[0][1])
    assert same_voxels(drawn, result.planning.masks["schwannoma"])
    gtv = result.planning.masks["gtv"]  # which has any pinhole filled
    assert holds(gtv, drawn) and dice(drawn, gtv) > 0.999
    assert holds(result.planning.masks["ptv"], drawn)
    on_mr = phantoms.centroid(result.masks["schwannoma"]).tolist()
    assert np.linalg.norm(motion.TransformPoint(on_mr) - phantoms.centroid(drawn)) < 0.6


def test_a_follow_up_measures_the_edited_contours(sample, tmp_path, capsys):
    for year, scale in ((2023, 1.0), (2024, 1.25)):
        exam = write_series(tmp_path / str(year) / "mr", sample, StudyDate=f"{year}0301")
        brainseg.segment("vs", {"t1c": exam}, tmp_path / "out")
        edited(
            tmp_path / "out/rtstruct.dcm", tmp_path / f"{year}.dcm", "GTVp^Schwannoma", scale=scale
        )
    shutil.move(tmp_path / "2023.dcm", tmp_path / "2023/mr/rs.dcm")
    exams = [str(tmp_path / "2023/mr/rs.dcm"), str(tmp_path / "2024")]
    options = ["--contours", str(tmp_path / "2024.dcm"), "--out", str(tmp_path / "course")]
    assert main(["followup", "vs", *exams, *options]) == 0
    last = list(csv.DictReader((tmp_path / "course/followup.csv").read_text().splitlines()))[-1]
    assert float(last["change_from_first_percent"]) == pytest.approx(56, abs=4)
