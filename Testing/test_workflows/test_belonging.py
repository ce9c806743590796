"""A contour belongs to its exam, and a target to its sources."""

import json
import re
import shutil
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import slicerio
from scipy import ndimage

import brainseg
import phantoms
from brainseg import BrainSegError, Extras
from brainseg.cli import main
from brainseg.core.stamps import STAMP_FIELD, read_stamp
from brainseg.io.dicom.objects import embedded_record
from brainseg.io.result_folder import read_record
from brainseg.planning.margins import grown
from brainseg.tasks.registry import get_task
from builders import (
    RELEASED,
    contents,
    dice,
    edit_mask,
    holds,
    like,
    moved,
    same_voxels,
    write_series,
)

pytestmark = pytest.mark.usefixtures("remembered_networks")
ELSEWHERE = "drawn on another image"


@pytest.fixture
def result(planned, tmp_path):
    return shutil.copytree(planned[1], tmp_path / "result")


@pytest.fixture(scope="module")
def moved_exam(operated_image, tmp_path_factory):
    """The same pixels, 15 mm off and in a new frame."""
    return write_series(
        tmp_path_factory.mktemp("moved"), moved(operated_image, np.eye(3), (15, 0, 0))
    )


def copied_out(path, tmp_path):
    (tmp_path / "elsewhere").mkdir(exist_ok=True)
    return Path(shutil.copy(path, tmp_path / "elsewhere"))


def refusal(capsys, *arguments):
    assert main(list(map(str, arguments))) == 1
    return capsys.readouterr().err


def half_of(mask):
    values = sitk.GetArrayFromImage(mask)
    values[: int(np.argwhere(values)[:, 0].mean()) + 1] = 0
    return like(mask, values)


def test_every_file_carries_the_record_and_none_names_the_patient(planned):
    made, folder = planned
    comment = nibabel.load(folder / "masks/ctv.nii.gz").header.extensions[0].get_content().decode()
    tags = slicerio.read_segmentation(folder / "segmentation.seg.nrrd")["segments"][0]["tags"]
    records = [
        read_stamp(comment, "")[1],
        read_stamp(tags[STAMP_FIELD], "")[1],
        embedded_record(pydicom.dcmread(folder / "rtstruct.dcm"), ""),
        replace(read_record(folder), seconds={}),
    ]
    assert all(record == records[0] for record in records)
    assert records[0].structures["ptv"].made_from["ctv"] == made.checksums["ctv"]
    frame = pydicom.dcmread(folder / "rtstruct.dcm").FrameOfReferenceUID
    assert not re.search(f'(?i)test.case|"T1"|{frame}', (folder / "result.json").read_text())


@pytest.mark.parametrize("name", ["segmentation.seg.nrrd", "masks/cavity.nii.gz"])
def test_a_copied_file_stays_with_its_exam(
    result, operated_image, operated_dicom, moved_exam, tmp_path, capsys, name
):
    copy = copied_out(result / name, tmp_path)
    masks = ["--masks", copy] if copy.suffix == ".nrrd" else ["--mask", f"cavity={copy}"]
    mirrored = like(operated_image, sitk.GetArrayFromImage(operated_image)[..., ::-1])
    sitk.WriteImage(mirrored, tmp_path / "another.nii.gz")
    stranger = write_series(tmp_path / "stranger", operated_image, PatientID="T2")
    for exam, cause in (
        (stranger, "not all of one patient"),
        (moved_exam, ELSEWHERE),
        (tmp_path / "another.nii.gz", ELSEWHERE),
    ):
        assert cause in refusal(
            capsys, "plan", "cavity", "--t1c", exam, *masks, "--out", tmp_path / "out"
        )
    assert not (tmp_path / "out").exists()
    for exam in (operated_dicom, sitk.DICOMOrient(operated_image, "ASR")):
        again = brainseg.plan("cavity", exam, copy if copy.suffix == ".nrrd" else {"cavity": copy})
        assert again.record.structures["cavity"].drawn_by == "model"


