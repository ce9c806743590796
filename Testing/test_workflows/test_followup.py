import csv
from datetime import date

import numpy as np
import pytest
import SimpleITK as sitk

import brainseg
import phantoms
from brainseg import BrainSegError, Exam
from brainseg.cli import main
from brainseg.core.dates import parse_date
from brainseg.io.scan import read_series
from brainseg.tasks.registry import get_task
from builders import RELEASED, like, write_series

pytestmark = pytest.mark.usefixtures("remembered_networks")


def grown_exam(image, truth, percent, seed):
    """The tumour swells and pushes its surroundings aside. Then the patient is scanned anew."""
    generator = np.random.default_rng(seed)
    points = sitk.PhysicalPointSource(
        sitk.sitkVectorFloat64,
        image.GetSize(),
        image.GetOrigin(),
        image.GetSpacing(),
        image.GetDirection(),
    )
    offset = sitk.GetArrayFromImage(points) - phantoms.centroid(truth)
    reach = np.clip((34 - np.linalg.norm(offset, axis=-1, keepdims=True)) / 16, 0, 1)
    field = like(image, offset * reach * ((1 + percent / 100) ** (-1 / 3) - 1))
    swollen = sitk.Resample(
        sitk.Cast(image, sitk.sitkFloat32), sitk.DisplacementFieldTransform(field), sitk.sitkBSpline
    )
    motion = phantoms.rigid(
        generator.normal(0, 4, 3), generator.normal(0, 20, 3), phantoms.middle(image)
    )
    return phantoms.scanned(swollen, (0.8, 0.8, 1.0), motion, generator.uniform(1, 4), seed)


def test_growth_is_measured_within_five_points(sample, sample_truth, tmp_path, capsys):
    days = {0: "20230110", 10: "20230710", 20: "20240110", 50: "20250110"}
    exams = [
        str(
            write_series(
                tmp_path / day, grown_exam(sample, sample_truth, percent, percent), StudyDate=day
            )
        )
        for percent, day in days.items()
    ]
    assert main(["followup", "vs", *exams[::-1], "--out", str(tmp_path / "out")]) == 0
    rows = list(csv.DictReader((tmp_path / "out/followup.csv").open()))
    assert [(row["lesion"], row["date"][:4]) for row in rows] == [
        ("left", d[:4]) for d in days.values()
    ]
    for row, percent in zip(rows[1:], list(days)[1:], strict=True):
        assert float(row["change_from_first_percent"]) == pytest.approx(percent, abs=5)
        ratio = float(row["axial_diameter_mm"]) / float(rows[0]["axial_diameter_mm"])
        assert ratio == pytest.approx((1 + percent / 100) ** (1 / 3), abs=0.04)
    assert (rows[1]["mark"], rows[3]["mark"]) == ("", "larger by 20% or more")
    assert rows[3]["extrameatal_mark"] == "extrameatal diameter larger by 2 mm or more"
    gained = float(rows[3]["volume_cm3"]) - float(rows[2]["volume_cm3"])
    assert float(rows[3]["growth_cm3_per_year"]) == pytest.approx(gained, rel=0.01)
    page = (tmp_path / "out/report.html").read_text()
    assert "within 20%" in page and "progression" not in page + capsys.readouterr().out


def test_the_real_exam_against_a_moved_resampled_copy(vs_dicom, vs_result):
    image = read_series(vs_dicom).read_image()
    copy = phantoms.scanned(image, (0.8, 0.8, 1.0), phantoms.rigid((7, -4, 6), (9, -14, 22)))
    course = brainseg.followup("vs", [Exam(vs_result, "1 Mar 2020"), Exam(copy, date(2021, 3, 1))])
    first, second = course.measurements
    assert abs(second.change_from_first_percent) < 3 and second.lesion == "left"
    assert second.axial_diameter_mm == pytest.approx(first.axial_diameter_mm, abs=1)


def test_each_lesion_is_followed_by_itself():
    image = sitk.ReadImage(get_task("cavity").sample("t1c"))

    def balls(*placed):
        return {"core": sitk.NaryAdd([phantoms.ball(image, at, radius) for at, radius in placed])}

    front, back, other = (30, -40, 20), (30, 35, 15), (-35, 0, 20)
    exams = [
        Exam(image, "2024-01-01", balls((front, 12), (back, 8))),
        Exam(image, "2024-07-01", balls((front, 10), (back, 10), (other, 6))),
    ]
    last = {
        m.lesion: m for m in brainseg.followup("cavity", exams).measurements if m.date.month == 7
    }
    marks = {name: m.mark for name, m in last.items()}
    assert marks == {
        "left, in all": "",
        "left 1": "smaller by 20% or more",
        "left 2": "larger by 20% or more",
        "right": "new",
    }


