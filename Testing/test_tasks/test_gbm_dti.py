import json
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import torch

import brainseg
from brainseg.cli import main
from brainseg.core import geometry
from brainseg.core.extras import Thresholds
from brainseg.core.grids import Grid, image_of, resample
from brainseg.learning.training.recipes.fine_tune import widened
from brainseg.networks.card import BUNDLED_MODELS
from brainseg.networks.model import build_network, load_model, save_model
from brainseg.tasks.gbm_dti import predict as gbm_dti
from brainseg.tasks.gbm_dti.price_rule import Brain, price_regions
from brainseg.tasks.registry import get_task
from builders import dice, moved, on_grid_of, turned, write_series
from tensors import VECTORS, B

TASK = get_task("gbm-dti")
SAMPLE = {name: TASK.sample(name) for name in TASK.sample_sequences}


@pytest.fixture(scope="module")
def real(data):
    return {
        name: sitk.ReadImage(data / f"glioma/dti/UCSF-PDGM-0004/{name}.nii.gz") for name in SAMPLE
    }


@pytest.fixture(scope="module")
def real_run(real):
    """The result, and what the rule was given."""
    seen = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            gbm_dti, "price_regions", lambda *given: seen.extend(given) or price_regions(*given)
        )
        return brainseg.segment("gbm-dti", real), *seen


def test_known_regions_and_every_output_names_the_rule(tmp_path):
    assert (
        main(
            [
                "segment",
                "gbm-dti",
                *(f"--{name}={path}" for name, path in SAMPLE.items()),
                "--out",
                str(tmp_path),
            ]
        )
        == 0
    )
    masks = {
        key: sitk.ReadImage(tmp_path / f"masks/{key}.nii.gz") for key in ("flair", "core", "p", "q")
    }
    for key in "pq":
        assert dice(masks[key], sitk.ReadImage(TASK.sample(f"truth-{key}"))) >= 0.8
    summary = json.loads((tmp_path / "result.json").read_text())
    assert [structure["method"] for structure in summary["structures"].values()] == [
        "model"
    ] * 2 + ["rule-based"] * 2
    p, q = (sitk.GetArrayFromImage(masks[key]) > 0 for key in "pq")
    assert summary["measures"]["invasive_margin_cm3"] == pytest.approx(
        (p & ~q).sum() * 6.75 / 1000, abs=0.01
    )
    for name in ("segmentation.seg.nrrd", "report.html"):
        assert b"p region (rule-based)" in (tmp_path / name).read_bytes()


def test_from_raw_diffusion_images(tmp_path):
    p, q = (nibabel_values(SAMPLE[name], tmp_path) for name in "pq")
    mean, spread = (
        p.get_fdata()[..., None] / 1e6 / np.sqrt(3),
        q.get_fdata()[..., None] / 1e6 / np.sqrt(6),
    )
    diffusivity = mean + spread * (3 * VECTORS[:, 1] ** 2 - 1)
    signal = 4e4 * np.sqrt(mean) * np.exp(-B / 2 * diffusivity)
    nibabel.save(nibabel.Nifti1Image(signal.astype(np.float32), p.affine), tmp_path / "dwi.nii")
    np.savetxt(tmp_path / "b", B / 2)
    np.savetxt(tmp_path / "v", VECTORS)
    inputs = {"t1c": SAMPLE["t1c"], "flair": SAMPLE["flair"], "dwi": tmp_path / "dwi.nii"}
    result = brainseg.segment("gbm-dti", inputs, bval=tmp_path / "b", bvec=tmp_path / "v")
    assert all(
        dice(result.masks[key], sitk.ReadImage(TASK.sample(f"truth-{key}"))) >= 0.8 for key in "pq"
    )


def nibabel_values(path, folder):
    sitk.WriteImage(sitk.ReadImage(path), folder / f"{path.stem}.nii")
    return nibabel.load(folder / f"{path.stem}.nii")


def test_without_diffusion_the_anatomical_structures_remain():
    result = brainseg.segment("gbm-dti", {name: SAMPLE[name] for name in ("t1c", "flair")})
    assert list(result.masks) == ["flair", "core"]
    assert "diffusion_missing" in [finding.code for finding in result.findings]
    assert dice(result.masks["flair"], sitk.ReadImage(TASK.sample("truth"))) > 0.8


