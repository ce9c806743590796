from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import slicerio
import torch

import brainseg
from brainseg.anatomy.alignment import align_sequences
from brainseg.anatomy.head_finder import find_head
from brainseg.cli import main
from brainseg.core import geometry
from brainseg.core.grids import Grid
from brainseg.core.masks import enclosed_by
from brainseg.networks.device import Runner
from brainseg.networks.model import bundled_model, save_model
from brainseg.tasks.glioma.fine_cavity import redrawn
from brainseg.tasks.registry import get_task
from builders import dciodvfy_errors, dice, moved, turned, volume, write_series

TASK = get_task("cavity")


def exam(folder, names=TASK.sequences):
    return {
        name: sitk.DICOMOrient(sitk.ReadImage(folder / f"{name}.nii.gz"), "LPS") for name in names
    }


@pytest.fixture(scope="module")
def operated(data):
    return exam(data / "postop/test/PGBM-003")


@pytest.fixture(scope="module")
def operated_result(operated):
    return brainseg.segment("cavity", operated)


@pytest.fixture(scope="module")
def cavity_truth(data):
    """Model-labelled and approximate."""
    return sitk.ReadImage(data / "postop/test/PGBM-003/cavity-model-labelled.nii.gz")


def aligned(images):
    def head_in(name):
        return find_head(images[name], Runner(torch.device("cpu")), name)

    return align_sequences(images, head_in("t1c"), head_in, {n: n for n in images}, "t1c")[0]


def test_a_real_cavity_with_four_sequences(operated_result, cavity_truth):
    assert dice(operated_result.masks["cavity"], cavity_truth) >= 0.85
    cavity, enhancing, core, flair = (
        sitk.GetArrayFromImage(m) > 0 for m in operated_result.masks.values()
    )
    assert enhancing.any()
    assert not (enhancing & ~core).any()
    assert not (core & ~flair).any()
    assert not (flair & cavity).any()


def test_a_real_cavity_with_the_t1c_alone(operated, cavity_truth):
    result = brainseg.segment("cavity", {"t1c": operated["t1c"]})
    assert dice(result.masks["cavity"], cavity_truth) >= 0.8
    assert "flair" not in result.masks
    assert "flair_not_drawn" in [finding.code for finding in result.findings]


@pytest.mark.parametrize("case", ["CBICA_ASV_1", "TCIA02_135_1", "TCIA02_171_1"])
def test_necrosis_is_not_cavity(data, case):
    folder = data / f"glioma/test/Brats18_{case}"
    result = brainseg.segment("cavity", exam(folder), operated=False)
    assert result.volumes_cm3["cavity"] == 0
    labels = sitk.ReadImage(folder / "labels.nii.gz")
    assert dice(result.masks["core"], (labels == 1) | (labels == 4)) > 0.75
    assert dice(result.masks["flair"], sitk.ReadImage(folder / "labels.nii.gz")) > 0.8


def test_core_is_what_a_broken_rim_encloses():
    z, y, x = np.indices((40, 40, 40)) - 20
    radius = np.sqrt(x**2 + y**2 + z**2)
    rim = (radius > 11) & (radius < 14) & ((x < 0) | (np.hypot(y, z) > 3))
    within = sitk.GetArrayFromImage(enclosed_by(volume(rim.astype(np.uint8), (1.5,) * 3), 15))
    assert within[radius < 13].all()
    assert not within[radius > 17].any()


def test_healthy_heads_have_no_cavity(data):
    results = [
        brainseg.segment("cavity", {"t1c": path})
        for path in data.glob("heads/ixi-test/*/t1.nii.gz")
    ]
    assert [result.volumes_cm3["cavity"] for result in results] == [0] * 6
    assert all("contrast_unconfirmed" in [finding.code for finding in r.findings] for r in results)


def test_known_motions_are_recovered_and_repeatable(operated):
    motions = {
        "t1": ((15, 0, 0), (0, 20, 0)),
        "t2": ((0, -15, 0), (-12, 0, 16)),
        "flair": ((-8, 8, 10), (11, -11, 11)),
    }
    images = operated | {
        name: moved(operated[name], turned(turn), shift) for name, (turn, shift) in motions.items()
    }
    first, second = aligned(images), aligned(images)
    for name in motions:
        size = np.array(operated[name].GetSize())
        brain = size * np.random.default_rng(0).uniform(0.25, 0.75, (200, 3))
        error = geometry.apply(
            Grid.of(first[name]).to_patient - Grid.of(operated[name]).to_patient, brain
        )
        assert np.linalg.norm(error, axis=1).max() < 1
        assert np.array_equal(Grid.of(first[name]).to_patient, Grid.of(second[name]).to_patient)


def test_aligned_sequences_come_through_untouched(operated):
    for name, image in aligned(operated).items():
        assert image.IsSameImageGeometryAs(operated[name])


def test_another_patients_sequence_stops_the_run_by_name(data, operated):
    other = exam(data / "postop/test/PGBM-008", ["flair"])
    with pytest.raises(brainseg.CannotJudgeError, match="The FLAIR cannot be aligned"):
        brainseg.segment("cavity", {"t1c": operated["t1c"]} | other)


def test_swapped_t2_and_flair_are_not_used(operated, cavity_truth):
    result = brainseg.segment(
        "cavity", operated | {"t2": operated["flair"], "flair": operated["t2"]}
    )
    assert [finding.code for finding in result.findings].count("wrong_sequence") == 2
    assert dice(result.masks["cavity"], cavity_truth) >= 0.8


