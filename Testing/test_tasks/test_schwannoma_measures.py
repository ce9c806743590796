"""A schwannoma on T2, on spoiled images, and what a tumour board asks of it."""

import json
import shutil
from itertools import islice

import numpy as np
import pytest
import SimpleITK as sitk

import brainseg
from brainseg import CannotJudgeError, Exam, Extras, Training
from brainseg.anatomy.lesions import lesions_of
from brainseg.cli import main
from brainseg.core import geometry
from brainseg.core.grids import Grid
from brainseg.core.surroundings import BRAINSTEM, COCHLEA, Surroundings
from brainseg.learning.evaluation.spoiling import spoiled_copies
from brainseg.networks.card import read_card
from brainseg.tasks.nnunet_card import channels_of
from brainseg.tasks.registry import get_task
from builders import dice, like, write_series

pytestmark = pytest.mark.usefixtures("remembered_networks")
TASK = get_task("vs")


@pytest.fixture(scope="module")
def t2_case(data):
    return [
        sitk.ReadImage(data / f"schwannoma/test/VS-SEG-095-{n}.nii.gz") for n in ("t2", "tumour")
    ]


def test_a_real_t2_alone(t2_case, tmp_path):
    exam, out = write_series(tmp_path / "exam", t2_case[0], "series"), tmp_path / "out"
    assert main(["segment", "vs", "--exam", str(exam), "--organs", "--out", str(out)]) == 0
    assert dice(sitk.ReadImage(out / "masks/schwannoma.nii.gz"), t2_case[1]) >= 0.85
    summary = json.loads((out / "result.json").read_text())
    assert list(summary["inputs"]) == ["t2"] and (out / "rtstruct.dcm").exists()
    assert list(summary["structures"]) == ["schwannoma", "cochlea_l", "cochlea_r"]
    (lesion,) = summary["structures"]["schwannoma"]["lesions"]
    assert lesion["koos_grade"] in (2, 3) and 11 < lesion["extrameatal_diameter_mm"] < 17
    assert "Extrameatal diameter" in (out / "report.html").read_text()
    again = ["plan", "vs", "--t2", str(exam), "--masks", str(out), "--out", str(tmp_path / "plan")]
    assert main([*again, "--ptv-margin", "1"]) == 0


def test_a_t2_that_cannot_be_judged(t2_case, sample):
    with pytest.raises(CannotJudgeError, match="cannot rule a schwannoma out"):
        brainseg.segment("vs", {"t2": sitk.BinShrink(t2_case[0], (1, 1, 3))})
    with pytest.raises(CannotJudgeError, match="not T2-weighted"):
        brainseg.segment("vs", {"t2": sample})


def test_t2_cases_are_trained_on_and_followed(data, tmp_path):
    (case := tmp_path / "cohort/a/masks").mkdir(parents=True)
    shutil.copy(data / "schwannoma/train-VS-SEG-098-t2.nii.gz", t2 := case.parent / "t2.nii.gz")
    shutil.copy(data / "schwannoma/train-VS-SEG-098-tumour.nii.gz", case / "schwannoma.nii.gz")
    options = Training(steps=2, batch_size=1)
    model = brainseg.train("vs", tmp_path / "cohort", tmp_path / "run", options).model
    assert read_card(model).inputs == ["t2"]
    course = brainseg.followup("vs", [Exam(t2, "2024-01-01"), Exam(t2, "2025-01-01")], model=model)
    assert course.measurements[1].volume_cm3 == pytest.approx(2.1, rel=0.2)
    assert "Its extrameatal diameter went from" in course.summary[0]


def test_beside_a_t1c_the_t2_draws_the_cochleae(t2_case):
    """This T1c is the T2 with its fluid made as dark as bone, so that it shows no cochlea."""
    (t2, tumour), extras = t2_case, Extras(ptv_margin_mm=1, contrast_confirmed=True)
    values = np.interp(sitk.GetArrayFromImage(t2), (0, 150, 230, 330), (0, 150, 150, 20))
    t1c = like(t2, np.where(sitk.GetArrayFromImage(tumour), 350, values))
    alone = brainseg.segment("vs", {"t2": t2}, extras=extras)
    both = brainseg.segment("vs", {"t1c": t1c, "t2": t2}, extras=extras)
    assert both.models[1].name == "schwannoma" and alone.models[1].name == "schwannoma-t2"
    assert dice(both.masks["cochlea_l"], alone.masks["cochlea_l"]) > 0.9


@pytest.mark.parametrize(
    ("names", "meant"),
    [(["T2"], ["t2"]), (["T1", "T2"], ["t1c", "t2"]), (["hrT2", "ceT1"], ["t2", "t1c"])],
)
def test_nnunets_t1_is_the_one_with_contrast(names, meant):
    assert channels_of(TASK, dict(zip("01", names, strict=False)), "model") == meant


def test_a_spoiled_scan_is_drawn_well_or_flagged(vs_dicom, vs_truth):
    image = brainseg.segment("vs", {"t1c": vs_dicom}).reference.image
    for name, spoiled in islice(spoiled_copies(sitk.BinShrink(image, (3, 3, 1))), 1, None, 2):
        try:
            result = brainseg.segment("vs", {"t1c": spoiled})
        except CannotJudgeError as error:
            assert "overflow" in str(error) or "motion" in str(error), name
            continue
        flagged = "image_quality" in [finding.code for finding in result.findings]
        assert flagged or dice(result.masks["schwannoma"], vs_truth) >= 0.85, name


@pytest.mark.parametrize(("radius", "grade"), [(0, 1), (5, 2), (10.3, 3), (15, 4)])
def test_measures_of_shapes_with_known_answers(radius, grade):
    """The bone lies beyond x = 0, and the brainstem's flat side at x = -10."""
    grid = Grid.centred((56, 56, 48), 1.0, np.eye(4))
    x, y, z = np.moveaxis(grid.points(), -1, 0)
    fine = Grid.centred((100, 100, 90), 0.4, np.eye(4))
    u, v, w = np.moveaxis(fine.points(), -1, 0)
    half_ball = (np.sqrt(u**2 + v**2 + w**2) < radius) & (u < 0)
    mask = like(
        fine.blank(), (half_ball | ((u > 0) & (u < 8) & (np.hypot(v, w) < 2.5))).astype(np.uint8)
    )
    labels = BRAINSTEM * ((x < -10) & (np.sqrt(x**2 + y**2 + z**2) > radius))
    labels += COCHLEA * (np.sqrt((x - 13) ** 2 + y**2 + z**2) < 2.5)
    around = Surroundings.of(labels.astype(np.uint8), grid.to_patient, np.array([1.0, 0, 0, 0]))
    motion = geometry.affine(np.eye(3), (40, 3, 1))
    mask.SetOrigin(geometry.apply(motion, mask.GetOrigin()).tolist())
    (lesion,) = TASK.with_measures(
        "schwannoma", lesions_of(mask, np.eye(4)), mask, {"left": around.moved(motion)}
    )
    assert lesion.koos_grade == grade
    assert lesion.extrameatal_diameter_mm == pytest.approx(2 * radius, abs=0.6)
    assert lesion.extrameatal_volume_cm3 == pytest.approx(2.094e-3 * radius**3, rel=0.03)
    assert lesion.brainstem_distance_mm == pytest.approx(max(10 - radius, 0), abs=0.6)
    assert lesion.cochlea_distance_mm == pytest.approx(2.5, abs=0.6)