def test_export_on_a_moved_exam_is_refused(planned, result, moved_exam, tmp_path, capsys):
    mask, out = result / "masks/cavity.nii.gz", tmp_path / "rs.dcm"
    for file in (mask, copied_out(mask, tmp_path)):
        command = ["export-rtstruct", "--images", moved_exam, "--mask", f"A={file}", "--out", out]
        assert ELSEWHERE in refusal(capsys, *command, "--same-frame")
    with pytest.raises(BrainSegError, match=ELSEWHERE):
        brainseg.export_rtstruct(moved_exam, {"A": planned[0].masks["cavity"]}, out)
    assert not out.exists()


def test_a_result_of_the_first_release_is_not_exported_on_a_moved_exam(
    sample, sample_dicom, tmp_path
):
    result = shutil.copytree(RELEASED / "result-format-1", tmp_path / "result")
    masks = {"A": result / "masks/schwannoma.nii.gz"}
    shifted = write_series(tmp_path / "shifted", moved(sample, np.eye(3), (15, 0, 0)))
    with pytest.raises(BrainSegError, match="does not lie on the grid"):
        brainseg.export_rtstruct(shifted, masks, tmp_path / "rs.dcm")
    assert brainseg.export_rtstruct(sample_dicom, masks, result / "rtstruct.dcm") == []
    with pytest.raises(BrainSegError, match=ELSEWHERE):  # its RTSTRUCT now shows the frame
        brainseg.export_rtstruct(write_series(tmp_path / "new", sample), masks, tmp_path / "rs.dcm")


def test_another_programs_mask_needs_the_grid_or_the_users_word(operated_dicom, tmp_path, capsys):
    truth = sitk.ReadImage(get_task("cavity").sample("truth"))
    sitk.WriteImage(sitk.DICOMOrient(truth, "SAL"), turned_axes := tmp_path / "turned.nii.gz")
    sitk.WriteImage(truth[10:, 10:], cropped_mask := tmp_path / "cropped.nii.gz")
    for command in (["export-rtstruct", "--images"], ["plan", "cavity", "--t1c"]):
        command += [str(operated_dicom), "--out", str(tmp_path / command[0]), "--mask"]
        assert main([*command, f"cavity={turned_axes}"]) == 0
        assert "--same-frame" in refusal(capsys, *command, f"cavity={cropped_mask}")
        assert main([*command, f"cavity={cropped_mask}", "--same-frame"]) == 0


def test_an_untouched_copy_takes_the_margin_asked_for(result, operated_dicom, tmp_path):
    copy = copied_out(result / "segmentation.seg.nrrd", tmp_path)
    narrow = Extras(targets="estro-eano", ctv_margin_mm=5)
    made = brainseg.plan("cavity", operated_dicom, copy, extras=narrow)
    assert holds(grown(made.masks["gtv"], 5), made.masks["ctv"])
    assert dice(made.masks["ctv"], grown(made.masks["gtv"], 5)) > 0.9
    edit_mask(result / "masks/ctv.nii.gz", lambda mask: grown(mask, 2))
    with pytest.raises(BrainSegError, match="cannot take a margin of 5 mm"):
        brainseg.plan("cavity", operated_dicom, result / "masks", extras=narrow)


@pytest.mark.parametrize("keeps_header", [True, False])
def test_targets_follow_a_cavity_that_was_cut_down(
    planned, result, operated_dicom, tmp_path, capsys, keeps_header
):
    for key in ("cavity", "core", "enhancing"):
        if keeps_header:
            edit_mask(result / f"masks/{key}.nii.gz", half_of)
        else:
            sitk.WriteImage(
                half_of(sitk.ReadImage(result / f"masks/{key}.nii.gz")),
                result / f"masks/{key}.nii.gz",
            )
    ptv = ["--mask", f"PTV={result / 'masks/ptv.nii.gz'}", "--out", tmp_path / "rs.dcm"]
    assert "was made before" in refusal(capsys, "export-rtstruct", "--images", operated_dicom, *ptv)
    made = brainseg.plan("cavity", operated_dicom, result / "masks")
    assert made.volumes_cm3["gtv"] < 0.6 * planned[0].volumes_cm3["gtv"]
    assert made.volumes_cm3["ptv"] < 0.9 * planned[0].volumes_cm3["ptv"]
    assert holds(made.masks["gtv"], made.masks["cavity"])