@pytest.mark.parametrize(
    ("other", "cause"), [("t1", "swapped"), ("t2", "not T1-weighted"), ("flair", "swapped")]
)
def test_a_t1c_swapped_with_another_sequence_is_refused(operated, other, cause):
    with pytest.raises(brainseg.CannotJudgeError, match=cause):
        brainseg.segment("cavity", {"t1c": operated[other], other: operated["t1c"]})


def test_a_whole_exam_folder_to_rtstruct(tmp_path, capsys):
    descriptions = {"t1c": "AX T1 post", "t1": "AX T1", "t2": "AX T2", "flair": "AX T2 FLAIR"}
    for name, description in descriptions.items():
        image = sitk.ReadImage(TASK.sample(name))
        write_series(
            tmp_path / "exam" / name,
            image if name == "t1c" else moved(image, turned((4, 2, -5)), (3, 8, -6)),
            description,
        )
    options = [text for name in descriptions for text in (f"--{name}", str(tmp_path / "exam"))]
    assert main(["segment", "cavity", *options, "--out", str(tmp_path / "out")]) == 0
    assert 'FLAIR: series 900 "AX T2 FLAIR"' in capsys.readouterr().out
    masks = {s.key: sitk.ReadImage(tmp_path / f"out/masks/{s.key}.nii.gz") for s in TASK.structures}
    assert dice(masks["cavity"], sitk.ReadImage(TASK.sample("truth"))) > 0.9
    layers = slicerio.read_segmentation(tmp_path / "out/segmentation.seg.nrrd")["voxels"]
    for layer, mask in zip(layers, masks.values(), strict=True):
        assert np.array_equal(layer.T, sitk.GetArrayFromImage(mask))
    structure_set = pydicom.dcmread(tmp_path / "out/rtstruct.dcm")
    assert (
        structure_set.FrameOfReferenceUID
        == pydicom.dcmread(tmp_path / "exam/t1c/0001.dcm").FrameOfReferenceUID
    )
    assert structure_set.StructureSetROISequence[0].ROIName == "GTVsb"
    assert dciodvfy_errors(tmp_path / "out/rtstruct.dcm") == []


@pytest.mark.parametrize("case", ["PGBM-008", "PGBM-003"])
def test_a_plain_t1_gives_no_tumour_and_no_target(data, case, tmp_path, capsys):
    command = [
        "segment",
        "cavity",
        "--t1c",
        str(data / f"postop/test/{case}/t1.nii.gz"),
        "--out",
        str(tmp_path),
    ]
    assert main(command) == 0
    assert "No contrast agent shows" in capsys.readouterr().out
    assert not sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "masks/core.nii.gz")).any()
    plan = ["plan", *command[1:4], "--masks", str(tmp_path), "--out", str(tmp_path / "plan")]
    assert main([*plan, "--targets", "eortc"]) == 1
    assert "--confirm-contrast" in capsys.readouterr().err


@pytest.mark.parametrize("case", ["PGBM-002-first", "PGBM-006", "PGBM-007", "PGBM-015"])
def test_small_and_rim_enhancing_real_cavities_are_found(data, case):
    """Their masks are model-labelled and approximate."""
    folder = data / "postop/test" / case
    result = brainseg.segment("cavity", {"t1c": folder / "t1c.nii.gz"})
    assert (
        dice(result.masks["cavity"], sitk.ReadImage(folder / "cavity-model-labelled.nii.gz")) > 0.65
    )
    assert "% sure" in result.describe("cavity")


def test_the_refiner_redraws_only_the_bundled_models_cavity(data, tmp_path):
    folder = data / "postop/test/PGBM-006"
    bundled = bundled_model("glioma")
    save_model(tmp_path, replace(bundled.card, name="site"), bundled.network.state_dict())
    ours, site = (
        brainseg.segment("cavity", {"t1c": folder / "t1c.nii.gz"}, model=model)
        for model in (None, tmp_path)
    )
    assert [card.name for card in ours.models] == ["anatomy", "glioma", "refiner"]
    assert [card.name for card in site.models] == ["anatomy", "site"]
    assert 0.7 < dice(ours.masks["cavity"], site.masks["cavity"]) < 1


@pytest.mark.parametrize(("answer", "share"), [(0, 1), (1, 1.3**3)])
def test_the_refiner_moves_an_outline_but_withdraws_and_adds_no_cavity(answer, share):
    """This refiner sees nothing, or a wider ball and a second hollow apart from it."""
    grid = Grid.centred((48, 48, 48), 1.5, np.eye(4))

    def ball(on, radius, x=0):
        return (np.linalg.norm(on.points() - (x, 0, 0), axis=-1) < radius).astype(np.float32)

    refiner = SimpleNamespace(
        crop_at=lambda *_, wide: Grid.centred((48, 48, 48), 1.2, np.eye(4)),
        probability=lambda _key, _drawn, _clicks, crop: (
            answer * (ball(crop, 13) + ball(crop, 4, 22))
        ),
    )
    drawn = redrawn(ball(grid, 10), grid, (0, 0, 0), refiner) > 0.5
    assert drawn.sum() / ball(grid, 10).sum() == pytest.approx(share, rel=0.15)
    assert not (drawn & (ball(grid, 5, 22) > 0)).any()