def test_a_large_necrosis_belongs_to_the_core(data):
    """The network takes part of this one for a cavity. The case is of the validation split."""
    case = data / "glioma/train/Brats18_2013_23_1"
    result = brainseg.segment(
        "gbm-dti", {name: case / f"{name}.nii.gz" for name in ("t1c", "flair")}
    )
    labels = sitk.ReadImage(case / "labels.nii.gz")
    assert result.masks.keys() == {"flair", "core"}
    assert dice(result.masks["core"], (labels == 1) | (labels == 4)) > 0.88


def test_the_real_patient(real_run):
    result, _, _, brain, _ = real_run
    core, p, q = (sitk.GetArrayFromImage(result.masks[key]) > 0 for key in ("core", "p", "q"))
    assert q[core].mean() > 0.6
    assert (p & ~core).sum() > 0.3 * core.sum()
    assert len({lesion.side for key in ("core", "p", "q") for lesion in result.lesions[key]}) == 1
    ventricles = resample(
        image_of(brain.ventricles.astype(np.uint8), brain.grid.to_patient),
        Grid.of(result.masks["p"]),
        sitk.sitkNearestNeighbor,
    )
    assert (p | q)[sitk.GetArrayFromImage(ventricles) > 0].mean() < 0.01


def test_the_rule_marks_little_of_the_healthy_hemisphere(real_run):
    _, p, q, brain, limits = real_run
    twins = Grid(brain.grid.size, brain.mirror @ brain.grid.to_patient)
    core, flair = (
        sitk.GetArrayFromImage(
            resample(
                image_of(mask.astype(np.uint8), brain.grid.to_patient),
                twins,
                sitk.sitkNearestNeighbor,
            )
        )
        > 0
        for mask in (brain.core, brain.flair)
    )
    for region in price_regions(p, q, replace(brain, core=core, flair=flair), limits).values():
        assert region.mask.sum() < 0.1 * flair.sum()


def test_a_tumour_across_the_midline_is_not_its_own_reference():
    grid = Grid.centred((60, 60, 40), 2.0, np.eye(4))
    z, y, x = (
        2 * (axis - (size - 1) / 2)
        for axis, size in zip(np.indices((40, 60, 60)), (40, 60, 60), strict=True)
    )
    radius = np.sqrt((x / 1.5) ** 2 + y**2 + z**2)
    p, q = (
        np.where(radius < 18, 1.9, 1.3).astype(np.float32),
        np.where(radius < 12, 0.15, 0.4).astype(np.float32),
    )
    brain = Brain(grid, np.diag([-1.0, 1, 1, 1]), radius < 99, radius < 0, radius < 10, radius < 16)
    for region, truth in zip(
        price_regions(p, q, brain, Thresholds()).values(), (radius < 18, radius < 12), strict=True
    ):
        assert 2 * (region.mask & truth).sum() / (region.mask.sum() + truth.sum()) > 0.75


def test_known_motion_of_the_maps_in_another_unit(real, real_run):
    maps = {
        name: moved(sitk.Cast(real[name], sitk.sitkFloat32) / 1000, turned((6, -5, 6)), (9, -9, 8))
        for name in "pq"
    }
    result, before = brainseg.segment("gbm-dti", real | maps), real_run[0]
    brain = np.argwhere(sitk.GetArrayFromImage(before.aligned["p"]) > 0)[:, ::-1]
    for name in "pq":
        error = geometry.apply(
            Grid.of(result.aligned[name]).to_patient - Grid.of(before.aligned[name]).to_patient,
            brain,
        )
        assert np.linalg.norm(error, axis=1).mean() < 1
        assert dice(result.masks[name], before.masks[name]) > 0.9


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"t1c": "a"}, "Missing input: FLAIR"),
        ({"t1c": "a", "flair": "b", "p": "c"}, "Missing input: q map"),
        (SAMPLE | {"dwi": "c"}, "not both"),
        (SAMPLE | {"dsc": "c"}, "does not use dsc"),
        (SAMPLE | {"p": SAMPLE["q"], "q": SAMPLE["p"]}, "swapped|cannot be aligned"),
    ],
)
def test_inputs_that_do_not_add_up(inputs, cause):
    with pytest.raises(brainseg.BrainSegError, match=cause):
        brainseg.segment("gbm-dti", inputs)


