"""Sequences are known by their pixels, whatever they are called."""

import json

import pytest
import SimpleITK as sitk

import brainseg
from brainseg import BrainSegError, Extras, Picks
from brainseg.io.dicom.hints import hints_of
from brainseg.io.scan import read_series
from brainseg.tasks.registry import get_task
from brainseg.workflows.cases.find import exam_inputs
from builders import edit_series, noise, write_series

pytestmark = pytest.mark.usefixtures("remembered_networks")

STUDY = {"StudyInstanceUID": "1.2.3", "FrameOfReferenceUID": "1.2.4"}
SEQUENCES = ("t1", "t2", "flair", "t1c")


@pytest.fixture(scope="module")
def images(data):
    return {
        name: sitk.ReadImage(data / f"postop/test/PGBM-003/{name}.nii.gz") for name in SEQUENCES
    }


def write_exam(folder, *series):
    """Each series is an image, its description, and perhaps more fields. They count from 1."""
    for number, (image, description, *more) in enumerate(series, 1):
        fields = {"SeriesNumber": number, "ImageType": ["ORIGINAL", "PRIMARY"], **dict(*more)}
        written = write_series(folder / str(number), image, description, **STUDY)
        edit_series(written, lambda dataset, _, fields=fields: dataset.update(fields))
    return folder


def chosen(folder, task="cavity", pins=None, **extras):
    inputs = exam_inputs(get_task(task), folder, None, Picks(pins or {}), "cpu", Extras(**extras))
    return {name: getattr(each, "series", each).number for name, each in inputs.items()}


@pytest.mark.parametrize(
    "descriptions",
    [
        ("", "", "", ""),
        ("T1 post Gd", "FLAIR", "T2 TSE", "T1 pre"),
        ("T1 zonder Gd", "Ax T2 PROPELLER", "tirm da-fl", "3D TFE"),
        ("造影前", "横断 2", "水抑制", "造影後"),
    ],
)
def test_descriptions_are_only_hints(images, descriptions, tmp_path):
    write_exam(tmp_path, *zip(images.values(), descriptions, strict=True))
    assert chosen(tmp_path) == {"t1": "1", "t2": "2", "flair": "3", "t1c": "4"}


def test_an_archives_export_with_derived_series_and_repeats(images, tmp_path):
    t1, t2, flair, t1c = (sitk.Cast(image, sitk.sitkInt16) for image in images.values())
    write_exam(
        tmp_path,
        (t1, "T1pre_reg"),
        (t1c - t1, "dT1"),
        (t1c[:, :, 8:14], "T1 post, repeated slab"),
        (t1c, "T1post"),
        (t1c, "T1post MPR", {"ImageType": ["DERIVED", "SECONDARY"]}),
        (t2, "Ax T2* GRE"),
        (
            flair,
            "pd+t2_tse",
            {
                "SeriesInstanceUID": "1.2.7",
                "SeriesNumber": 7,
                "EchoTime": 12,
                "RepetitionTime": 3000,
                "ScanningSequence": "SE",
            },
        ),
        (
            t2,
            "pd+t2_tse",
            {
                "SeriesInstanceUID": "1.2.7",
                "SeriesNumber": 7,
                "EchoTime": 96,
                "RepetitionTime": 3000,
                "ScanningSequence": "SE",
            },
        ),
        (noise(), "FLAIR"),
    )
    assert chosen(tmp_path) == {"t1c": "4", "t1": "1", "t2": "7.2"}
    assert chosen(tmp_path, pins={"t1c": "*MPR"})["t1c"] == "5"
    with pytest.raises(BrainSegError, match="No brain was found"):
        chosen(tmp_path, "gbm-dti")


def test_a_plain_t1_is_never_the_t1c_unless_the_user_says_so(images, tmp_path):
    write_exam(tmp_path, (images["t1"], "T1 Dotarem"), (images["flair"], "FLAIR"))
    for task in ("cavity", "vs"):
        with pytest.raises(BrainSegError, match="no contrast agent shows in any T1"):
            chosen(tmp_path, task)
    assert chosen(tmp_path, contrast_confirmed=True)["t1c"] == "1"


def test_python_and_a_cohort_choose_as_the_command_does_and_a_site_can_pin(
    images, tmp_path, monkeypatch
):
    exam = write_exam(
        tmp_path / "cohort/a", (images["t1c"], "A"), (images["t1c"], "B"), (images["t1"], "T1 +C")
    )
    assert brainseg.segment("cavity", {"t1c": exam}).reference.series.number == "2"
    (tmp_path / "site.toml").write_text('[series]\nT1c = ["nothing", "a"]')
    monkeypatch.setenv("BRAINSEG_SITE", str(tmp_path / "site.toml"))
    (outcome,) = brainseg.segment_cohort("cavity", exam.parent, tmp_path / "out")
    inputs = json.loads((outcome.folder / "result.json").read_text())["inputs"]
    assert {name: each["series_number"] for name, each in inputs.items()} == {"t1c": "1", "t1": "3"}


@pytest.mark.parametrize(
    ("fields", "timed"),
    [
        (
            {
                "RepetitionTime": 2300,
                "EchoTime": 3,
                "InversionTime": 900,
                "ScanningSequence": ["GR", "IR"],
            },
            "t1",
        ),
        ({"RepetitionTime": 8, "EchoTime": 3, "FlipAngle": 12, "ScanningSequence": "GR"}, "t1"),
        ({"RepetitionTime": 550, "EchoTime": 10, "ScanningSequence": "SE"}, "t1"),
        ({"RepetitionTime": 9000, "EchoTime": 120, "InversionTime": 2500}, "flair"),
        ({"RepetitionTime": 4000, "EchoTime": 100}, "t2"),
        ({"RepetitionTime": 6, "EchoTime": 2.6, "FlipAngle": 55, "ScanningSequence": "GR"}, None),
        (
            {"RepetitionTime": 700, "EchoTime": 20, "FlipAngle": 20, "ScanningSequence": "GR"},
            "other",
        ),
        ({"ImageType": ["DERIVED", "PRIMARY", "DIFFUSION", "ADC"]}, "other"),
        ({"ImageType": ["DERIVED", "PRIMARY", "DIXON", "F"]}, "other"),
    ],
)
def test_timing_and_type(fields, timed, tmp_path):
    assert hints_of(read_series(write_exam(tmp_path, (noise(), "", fields)))).timed == timed
