import json
import shutil

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import torch

import brainseg
import phantoms
from brainseg import BrainSegError, Picks
from brainseg.core.masks import volume_cm3
from brainseg.io.scan import read_scans
from brainseg.learning.truth import majority, rater_masks
from brainseg.networks.device import Runner
from brainseg.tasks.registry import get_task
from brainseg.workflows.cases.find import find_cohort
from brainseg.workflows.cases.patients import patient_named
from builders import dice, like, noise, same_voxels, write_series

VS, CAVITY = get_task("vs"), get_task("cavity")
IMAGE = noise((8, 40, 50))


def box(first, last):
    inside = np.zeros((8, 40, 50), np.uint8)
    inside[2:6, 10:20, first:last] = 1
    return like(IMAGE, inside)


def truth_of(case):
    t1c = read_scans({"t1c": case.images["t1c"]}, {})["t1c"]
    return rater_masks(case, t1c, Runner(torch.device("cpu")))


def write(path, image=IMAGE):
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, path)


def test_folders_with_raters_visits_and_absent_structures(tmp_path):
    for name in ("ann/2024-01-05", "ann/2025-02-01", "bob"):
        write(tmp_path / name / "T1c.nii.gz")
    for path, mask in {
        "r1/Schwannoma.nii": box(5, 20),
        "r2/schwannoma.nrrd": box(10, 25),
        "schwannoma@r3.nii": box(15, 30),
        "cochlea.nii": box(0, 0),
    }.items():
        write(tmp_path / "bob/masks" / path, mask)
    write(tmp_path / "cy/scan.nii")
    (tmp_path / "bob/T1c.nii.gz").rename(tmp_path / "bob/VS-SEG-002_t1c.nii.gz")
    cohort = find_cohort(VS, tmp_path)
    first, second, bob = cohort.cases
    assert first.patient == second.patient != bob.patient and not first.drawings
    assert cohort.problems == [("cy", "No image is named t1c.")]
    truth = truth_of(bob)
    assert same_voxels(majority(truth["schwannoma"]), box(10, 25))
    assert not sitk.GetArrayFromImage(majority(truth["cochlea"])).any()


@pytest.mark.parametrize(
    ("names", "numbers", "expected"),
    [
        (
            "A_t1ce A_t1 A_t2 A_flair A_seg",
            (1, 2, 4),
            {"enhancing": [4], "core": [1, 4], "flair": [1, 2, 4]},
        ),
        (
            "A-t1c A-t1n A-t2w A-t2f A-seg",
            (1, 2, 4),
            {"cavity": [4], "enhancing": [], "core": [1], "flair": [1, 2]},
        ),
        (
            "A_T1gd A_T1 A_T2 A_T2_FLAIR A_tumorMask",
            (3, 4),
            {"cavity": [4], "enhancing": [3], "core": [3], "flair": [3]},
        ),
    ],
)
def test_brats_numbering_before_and_after_2023(tmp_path, names, numbers, expected):
    *sequences, label_map = names.split()
    labels = sitk.NaryAdd([box(5 * n, 5 * n + 5) * n for n in numbers])
    for name in sequences:
        write(tmp_path / "HGG/A" / f"{name}.nii.gz")
    write(tmp_path / "HGG/A" / f"{label_map}.nii.gz", labels)
    (case,) = find_cohort(CAVITY, tmp_path).cases
    assert [case.images[name].name[:-7] for name in CAVITY.sequences] == sequences
    values = sitk.GetArrayFromImage(labels)
    found = {
        k: np.unique(values[sitk.GetArrayFromImage(majority(m)) > 0]).tolist()
        for k, m in truth_of(case).items()
    }
    assert found == expected


