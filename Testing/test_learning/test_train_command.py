import csv
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import SimpleITK as sitk
import torch

import brainseg
import phantoms
from brainseg import BrainSegError, Training
from brainseg.anatomy import atlas
from brainseg.cli import main
from brainseg.core import geometry
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.training.stored_views import UNDRAWN, Patches, stored_views
from brainseg.networks.card import BUNDLED_MODELS, read_card
from brainseg.tasks.registry import get_task
from builders import contents, dice, free_port

pytestmark = pytest.mark.usefixtures("remembered_networks")

SCRIPT = Path(__file__).parents[2] / "scripts/train.py"


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Five patients. Three have a cochlea, on the tumour's side only."""
    root = tmp_path_factory.mktemp("cohort")
    for seed in range(5):
        image, tumour = phantoms.schwannoma_case(seed)
        masks = {"schwannoma": tumour} | ({"cochlea": cochlea_of(image)} if seed < 3 else {})
        phantoms.write_case(root / f"Doe {seed}", image, **masks)
    return root


def cochlea_of(image):
    result = brainseg.segment("vs", {"t1c": image})
    side = atlas.SIDES[result.lesions["schwannoma"][0].side]
    centre = geometry.apply(result.anatomy.atlas_to_patient, (side * 38, -13, -7))
    return phantoms.ball(image, centre, 4)


def quick(cohort, out, *more):
    options = ["--steps", "8", "--batch-size", "1", "--device", "cpu", "--no-evaluation"]
    return ["vs", "--data", str(cohort), "--out", str(out), *options, *more]


def test_a_named_structure_is_learned_and_the_rest_is_kept(cohort, tmp_path):
    options = Training(steps=120, batch_size=2, structures=("Cochlea",), skip_bad=True)
    trained = brainseg.train("vs", cohort, tmp_path, options)
    image, tumour = phantoms.schwannoma_case(7)
    result = brainseg.segment("vs", {"t1c": image}, tmp_path / "result", model=trained.model)
    side = phantoms.ball(image, phantoms.centroid(cochlea_of(image)), 20)
    assert dice(result.masks["cochlea"] & side, cochlea_of(image)) > 0.5
    assert dice(result.masks["schwannoma"], tumour) > 0.85
    assert (tmp_path / "result/masks/cochlea.nii.gz").exists()
    assert not any(
        b"Doe" in content or bytes(cohort) in content
        for content in contents(trained.model).values()
    )
    assert "3 cases of 3 patients" in read_card(trained.model).learned_from


def test_what_a_case_lacks_is_left_out_of_its_loss(cohort, tmp_path):
    brainseg.train(
        "vs", cohort, tmp_path, Training(check_only=True, structures=("schwannoma", "cochlea"))
    )
    assert (tmp_path / "cases.html").read_text().count("<svg") == 15 and not (
        tmp_path / "model"
    ).exists()
    views = [view for case in (tmp_path / "prepared").iterdir() for view in stored_views(case)]
    patches, random = (
        Patches(views, ["t1c"], ["schwannoma", "cochlea"]),
        RandomSource([0], torch.device("cpu")),
    )
    for cut in (patches.cut, patches.cut_askew):
        targets = [
            cut(v, v.place(["cochlea"], random), (32, 32, 32), random).targets for v in views
        ]
        assert not any(target[0].isnan().any() for target in targets)
        assert sum(bool(target[1].isnan().all()) for target in targets) >= 4
        assert sum(bool(target[1].nan_to_num().max() > 0.9) for target in targets) == 3
    unknown = [
        v.array("shares")[1 + v.structures.index("cochlea"), 30, 30, -1] == UNDRAWN
        for v in views
        if "cochlea" in v.drawn
    ]
    assert sorted(unknown) == [False] * 3 + [True] * 3


def test_every_problem_is_listed_before_training(cohort, tmp_path, capsys):
    image, tumour = phantoms.schwannoma_case(0)
    bad = tmp_path / "bad"
    phantoms.write_case(bad / "blank", image * 0, schwannoma=tumour)
    phantoms.write_case(
        bad / "labels",
        image,
        schwannoma=tumour + phantoms.ball(image, phantoms.middle(image), 5) * 2,
    )
    phantoms.write_case(
        bad / "far", image, schwannoma=phantoms.ball(image, phantoms.middle(image) + (0, 45, 0), 5)
    )
    (phantoms.write_case(bad / "cut", image, schwannoma=tumour) / "t1c.nii.gz").write_bytes(b"")
    (phantoms.write_case(bad / "lost", image, schwannoma=tumour) / "t1c.nii.gz").unlink()
    assert main(["train", *quick(bad, tmp_path / "out")]) == 1
    error = capsys.readouterr().err
    for cause in (
        "blank: The T1",
        "several values",
        "far: 100% of",
        "cut: Cannot read",
        "lost: No image",
    ):
        assert cause in error
    assert main(["train", *quick(cohort, tmp_path / "folds", "--folds", "6")]) == 1
    assert "6 folds need at least 6 patients, and there are 5" in capsys.readouterr().err
    assert not (tmp_path / "folds").exists() and not (tmp_path / "out/model").exists()


def test_someone_elses_model_is_not_overwritten(cohort, tmp_path):
    (tmp_path / "model").mkdir()
    with pytest.raises(BrainSegError, match="would be overwritten"):
        brainseg.train("vs", cohort, tmp_path)