def test_a_result_of_the_first_release_is_followed(sample):
    exams = [Exam(RELEASED / "result-format-1", "2024-01-01"), Exam(sample, "2025-01-01")]
    course = brainseg.followup("vs", exams)
    assert abs(course.measurements[1].change_from_first_percent) < 3
    assert any("by side alone" in note for note in course.notes)


def test_exams_that_do_not_belong_together(sample, data, tmp_path):
    first = write_series(tmp_path / "a", sample, StudyDate="20240101")
    for second, cause in (
        (write_series(tmp_path / "b", sample, StudyDate="20250101", PatientID="T2"), "one patient"),
        (write_series(tmp_path / "c", sample), "Exam 2: Its date is not known"),
        (first, "Two of the exams are dated 2024-01-01"),
    ):
        with pytest.raises(BrainSegError, match=cause):
            brainseg.followup("vs", [first, second])
    cases = [
        data / "postop/test" / name / "t1c.nii.gz"
        for name in ("PGBM-001-first", "PGBM-001-second", "PGBM-003")
    ]
    exams = [Exam(case, date(2020, month, 1)) for month, case in enumerate(cases, 1)]
    assert brainseg.followup("cavity", exams[:2]).measurements
    with pytest.raises(BrainSegError, match="may show another patient"):
        brainseg.followup("cavity", exams[1:])


@pytest.mark.parametrize(
    "text",
    [
        "2024-02-13",
        "20240213",
        "2024/2/13",
        "13.02.2024",
        "13/02/2024",
        "2/13/2024",
        "13 Feb 2024",
        "February 13, 2024",
    ],
)
def test_dates_as_people_spell_them(text):
    assert parse_date(text) == date(2024, 2, 13)


@pytest.mark.parametrize("text", ["01/02/2024", "13-02-24", "2024113", "soon", "", "0224-03-01"])
def test_an_unclear_date_is_refused(text):
    with pytest.raises(BrainSegError, match="YYYY-MM-DD"):
        parse_date(text)


def test_a_speck_is_followed_once_it_grows_and_is_never_denied():
    image = sitk.ReadImage(get_task("cavity").sample("t1c"))
    exams = [
        Exam(image, day, {
            "core": phantoms.ball(image, (30, -40, 20), radius),
            "cavity": phantoms.ball(image, (-35, 0, 20), 2),
        })
        for day, radius in (("2024-01-01", 2), ("2024-07-01", 4))
    ]  # fmt: skip
    course = brainseg.followup("cavity", exams)
    assert [m.mark for m in course.measurements] == ["", "larger by 20% or more"]
    assert "parts left out" in course.notes[-1] and "none found" not in "".join(course.notes)


def test_the_page_leads_with_new_lesions_and_ranos_thresholds(tmp_path):
    image = sitk.ReadImage(get_task("cavity").sample("t1c"))
    front, other, added = (30, -40, 20), (-35, 0, 20), (30, 35, 15)

    def exam(day, *balls, **more):
        tumour = sitk.NaryAdd([phantoms.ball(image, at, radius) for at, radius in balls])
        return Exam(image, day, {"enhancing": tumour, **more})

    exams = [
        exam("2024-01-01", (front, 15)),
        exam("2024-02-01", (front, 9), **{"GTV 2": phantoms.ball(image, added, 6)}),
        exam("2024-06-01", (front, 11), (other, 8), **{"GTV 2": phantoms.ball(image, added, 12)}),
    ]
    course = brainseg.followup("cavity", exams, tmp_path)
    assert course.summary[0].startswith("First drawn: GTV 2, left")
    assert course.summary[1].startswith("New: Enhancing tumour, right")
    assert [len(row) for row in course.rows] == [6] * 4
    assert min(m.growth_percent_per_year or 0 for m in course.measurements) >= -100
    sums = [visit.sum_of_products_mm2 for visit in course.rano]
    assert np.sqrt(sums) == pytest.approx([30, 18, 22], abs=1)
    assert [visit.thresholds_met for visit in course.rano] == [
        [],
        ["the sum is 50% or more below the baseline"],
        ["a new measurable lesion", "the sum is 25% or more above its smallest earlier value"],
    ]
    page = (tmp_path / "report.html").read_text()
    assert page.index("New: ") < page.index("<svg") < page.index("<table")