def test_an_edit_that_keeps_volume_and_centre_is_seen(result, operated_dicom):
    def swap(mask):
        values = sitk.GetArrayFromImage(mask)
        z, y, _ = np.argwhere(values).mean(0).astype(int)
        row = np.flatnonzero(values[z, y])
        values[z, y, [row[0], row[-1]]], values[z, y, [row[0] - 1, row[-1] + 1]] = 0, 1
        return like(mask, values)

    edit_mask(result / "masks/ctv.nii.gz", swap)
    made = brainseg.plan(
        "cavity", operated_dicom, result / "masks", extras=Extras(targets="estro-eano")
    )
    assert same_voxels(made.masks["ctv"], sitk.ReadImage(result / "masks/ctv.nii.gz"))
    assert made.record.structures["ctv"].drawn_by == "person"


def test_the_user_is_told_of_a_lesion_erased_from_enhancing_alone(result, operated_dicom, tmp_path):
    edit_mask(result / "masks/enhancing.nii.gz", lambda mask: mask * 0)
    source = result / "masks"
    for name in ("first", "second"):
        made = brainseg.plan("cavity", operated_dicom, source, source := tmp_path / name)
        assert [f.structure for f in made.findings if f.code == "edit_not_in_gtv"] == ["core"]


def test_a_ctv_smaller_than_its_gtv_is_not_exported(planned, operated_dicom, tmp_path, capsys):
    gtv = planned[0].masks["gtv"]
    for name, mask in (("gtv", gtv), ("ctv", half_of(gtv))):
        sitk.WriteImage(mask, tmp_path / f"{name}.nii.gz")
    masks = [f"GTV={tmp_path / 'gtv.nii.gz'}", f"CTV_6000={tmp_path / 'ctv.nii.gz'}"]
    said = refusal(
        capsys,
        "export-rtstruct",
        "--images",
        operated_dicom,
        "--mask",
        *masks,
        "--out",
        tmp_path / "rs.dcm",
    )
    assert "GTV lies outside CTV_6000" in said


def test_a_result_gives_way_only_to_its_own_patient(sample, sample_dicom, tmp_path):
    out, another = tmp_path / "out", sitk.CyclicShift(sample, [3, 0, 0])
    for first, second in (
        (sample_dicom, write_series(tmp_path / "b", sample, PatientID="T2")),
        (sample, another),
    ):
        shutil.rmtree(out, ignore_errors=True)
        brainseg.segment("vs", {"t1c": first}, out)
        before = contents(out)
        with pytest.raises(BrainSegError, match="another patient or exam"):
            brainseg.segment("vs", {"t1c": second}, out)
        assert contents(out) == before


def test_a_draft_does_not_replace_a_plan_from_edits(sample, sample_truth, tmp_path):
    brainseg.plan("vs", sample, {"schwannoma": sample_truth}, tmp_path)
    with pytest.raises(BrainSegError, match="holds edited structures"):
        brainseg.segment("vs", {"t1c": sample}, tmp_path)
    assert same_voxels(sitk.ReadImage(tmp_path / "masks/schwannoma.nii.gz"), sample_truth)


def test_images_far_apart_in_time_must_be_confirmed(
    operated_dicom, operated_image, tmp_path, capsys
):
    flair = sitk.ReadImage(get_task("cavity").sample("flair"))
    old = write_series(tmp_path / "flair", flair, "FLAIR", StudyDate="20220301")
    late = write_series(tmp_path / "late", operated_image, StudyDate="20240917")
    command = ["segment", "cavity", "--t1c", str(operated_dicom), "--out", str(tmp_path / "out")]
    assert "731 days before" in refusal(capsys, *command, "--flair", old)
    assert "200 days after" in refusal(capsys, *command, "--planning-image", late)
    assert main([*command, "--flair", str(old), "--confirm-dates"]) == 0
    report = (tmp_path / "out/report.html").read_text()
    assert "FLAIR 2022-03-01" in report and "731 days before" in report