def test_only_the_tumours_label_map_is_read_and_only_as_it_is_numbered(tmp_path):
    numbered = box(5, 10) + box(10, 15) * 2 + box(15, 20) * 4
    for name, image in {
        "old/old_t1ce": IMAGE, "old/old_tumor_segmentation": numbered,
        "old/old_brain_seg": box(0, 50),
        "new/new-t1c": IMAGE, "new/new-t2f": IMAGE, "new/new-seg": numbered,
        "binary/t1c": IMAGE, "binary/seg": box(5, 10),
    }.items():  # fmt: skip
        write(tmp_path / f"{name}.nii.gz", image)
    write_series(tmp_path / "scanned", IMAGE)
    cohort = find_cohort(CAVITY, tmp_path)
    new, old = map(truth_of, cohort.cases)
    assert same_voxels(new["cavity"][""], box(15, 20)) and "cavity" not in old
    assert same_voxels(old["enhancing"][""], box(15, 20))
    assert [name for name, _ in cohort.problems] == ["binary", "scanned"]


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("P01/MR_20200101", "P01/MR_20210101", True),
        ("P02/P02_pre", "P02/P02_post", True),
        ("P03_preop", "P03_postop", True),
        ("Smith_preop", "Smith_postop", True),
        ("vs_scan_1", "vs_scan_2", False),
        ("P04/03-14-1995-MRI", "P04/04-02-1996-MRI", True),
        ("BraTS-GLI-00005-100", "BraTS-GLI-00005-101", True),
        ("sub-1/ses-a/anat", "sub-1/ses-b/anat", True),
        ("PatientID_0003/Timepoint_1", "PatientID_0003/Timepoint_2", True),
        ("HGG/BraTS19_2013_10_1", "HGG/BraTS19_2013_11_1", False),
        ("train/case-0001", "train/case-0002", False),
        ("scan_1", "scan_2", False),
    ],
)
def test_visits_are_told_from_patients(first, second, same):
    patients = {patient_named(name.split("/"), name.endswith("anat")) for name in (first, second)}
    assert (len(patients) == 1) == same


def test_an_nnunet_data_set(tmp_path):
    labels = {"background": 0, "edema": 1, "non-enhancing tumor": 2, "enhancing tumour": "3"}
    dataset = {
        "channel_names": {"0": "FLAIR", "1": "t1gd"},
        "labels": labels,
        "file_ending": ".nrrd",
    }
    for name in ("imagesTr/x_1_0000", "imagesTr/x_1_0001", "labelsTr/x_1"):
        write(tmp_path / f"{name}.nrrd")
    (tmp_path / "dataset.json").write_text(json.dumps(dataset))
    (case,) = find_cohort(CAVITY, tmp_path).cases
    assert case.images["t1c"].name == "x_1_0001.nrrd"
    assert {k: d.labels for k, (d,) in case.drawings.items()} == {
        "flair": (1, 2, 3),
        "core": (2, 3),
        "enhancing": (3,),
    }
    (tmp_path / "dataset.json").write_text(
        json.dumps(dataset | {"channel_names": {"0": "a", "1": "b"}})
    )
    with pytest.raises(BrainSegError, match="brainseg.json"):
        find_cohort(CAVITY, tmp_path)


def test_dicom_exports_with_their_rois_picked_by_pattern(tmp_path):
    rois = {
        "a": {"TV": box(5, 15), "Cochlea L": box(30, 34)},
        "b": {"GTV_L": box(5, 15), "GTV_R": box(30, 34)},
        "c": {"GTV": box(5, 15), "GTV+2mm": box(3, 17)},
        "d": {"Skull": box(0, 50)},
    }
    for patient, named in rois.items():
        phantoms.write_export(tmp_path / patient, IMAGE, named, patient)
    (tmp_path / "a/Thumbs.db").write_bytes(b"\0" * 300)
    cohort = find_cohort(
        VS, tmp_path, Picks(rois={"schwannoma": "tv, GTV*", "cochlea": "cochlea*"})
    )
    a, b, c = cohort.cases
    assert same_voxels(truth_of(a)["cochlea"][""], box(30, 34))
    assert truth_of(b).keys() == {"schwannoma"}
    assert same_voxels(truth_of(b)["schwannoma"][""], box(5, 15) | box(30, 34))
    with pytest.raises(BrainSegError, match="match one pattern and overlap"):
        truth_of(c)
    assert [name for name, _ in cohort.problems] == ["d/MR"] and "(Skull)" in cohort.problems[0][1]