def test_a_model_that_draws_p_and_q_replaces_the_rule(tmp_path):
    """The bundled network, given the maps as unweighted inputs and its own outputs as p and q."""
    bundled = load_model(BUNDLED_MODELS / "glioma")
    weights = bundled.network.state_dict()
    stem = weights["stem.0.weight"]
    weights["stem.0.weight"] = torch.cat([stem[:, :4], 0 * stem[:, :2], stem[:, 4:]], 1)
    for name in ("head.weight", "head.bias"):
        weights[name] = weights[name][[3, 2, 3, 1]]
    card = replace(
        bundled.card,
        task="gbm-dti",
        inputs=[*bundled.card.inputs, "p", "q"],
        outputs=["flair", "core", "p", "q"],
        network=bundled.card.network | {"inputs": stem.shape[1] + 2},
    )
    network = build_network(card.network)
    network.load_state_dict(weights)
    save_model(tmp_path, card, network.state_dict())
    result = brainseg.segment("gbm-dti", SAMPLE, model=tmp_path)
    assert not any(structure.by_rule for structure in result.structures)
    assert dice(result.masks["p"], result.masks["flair"]) > 0.95


@pytest.mark.usefixtures("remembered_networks")
def test_thresholds_and_their_evidence(tmp_path, monkeypatch):
    usual = brainseg.segment("gbm-dti", SAMPLE)
    (tmp_path / "site.toml").write_text('[thresholds]\nP = "45 %"\nq = -12')
    monkeypatch.setenv("BRAINSEG_SITE", str(tmp_path / "site.toml"))
    strict = brainseg.segment("gbm-dti", SAMPLE, tmp_path / "out")
    assert 0 < strict.volumes_cm3["p"] < 0.85 * usual.volumes_cm3["p"]
    assert strict.volumes_cm3["q"] == usual.volumes_cm3["q"]
    assert "over 45% above" in (tmp_path / "out/report.html").read_text()
    shares = strict.measures["q_passed_cm3"] + strict.measures["q_from_core_cm3"]
    assert shares == pytest.approx(strict.volumes_cm3["q"], rel=0.02)
    # The sample's oedema has p = 2.2, where the other side's brain has about 1.4.
    percent = sitk.ReadImage(tmp_path / "out/maps/p_percent.nii.gz")
    oedema = on_grid_of(percent, strict.masks["flair"] > strict.masks["core"])
    values = sitk.GetArrayFromImage(percent)[sitk.GetArrayFromImage(oedema) > 0]
    assert 130 < np.median(values) < 170
    with pytest.raises(brainseg.BrainSegError, match="1 to 90"):
        brainseg.segment("gbm-dti", SAMPLE, extras=brainseg.Extras(q_threshold_percent=0.12))


def test_an_exams_ready_adc_and_rcbv_reach_a_model_that_takes_them(tmp_path):
    start = load_model(BUNDLED_MODELS / "glioma")
    model = widened(start, TASK, ["adc", "rcbv"], [])
    save_model(tmp_path / "model", model.card, model.network.state_dict())
    study = {"StudyInstanceUID": "1.2.3", "FrameOfReferenceUID": "1.2.4"}
    images = {name: sitk.ReadImage(path) for name, path in SAMPLE.items()}
    for number, (title, image) in enumerate(
        {
            "T1 post": images["t1c"],
            "FLAIR": images["flair"],
            "ep2d_diff_ADC": moved(images["p"], turned((0, 0, 5)), (4, -3, 2)),
            "relCBV": moved(images["q"], np.eye(3), (2, 0, -2)),
        }.items()
    ):
        write_series(tmp_path / f"exam/{number}", image, title, **study)
    result = brainseg.segment("gbm-dti", tmp_path / "exam", model=tmp_path / "model")
    assert result.maps.keys() == {"adc", "rcbv"}
    for image in result.maps.values():
        assert Grid.of(image).corners_apart_mm(Grid.of(images["p"])) < 2