def test_only_our_own_result_json_counts(result, operated_dicom, tmp_path):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/result.json").write_text('{"accuracy": 0.9}')
    sitk.WriteImage(
        sitk.ReadImage(result / "masks/cavity.nii.gz"), mask := tmp_path / "theirs/cavity.nii.gz"
    )
    assert brainseg.export_rtstruct(operated_dicom, {"A": mask}, tmp_path / "rs.dcm") == []
    record = json.loads((result / "result.json").read_text())
    del record["structures"]["core"]["method"]
    (result / "result.json").write_text(json.dumps(record))
    with pytest.raises(BrainSegError, match="damaged: 'method' is missing"):
        brainseg.plan("cavity", operated_dicom, result)


@pytest.mark.parametrize("seed", range(3))
def test_any_order_of_steps_exports_right_targets_or_is_refused(
    seed, result, operated_dicom, moved_exam, tmp_path
):
    generator, masks, exported = np.random.default_rng(seed), result / "masks", 0
    centre = phantoms.centroid(sitk.ReadImage(masks / "cavity.nii.gz"))
    edits = {
        "grow": lambda mask: mask | phantoms.ball(mask, centre + generator.normal(0, 9, 3), 4),
        "cut": half_of,
        "shift": lambda mask: sitk.CyclicShift(mask, [0, 2, 0]),
    }
    steps = generator.choice(
        ["edit", "copy", "move", "plan", "export", "segment"], 9, p=[0.3, 0.1, 0.15, 0.2, 0.2, 0.05]
    )
    for number, step in enumerate(["export", *steps, "plan"]):
        out = tmp_path / f"step-{number}"
        if step == "edit":
            key = generator.choice(["cavity", "cavity", "core", "ctv", "ptv"])
            edit_mask(masks / f"{key}.nii.gz", edits[generator.choice(list(edits))])
        elif step == "copy":
            masks = shutil.copytree(masks, out)
        elif step == "segment":
            brainseg.segment("cavity", {"t1c": operated_dicom}, out, extras=Extras(targets="eortc"))
            masks = out / "masks"
        else:
            exam = moved_exam if step == "move" else operated_dicom
            files = {file.name[:-7]: file for file in masks.iterdir()}
            standing = {key: sitk.ReadImage(file) for key, file in files.items()}
            try:
                if step == "plan" or (step == "move" and generator.random() < 0.5):
                    brainseg.plan("cavity", exam, masks, out)
                    masks = out / "masks"
                else:
                    brainseg.export_rtstruct(exam, files, out / "rtstruct.dcm")
            except BrainSegError:
                assert not (out / "rtstruct.dcm").exists()
                continue
            assert step != "move"
            back = brainseg.import_rtstruct(exam, out / "rtstruct.dcm", out / "back")
            gtv, ctv, ptv = (
                sitk.ReadImage({n.lower(): f for n, f in back}[k]) for k in ("gtv", "ctv", "ptv")
            )
            tumour = standing["cavity"] | standing["core"] | standing["enhancing"]
            planes = map(ndimage.binary_fill_holes, sitk.GetArrayFromImage(tumour))
            assert holds(gtv, tumour) and holds(like(tumour, np.uint8([*planes])), gtv)
            assert holds(ctv, gtv) and holds(ptv, ctv)
            exported += 1
    assert exported


