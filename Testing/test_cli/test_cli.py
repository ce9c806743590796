import json
import re
import resource
import socket
import subprocess
import sys

import pydicom
import pytest
import SimpleITK as sitk

import brainseg
from brainseg.cli import main
from builders import contents, dciodvfy_errors, dice, noise, same_voxels, write_series


def command(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "brainseg", *map(str, arguments)],
        capture_output=True,
        text=True,
        **options,
    )


def test_the_demo_is_offline_and_says_that_it_is_simulated(
    tmp_path, capsys, monkeypatch, sample_truth
):
    monkeypatch.setattr(socket.socket, "connect", None)
    out = tmp_path / "démo 1"
    for _ in range(2):
        assert main(["demo", "--out", str(out)]) == 0
    assert "simulated" in capsys.readouterr().out
    assert dice(sitk.ReadImage(out / "masks/schwannoma.nii.gz"), sample_truth) > 0.9
    assert "SIMULATED" in str(pydicom.dcmread(out / "rtstruct.dcm").PatientName)
    assert dciodvfy_errors(out / "rtstruct.dcm") == []


def test_export_and_import(tmp_path, sample_dicom, sample_truth):
    sitk.WriteImage(sample_truth, mask := tmp_path / "a=b.nii.gz")
    images = ["--images", sample_dicom]
    assert not command(
        "export-rtstruct",
        *images,
        "--mask",
        f"A={mask}",
        "--mask",
        f"B={mask}",
        "--out",
        tmp_path / "rs.dcm",
    ).returncode
    assert not command(
        "import-rtstruct", *images, "--rtstruct", tmp_path / "rs.dcm", "--out", tmp_path / "back"
    ).returncode
    assert all(
        same_voxels(sample_truth, sitk.ReadImage(tmp_path / f"back/{name}.nii.gz")) for name in "AB"
    )


def test_a_mask_from_another_patients_result_is_refused(sample, sample_dicom, tmp_path):
    brainseg.segment("vs", {"t1c": sample_dicom}, tmp_path / "result")
    other, mask = (
        write_series(tmp_path / "other", sample, PatientID="T2"),
        tmp_path / "result/masks/schwannoma.nii.gz",
    )
    with pytest.raises(brainseg.BrainSegError, match="not all of one patient"):
        brainseg.export_rtstruct(other, {"GTV": mask}, tmp_path / "rs.dcm")
    with pytest.raises(brainseg.BrainSegError, match="not all of one patient"):
        brainseg.plan("vs", other, {"schwannoma": mask})


def assert_refused(source, cause, tmp_path):
    done = command("segment", "vs", "--t1c", source, "--out", tmp_path / "new" / "out")
    assert done.returncode == 1
    assert done.stderr.startswith("Error: ") and done.stderr.count("\n") == 1, done.stderr
    assert cause in done.stderr
    assert not (tmp_path / "new").exists() and not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("absent", lambda path: None, "no file or folder"),
        ("folder", lambda path: path.mkdir(), "no DICOM images"),
        ("empty.nii.gz", lambda path: path.touch(), "empty, damaged"),
        ("text.mha", lambda path: path.write_text("hello"), "damaged"),
        ("text.nii", lambda path: path.write_text("hello" * 200), "damaged"),
        ("notes.txt", lambda path: path.write_text("hello"), "not a DICOM"),
        ("flat.nrrd", lambda path: sitk.WriteImage(noise()[:, :, 0], path), "2D"),
        ("slice", lambda path: write_series(path, noise((1, 40, 50))), "2D"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(tmp_path, name, make, cause):
    make(tmp_path / name)
    assert_refused(tmp_path / name, cause, tmp_path)


def test_a_real_ct_is_refused_as_dicom_and_as_nifti(tmp_path, unpack):
    folder = unpack("dicom/head-ct-gantry-tilt")
    assert_refused(folder, "is a CT", tmp_path)
    sitk.WriteImage(sitk.ReadImage(sorted(map(str, folder.rglob("*.dcm")))), tmp_path / "ct.nii")
    assert_refused(tmp_path / "ct.nii", "looks like a CT", tmp_path)


def test_a_write_that_fails_leaves_the_earlier_result(tmp_path, sample_dicom):
    arguments = ("segment", "vs", "--t1c", sample_dicom, "--out", tmp_path / "out")
    assert command(*arguments).returncode == 0
    before = contents(tmp_path)
    done = command(
        *arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
    )
    assert (
        done.returncode == 1
        and "Error: Cannot write" in done.stderr
        and "Traceback" not in done.stderr
    )
    assert contents(tmp_path) == before


def test_progress_is_reported_and_raising_cancels(tmp_path, sample):
    seen = []
    result = brainseg.segment(
        "vs", {"t1c": sample}, tmp_path / "out", progress=lambda share, _: seen.append(share)
    )
    assert seen == sorted(seen) and (seen[0], seen[-1]) == (0, 1)
    assert json.loads((tmp_path / "out/result.json").read_text())["device"] == result.device

    def cancel(share, _doing):
        if share > 0.8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        brainseg.segment("vs", {"t1c": sample}, tmp_path / "cancelled", progress=cancel)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "Missing input: T1 with contrast"),
        (["--t1c", "a", "--input", "flair=b"], "does not use flair"),
        (["--t1c", "a", "--input", "T1C=b"], "twice"),
    ],
)
def test_the_model_decides_the_inputs(tmp_path, capsys, options, cause):
    assert main(["segment", "vs", *options, "--out", str(tmp_path)]) == 1
    assert cause in capsys.readouterr().err


def test_a_mask_from_another_exam_of_the_patient_is_refused(sample, sample_dicom, tmp_path):
    later = write_series(tmp_path / "later", sitk.CyclicShift(sample, [6, 0, 0]))
    denoised = sitk.SmoothingRecursiveGaussian(sample, 0.5)
    for name, t1c in (("dicom", sample_dicom), ("filtered", denoised)):
        brainseg.segment("vs", {"t1c": t1c}, tmp_path / name)
        masks = {"schwannoma": tmp_path / name / "masks/schwannoma.nii.gz"}
        assert brainseg.export_rtstruct(sample_dicom, masks, tmp_path / f"{name}.dcm") == []
        with pytest.raises(brainseg.BrainSegError, match="drawn on another image"):
            brainseg.export_rtstruct(later, masks, tmp_path / "rs.dcm")
        with pytest.raises(brainseg.BrainSegError, match="drawn on another image"):
            brainseg.plan("vs", later, masks)


def test_verbose_logs_each_step_and_itks_complaints_without_a_name(tmp_path, sample_dicom):
    done = command("segment", "vs", "--t1c", sample_dicom, "--out", tmp_path / "Doe", "--verbose")
    assert "Finding the head took" in done.stderr and not re.search("Doe|Test|Case", done.stderr)
    (tmp_path / "Doe.mha").write_text("hello")
    done = command(
        "--verbose", "segment", "vs", "--t1c", tmp_path / "Doe.mha", "--out", tmp_path / "x"
    )
    logged = [line for line in done.stderr.splitlines() if line.startswith("brainseg.native")]
    assert logged and "Doe" not in "".join(logged)


def test_a_series_description_cannot_command_the_terminal(tmp_path, capsys):
    for name in "ab":
        write_series(tmp_path / "exam" / name, noise(), "\x1b[2J\x1b]0;title\x07")
    assert (
        main(["segment", "vs", "--t1c", str(tmp_path / "exam"), "--out", str(tmp_path / "out")])
        == 1
    )
    said = capsys.readouterr().err
    assert "[2J" in said and not re.search("[\x1b\x07]", said)