def test_the_real_gammaplan_export(vs_dicom, vs_truth, data, tmp_path):
    shutil.copytree(vs_dicom, tmp_path / "patient")
    shutil.copy(data / "rtstruct/gammaplan-VS-SEG-001-on-t2.dcm", tmp_path / "patient")
    (case,) = find_cohort(VS, tmp_path).cases
    assert dice(truth_of(case)["schwannoma"][""], vs_truth) > 0.9


def test_contours_drawn_on_the_planning_ct_come_back_to_the_mr(data, tmp_path):
    labels = sitk.ReadImage(data / "heads/label-maps/head-20.nii.gz")
    mr = phantoms.scanned(phantoms.painted(labels), (1.2, 1.2, 2.0), noise=4)
    motion, centre = phantoms.rigid((9, 3, -5), (20, 90, -300)), phantoms.middle(mr) + (30, 0, 20)
    ct = phantoms.scanned(phantoms.painted(labels, True), (1.2, 1.2, 2.0), motion, 5, air=-1000)
    write_series(tmp_path / "p/mr", mr)
    phantoms.write_ct(tmp_path / "p/ct", ct)
    cavity = phantoms.ball(ct, motion.TransformPoint(centre.tolist()), 12)
    brainseg.export_rtstruct(tmp_path / "p/ct", {"Op cavity": cavity}, tmp_path / "p/RS.dcm")
    (case,) = find_cohort(CAVITY, tmp_path).cases
    assert np.linalg.norm(phantoms.centroid(truth_of(case)["cavity"][""]) - centre) < 1


def test_unreviewed_drafts_never_become_truth(sample, sample_dicom, tmp_path):
    brainseg.segment("vs", {"t1c": sample_dicom}, tmp_path / "case")
    shutil.copy(tmp_path / "case/rtstruct.dcm", sample_dicom)
    assert "own drafts" in find_cohort(VS, sample_dicom).problems[0][1]
    approved = pydicom.dcmread(sample_dicom / "rtstruct.dcm")
    approved.ApprovalStatus = "APPROVED"
    approved.save_as(sample_dicom / "rtstruct.dcm")
    assert find_cohort(VS, sample_dicom).cases[0].drawings
    write(tmp_path / "case/t1c.nii.gz", sample)
    assert "own drafts" in find_cohort(VS, tmp_path / "case").problems[0][1]


CLEAN = """case,patient,split,t1c,flair,cavity,mask_flair@ann,age
1,07,train,d/a.nii,d/b.nii,d/c.nii,,61
2,7,train,d/b.nii,,,d/c.nii,62
"""


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffOur cohort;;\r\n\r\n" + CLEAN.replace(",", ";").replace("\n", "\r\n;;;;;;;\r\n"),
        CLEAN.replace(",", "\t").replace("/", "\\").replace("train", " Training "),
        CLEAN.replace("case,patient,split,t1c", '"Case ID","Patient ID", Split ,T1+C').replace(
            ",,", ",n/a,"
        ),
        CLEAN.replace("mask_flair@ann", "FLAIR mask@Ann").replace("cavity", "Cavity"),
    ],
)
def test_a_manifest_as_people_save_it(tmp_path, text):
    for name in "abc":
        write(tmp_path / "d" / f"{name}.nii")
    (tmp_path / "cases.csv").write_text(text, newline="")
    cohort = find_cohort(CAVITY, tmp_path / "cases.csv")
    first, second = cohort.cases
    assert not cohort.problems and first.patient == second.patient and second.split == "train"
    assert first.images == {"t1c": tmp_path / "d/a.nii", "flair": tmp_path / "d/b.nii"}
    assert list(first.drawings) == ["cavity"] and list(second.drawings) == ["flair"]
    assert second.drawings["flair"][0].rater == "ann"