def test_a_killed_run_resumes_to_the_same_weights(cohort, tmp_path):
    def command(name):
        return [
            sys.executable,
            SCRIPT,
            *quick(
                cohort, tmp_path / name, "--steps", "20", "--structures", "cochlea", "--skip-bad"
            ),
        ]

    subprocess.run(command("whole"), check=True)
    with subprocess.Popen(command("killed"), stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("step 4 "))
        process.send_signal(signal.SIGKILL)
    assert read_card(tmp_path / "killed/model").training["steps"] < 20
    subprocess.run(command("killed"), check=True)
    for name in ("model/weights.safetensors", "learning-curve.csv"):
        assert (tmp_path / "whole" / name).read_bytes() == (tmp_path / "killed" / name).read_bytes()
    assert not (tmp_path / "killed/prepared").exists()


def test_two_processes_under_torchrun_train_one_model(cohort, tmp_path):
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    more = ("--structures", "cochlea", "--skip-bad")
    command = [*launcher, SCRIPT, *quick(cohort, tmp_path / "two", *more)]
    said = subprocess.check_output(command, text=True)
    assert said.count("step 8 of 8") == 1
    assert main(["train", *quick(cohort, tmp_path / "one", *more)]) == 0
    one, two = (read_card(tmp_path / name / "model") for name in ("one", "two"))
    assert (one.training["batch_size"], two.training["batch_size"]) == (1, 2)
    assert (
        len(
            {
                one.weights_sha256,
                two.weights_sha256,
                read_card(BUNDLED_MODELS / "schwannoma").weights_sha256,
            }
        )
        == 3
    )


def test_folds_keep_a_patients_cases_together(cohort, tmp_path):
    rows = [
        f"{n},{patient},{cohort}/Doe {seed}/t1c.nii.gz,{cohort}/Doe {seed}/masks/schwannoma.nii.gz"
        for n, (patient, seed) in enumerate(zip("aabcd", (0, 1, 2, 3, 3), strict=True))
    ]
    (tmp_path / "cases.csv").write_text("\n".join(["case,patient,t1c,schwannoma", *rows]))
    trained = brainseg.train(
        "vs", tmp_path / "cases.csv", tmp_path / "run", Training(steps=2, folds=3)
    )
    held_out = [
        "".join(row["case"] for row in csv.DictReader(path.open()) if row["split"] == "test")
        for path in tmp_path.glob("run/fold-*/split.csv")
    ]
    assert sorted(held_out) == ["01", "2", "34"]
    assert (
        "schwannoma Dice mean 0."
        in read_card(trained.model).accuracy["5 cases in 3-fold cross-validation"]
    )
    evaluation = brainseg.evaluate("vs", tmp_path / "cases.csv", models=[tmp_path / "run"])
    assert "was trained on 5 of these cases" in evaluation.warnings[0]


def test_p_and_q_are_learned_as_new_inputs_and_outputs(tmp_path):
    task = get_task("gbm-dti")
    masks = {key: sitk.ReadImage(task.sample(f"truth-{key}")) for key in "pq"}
    case = phantoms.write_case(tmp_path / "cohort/a", sitk.ReadImage(task.sample("t1c")), **masks)
    for name in ("flair", "p", "q"):
        (case / f"{name}.nrrd").symlink_to(task.sample(name))
    trained = brainseg.train(
        "gbm-dti", case.parent, tmp_path / "run", Training(steps=50, batch_size=2)
    )
    card = json.loads((trained.model / "model.json").read_text())
    assert card["inputs"][-2:] == card["outputs"][-2:] == ["p", "q"]
    inputs = {name: task.sample(name) for name in task.sample_sequences}
    result = brainseg.segment("gbm-dti", inputs, model=trained.model)
    assert not any(s.by_rule for s in result.structures)
    assert min(dice(result.masks[key], masks[key]) for key in "pq") > 0.55
    # Each starts as a copy of another output, and must have learned more than that.
    for key, start in (("p", "flair"), ("q", "core")):
        assert dice(result.masks[key], masks[key]) > dice(result.masks[start], masks[key])
    assert dice(result.masks["flair"], sitk.ReadImage(task.sample("truth"))) > 0.8
    del inputs["p"], inputs["q"]
    assert "p" not in brainseg.segment("gbm-dti", inputs, model=trained.model).masks


def test_a_time_limit_stops_a_run_and_the_same_command_goes_on(cohort, tmp_path):
    command = ["train", *quick(cohort, tmp_path, "--structures", "schwannoma")]
    assert main([*command, "--minutes", "0.0001"]) == 0
    assert read_card(tmp_path / "model").training["steps"] == 1
    assert main(command) == 0
    assert read_card(tmp_path / "model").training["steps"] == 8
    assert "<svg" in (tmp_path / "learning-curves.html").read_text()
    image, tumour = phantoms.schwannoma_case(7)
    before, after = (
        dice(brainseg.segment("vs", {"t1c": image}, model=model).masks["schwannoma"], tumour)
        for model in (None, tmp_path / "model")
    )
    assert after > before - 0.01


def test_a_masks_name_reaches_no_card_unasked(cohort, tmp_path):
    for name in ("Doe 0", "Doe 1"):
        masks = shutil.copytree(cohort / name, tmp_path / "cohort" / name) / "masks"
        (masks / "cochlea.nii.gz").rename(masks / "Jane Roe.nii.gz")
    said, options = [], Training(steps=1, batch_size=1, evaluate=False)
    trained = brainseg.train(
        "vs", tmp_path / "cohort", tmp_path / "run", options, report=said.append
    )
    assert "roe" not in (trained.model / "model.json").read_text().lower()
    assert "--structures" in said[0]
