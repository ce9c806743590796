"""What holds in every task: unfit inputs, limits, formats, and where the result may be written."""

import json
import os
import resource
import struct
import subprocess
import sys
import time

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.dataelem import RawDataElement

import brainseg
from brainseg import BrainSegError, CannotJudgeError
from brainseg.cli import main
from brainseg.core import limits
from brainseg.tasks.registry import TASKS
from builders import contents, dice, edit_series, noise, write_series
from faults import FAULTS

every_task = pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)


def samples(task):
    return {name: sitk.ReadImage(task.sample(name)) for name in ("t1c", *task.required)}


def command(task, inputs, out):
    return [
        "segment",
        task.key,
        "--input",
        *(f"{k}={v}" for k, v in inputs.items()),
        "--out",
        str(out),
    ]


@every_task
@pytest.mark.parametrize("fault", FAULTS)
def test_an_unfit_image_is_refused_by_the_function_and_the_command(task, fault, tmp_path, capsys):
    spoil, cause = FAULTS[fault]
    inputs = {name: spoil(image) for name, image in samples(task).items()}
    with pytest.raises(BrainSegError, match=cause):
        brainseg.segment(task.key, inputs)
    for name, image in inputs.items():
        sitk.WriteImage(image, tmp_path / f"{name}.nrrd")
    assert main(command(task, {n: tmp_path / f"{n}.nrrd" for n in inputs}, tmp_path / "out")) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not (tmp_path / "out").exists()


@pytest.mark.parametrize("task", ["vs", "cavity"])
def test_a_lone_flair_is_not_taken_for_the_t1c(data, task):
    with pytest.raises(CannotJudgeError, match="looks like a FLAIR"):
        brainseg.segment(task, {"t1c": data / "glioma/test/Brats18_CBICA_ASV_1/flair.nii.gz"})


@every_task
def test_the_result_depends_on_neither_axis_order_nor_format(task, tmp_path):
    generator, images = np.random.default_rng(len(task.key)), samples(task)
    expected = brainseg.segment(task.key, images)
    for form in ("dicom", "nii.gz", "mha"):
        inputs = {name: tmp_path / f"{name} é.{form}" for name in images}
        for name, image in images.items():
            order = "".join(
                generator.choice([*axis]) for axis in generator.permutation(["LR", "PA", "SI"])
            )
            image = sitk.DICOMOrient(image, order)
            write_series(inputs[name], image) if form == "dicom" else sitk.WriteImage(
                image, inputs[name]
            )
        before, out = contents(tmp_path), tmp_path / f"résultat {form}"
        assert main(command(task, inputs, out)) == 0
        assert before.items() <= contents(tmp_path).items()
        key = task.structures[0].key
        assert dice(expected.masks[key], sitk.ReadImage(out / f"masks/{key}.nii.gz")) > 0.995
        lesions = json.loads((out / "result.json").read_text())["structures"][key]["lesions"]
        assert lesions[0]["side"] == expected.lesions[key][0].side


def test_the_choice_from_an_exam_folder_is_shown_or_overruled(tmp_path, capsys):
    images, exam = samples(TASKS["gbm-dti"]), tmp_path / "exam"
    for number, (name, title) in enumerate(
        [("t1c", "T1 +C"), ("flair", "FLAIR ax"), ("flair", "FLAIR cor")], 1
    ):
        series = write_series(exam / str(number), images[name], title, StudyInstanceUID="1.2")
        edit_series(
            series, lambda dataset, _, number=number: setattr(dataset, "SeriesNumber", number)
        )
    segment = ["segment", "cavity", "--exam", str(exam), "--out", str(tmp_path / "out")]
    assert main(segment) == 0
    assert "FLAIR: series 3" in capsys.readouterr().out
    for choice in (["--series", "flair=2"], ["--flair", str(exam / "2")]):
        assert main([*segment, *choice]) == 0
        assert 'FLAIR: series 2 "FLAIR ax"' in capsys.readouterr().out
    assert main([*segment, "--series", "flair=9"]) == 1


def test_a_folder_that_cannot_be_written_is_named_before_any_work(sample, tmp_path, monkeypatch):
    def denied(path, *_, **__):  # the tests may run as root, whom no permission stops
        raise PermissionError(13, "Permission denied", str(path))

    monkeypatch.setattr(os, "mkdir", denied)
    with pytest.raises(BrainSegError, match="Cannot write to .*Permission denied"):
        brainseg.segment("vs", {"t1c": sample}, tmp_path / "out", progress=pytest.fail)


def refusal_within_2_gb(*arguments):
    def capped():
        resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)

    start = time.monotonic()
    program = [sys.executable, "-m", "brainseg", *map(str, arguments)]
    done = subprocess.run(program, capture_output=True, text=True, preexec_fn=capped)
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1, done.stderr
    assert time.monotonic() - start < 60  # reading any of them would take far longer
    return done.stderr


def test_too_many_voxels_are_refused_from_the_header(tmp_path):
    sitk.WriteImage(noise(), tmp_path / "huge.nii")
    with (tmp_path / "huge.nii").open("r+b") as file:
        file.seek(42)
        file.write(struct.pack("<3h", 4000, 4000, 4000))
    series = edit_series(
        write_series(tmp_path / "dicom", noise()),
        lambda d, _: d.update({"Rows": 30000, "Columns": 30000}),
    )
    for image in (tmp_path / "huge.nii", series):
        assert "the limit is 300,000,000" in refusal_within_2_gb(
            "segment", "vs", "--t1c", image, "--out", tmp_path / "out"
        )


def test_too_many_contour_points_are_refused(tmp_path):
    series, path = write_series(tmp_path / "exam", noise()), tmp_path / "rs.dcm"
    brainseg.export_rtstruct(series, {"a": noise() > 890}, path)
    dataset, points = pydicom.dcmread(path), b"1.5\\" * 3 * (limits.MAX_CONTOUR_POINTS + 1)
    dataset.ROIContourSequence[0].ContourSequence[0][0x30060050] = RawDataElement(
        pydicom.tag.Tag(0x30060050), None, len(points), points, 0, True, True
    )
    dataset.save_as(path)
    said = refusal_within_2_gb(
        "import-rtstruct", "--images", series, "--rtstruct", path, "--out", tmp_path / "out"
    )
    assert "limit of 5,000,000 contour points" in said
