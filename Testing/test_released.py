"""What releases 0.1.0 and 0.2.0 stored opens whole."""

import json
import shutil
from dataclasses import replace

import pytest
import SimpleITK as sitk
import torch

import brainseg
import phantoms
from brainseg import BrainSegError, Exam, Extras, Training
from brainseg.core.settings import load_site
from brainseg.core.typed_json import to_json
from brainseg.io.result_folder import read_record
from brainseg.networks.model import bundled_model, save_model
from brainseg.tasks.registry import get_task
from builders import RELEASED, dice, edit_mask, same_voxels

pytestmark = pytest.mark.usefixtures("remembered_networks")


@pytest.mark.parametrize("name", ["result-format-1", "result-0.2.0"])
def test_every_field_of_an_earlier_result_is_read(name):
    def is_within(stored, read):
        if isinstance(stored, dict):
            return all(is_within(value, read[key]) for key, value in stored.items())
        if isinstance(stored, list):
            return len(stored) == len(read) and all(map(is_within, stored, read))
        return stored == read

    stored = json.loads((RELEASED / name / "result.json").read_text())
    assert is_within(stored, to_json(read_record(RELEASED / name)))


def test_a_result_with_targets_is_planned_and_followed(tmp_path):
    operated_image = RELEASED / "scene-0.2.0/Data/simulated-cavity-t1c.nrrd"
    result = shutil.copytree(RELEASED / "result-0.2.0", tmp_path / "result")
    again = brainseg.plan("cavity", operated_image, result)
    for key, mask in again.masks.items():
        assert same_voxels(mask, sitk.ReadImage(result / f"masks/{key}.nii.gz"))
    assert {each.drawn_by for each in again.record.structures.values()} == {"model", "margin"}
    course = brainseg.followup("cavity", [Exam(result, "2024-01-01"), Exam(result, "2025-01-01")])
    assert course.measurements[1].change_from_first_percent == pytest.approx(0)

    edit_mask(result / "masks/cavity.nii.gz", lambda mask: sitk.BinaryErode(mask, [1, 1, 1]))
    with pytest.raises(BrainSegError, match="Give --targets"):
        brainseg.plan("cavity", operated_image, result / "masks")
    narrow = Extras(targets="estro-eano", ctv_margin_mm=5)
    remade = brainseg.plan("cavity", operated_image, result / "masks", extras=narrow)
    assert remade.volumes_cm3["ctv"] < again.volumes_cm3["ctv"] / 2


def test_a_run_of_the_second_release_goes_on(tmp_path):
    shutil.copytree(RELEASED / "run-format-2", tmp_path, dirs_exist_ok=True)
    image, truth = (sitk.ReadImage(get_task("vs").sample(name)) for name in ("t1c", "truth"))
    phantoms.write_case(tmp_path / "cohort/a", image, schwannoma=truth)
    options, said = Training(steps=4, batch_size=1, start_from=str(tmp_path / "start")), []
    trained = brainseg.train(
        "vs", tmp_path / "cohort", tmp_path / "run", options, report=said.append
    )
    assert trained.finished and "An earlier run did 1 of the 4 steps." in said
    assert json.loads((trained.model / "model.json").read_text())["format_version"] == 2


def test_a_glioma_model_that_knows_of_no_operation_still_runs(tmp_path):
    """Format 2 has eight inputs. It must draw what ten do, if the last two carry no weight."""
    bundled, task, masks = bundled_model("glioma"), get_task("gbm-dti"), []
    weights = dict(bundled.network.state_dict())
    eight = weights["stem.0.weight"][:, :8]
    earlier = replace(
        bundled.card,
        knows_operation=False,
        format_version=2,
        network=bundled.card.network | {"inputs": 8},
    )
    for card, stem in ((earlier, eight), (bundled.card, torch.cat([eight, 0 * eight[:, :2]], 1))):
        save_model(tmp_path, card, weights | {"stem.0.weight": stem})
        inputs = {name: task.sample(name) for name in ("t1c", "flair")}
        masks.append(brainseg.segment(task.key, inputs, model=tmp_path).masks["flair"])
    assert dice(*masks) > 0.99 and dice(masks[0], sitk.ReadImage(task.sample("truth"))) > 0.8


def test_the_site_settings_of_the_second_release(monkeypatch):
    monkeypatch.setenv("BRAINSEG_SITE", str(RELEASED / "site-0.2.0.toml"))
    ptv, cochlea = get_task("cavity").structures_for(["ptv", "cochlea"])
    assert (ptv.roi_name, ptv.colour, cochlea.roi_name) == (
        "PTV_6000",
        (0, 80, 255),
        "Cochlea_Ipsi",
    )
    assert str(load_site().destination("tps")) == "TPS@planning.example.org:104"