@pytest.mark.parametrize("route", ["from within", "copied", "segmentation"])
def test_a_stale_target_is_seen_wherever_its_sources_lie(
    planned, result, operated_dicom, tmp_path, monkeypatch, route
):
    folder = result / "masks"
    if route == "segmentation":
        layers = sitk.ReadImage(result / "segmentation.seg.nrrd")
        layers.SetOrigin(np.add(layers.GetOrigin(), layers.GetSpacing()).tolist())
        sitk.WriteImage(layers, result / "segmentation.seg.nrrd")
    else:
        folder = shutil.copytree(folder, tmp_path / "edited") if route == "copied" else folder
        sitk.WriteImage(half_of(planned[0].masks["cavity"]), folder / "cavity.nii.gz")
    monkeypatch.chdir(folder)
    with pytest.raises(BrainSegError, match="was made before"):
        brainseg.export_rtstruct(operated_dicom, {"PTV_6000": "ptv.nii.gz"}, tmp_path / "out.dcm")


def test_targets_that_come_back_in_an_rtstruct_follow_an_edit(planned, operated_dicom, tmp_path):
    files = brainseg.import_rtstruct(operated_dicom, planned[1] / "rtstruct.dcm", tmp_path / "back")
    for tumour in (file for name, file in files if name not in ("GTV", "CTV", "PTV")):
        sitk.WriteImage(half_of(sitk.ReadImage(tumour)), tumour)
    again = brainseg.plan("cavity", operated_dicom, tmp_path / "back")
    assert again.volumes_cm3["ptv"] < 0.9 * planned[0].volumes_cm3["ptv"]


@pytest.mark.parametrize(
    ("radii", "is_sound"),
    [
        ({"GTV1": 9, "CTV1": 6}, False),
        ({"GTVp": 9, "CTV": 6}, False),
        ({"GTV": 9, "CTV_High": 6}, False),
        ({"CTV_6000": 9, "PTV_5400": 15, "PTV_6000": 6}, False),
        ({"CTV_5400": 12, "CTV_6000": 6, "PTV_6000": 9, "PTV_5400": 15}, True),
        ({"CTV_5400": 12, "PTV_6000": 9}, True),
    ],
)
def test_targets_under_any_name_must_nest(
    operated_image, operated_dicom, tmp_path, radii, is_sound
):
    centre = operated_image.TransformIndexToPhysicalPoint((50, 50, 30))
    masks = {name: phantoms.ball(operated_image, centre, mm) for name, mm in radii.items()}
    with nullcontext() if is_sound else pytest.raises(BrainSegError, match="lies outside"):
        brainseg.export_rtstruct(operated_dicom, masks, tmp_path / "out.dcm")
    assert (tmp_path / "out.dcm").exists() == is_sound


def test_a_planning_mask_that_lost_its_record_stays_off_the_mr(sample, sample_dicom, tmp_path):
    extras = Extras(planning_image=moved(sample, np.eye(3), (6, 0, 0)))
    made = brainseg.segment("vs", {"t1c": sample_dicom}, tmp_path / "a", extras=extras)
    click = brainseg.Click("schwannoma", made.lesions["schwannoma"][0].centre_lps_mm)
    again = brainseg.correct(made, [click], tmp_path / "a")
    assert np.array_equal(again.planning.from_reference, made.planning.from_reference)
    path = tmp_path / "a/planning/masks/schwannoma.nii.gz"
    sitk.WriteImage(sitk.ReadImage(path), path)
    with pytest.raises(BrainSegError, match="lies on the planning image"):
        brainseg.export_rtstruct(sample_dicom, {"GTV": path}, tmp_path / "out.dcm")


def test_clicks_and_edits_outlive_a_later_draft(sample, sample_truth, tmp_path):
    draft = brainseg.segment("vs", {"t1c": sample})
    click = brainseg.Click("schwannoma", tuple(phantoms.centroid(sample_truth)), adds=False)
    brainseg.correct(draft, [click], tmp_path / "clicked")
    brainseg.plan("vs", sample, {"schwannoma": sample_truth}, tmp_path / "edited")
    for folder in ("clicked", "edited"):
        with pytest.raises(BrainSegError, match="holds edited structures"):
            brainseg.plan("vs", sample, draft.masks, tmp_path / folder)