def test_a_manifests_mistakes_are_all_named(tmp_path):
    write(tmp_path / "a.nii")
    rows = [
        "case,split,t1c,schwannoma",
        "a,,a.nii,gone.nii",
        "b,holdout,a.nii,",
        "c,,a.nii",
        "d,,,a.nii",
        "e,,a.nii,",
        "E,,a.nii,",
    ]
    (tmp_path / "cases.csv").write_text("\n".join(rows))
    problems = find_cohort(VS, tmp_path / "cases.csv").problems
    causes = ("gone.nii", "'holdout'", "Line 4 has 3 cells", "t1c cell is empty", "Line 7 repeats")
    assert all(cause in text for cause, (_, text) in zip(causes, problems, strict=True))
    for content, cause in (
        (b"a,b\n1,2", "no row has a column named t1c"),
        ("t1c\né".encode("utf-16"), "CSV UTF-8"),
        (b"t1c,T1ce", "mean the same"),
    ):
        (tmp_path / "cases.csv").write_bytes(content)
        with pytest.raises(BrainSegError, match=cause):
            find_cohort(VS, tmp_path / "cases.csv")


def test_a_sites_own_ones_and_twos_are_not_taken_for_brats(tmp_path):
    write(tmp_path / "a/t1c.nii.gz")
    write(tmp_path / "a/seg.nii.gz", box(5, 10) + box(10, 15) * 2)
    assert "--label" in find_cohort(CAVITY, tmp_path).problems[0][1]


def test_a_manifest_says_who_was_operated_on_and_17_is_one_patient(tmp_path):
    sitk.WriteImage(noise(), tmp_path / "t1c.nii.gz")
    rows = [
        "case;patient;Operated;t1c",
        "a;17;Yes;t1c.nii.gz",
        "b;17.0;FALSE;t1c.nii.gz",
        "c;017,00;;t1c.nii.gz",
        "d;170;maybe;t1c.nii.gz",
    ]
    (tmp_path / "cases.csv").write_text("\n".join(rows))
    cohort = find_cohort(get_task("cavity"), tmp_path / "cases.csv", brainseg.Picks(operated=False))
    assert [(case.patient, case.operated) for case in cohort.cases] == [
        ("17", True),
        ("17", False),
        ("17", False),
    ]
    assert cohort.problems == [("d", "'maybe' is neither yes nor no.")]


def test_a_label_map_of_only_2_and_4_must_be_explained(tmp_path):
    (tmp_path / "a").mkdir()
    sitk.WriteImage(noise(), tmp_path / "a/t1c.nii.gz")
    sitk.WriteImage((noise() > 300) * 2 + (noise() > 600) * 2, tmp_path / "a/labels.nii.gz")
    assert "--label" in find_cohort(get_task("cavity"), tmp_path).problems[0][1]


def test_an_nnunet_data_set_that_lists_its_own_files(tmp_path):
    listed = {"x": {"images": ["scans/a.nrrd", str(tmp_path / "b.nrrd")], "label": "drawn.nrrd"}}
    dataset = {
        "channel_names": {"0": "FLAIR", "1": "t1gd"},
        "labels": {"background": 0, "cavity": 1},
    }
    (tmp_path / "dataset.json").write_text(
        json.dumps(dataset | {"file_ending": ".nrrd", "dataset": listed})
    )
    (case,) = find_cohort(CAVITY, tmp_path).cases
    assert case.images == {"flair": tmp_path / "scans/a.nrrd", "t1c": tmp_path / "b.nrrd"}
    assert case.drawings["cavity"][0].path == tmp_path / "drawn.nrrd"


def test_the_truth_may_be_another_programs_seg(sample_dicom, sample_truth):
    images = [pydicom.dcmread(path) for path in sorted(sample_dicom.iterdir())]
    kind = pydicom.sr.codedict.codes.SCT.Neoplasm
    highdicom.seg.Segmentation(
        images, sitk.GetArrayFromImage(sample_truth) > 0, "BINARY",
        [highdicom.seg.SegmentDescription(1, "Schwannoma", kind, kind, "MANUAL")],
        "1.2.8", 9, "1.2.9", 1, "Other", "Other", "1", "1",
    ).save_as(sample_dicom / "seg.dcm")  # fmt: skip
    (score,) = brainseg.evaluate("vs", sample_dicom).scores
    assert score.metrics.reference_cm3 == pytest.approx(volume_cm3(sample_truth))
    assert score.metrics.dice > 0.85
