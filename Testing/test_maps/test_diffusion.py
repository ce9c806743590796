from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import torch
from dipy.core.gradients import gradient_table
from dipy.reconst.dti import TensorModel
from scipy import ndimage

import brainseg
from brainseg.cli import main
from brainseg.core.grids import Grid
from brainseg.io.diffusion import Diffusion, diffusion_of
from brainseg.io.volumes import read_volumes
from brainseg.maps.correction import Correction
from brainseg.maps.interpolation import sample_cubic
from brainseg.maps.tensor import fit_maps
from builders import turned
from tensors import EIGENVALUES, VECTORS, B, P, Q, dwi_nrrd, phantom, save, tensor_nrrd


def assert_analytic(source):
    maps = brainseg.dti(source, correct=False)
    expected = {
        "p": P,
        "q": Q,
        "md": EIGENVALUES.mean(),
        "fa": np.sqrt(1.5) * Q / np.linalg.norm(EIGENVALUES),
    }
    assert {name: maps[name][4, 4, 3] for name in expected} == pytest.approx(expected, rel=2e-5)


def with_last(volume):
    return np.concatenate([phantom(), volume[..., None]], -1)


TRACE = np.exp(np.log(phantom()[..., 9:]).mean(-1))
ADC = np.log(phantom()[..., 0] / TRACE) * 500
NO_DIRECTION = np.vstack([VECTORS, [0, 0, 0]])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"vectors": VECTORS},
        {"vectors": VECTORS * (1, -1, 1)},
        {"b": np.maximum(B, 5)},
        {"delimiter": ",", "newline": "\r\n\r\n", "header": "Gradient table", "comments": ""},
        {"delimiter": ";", "fmt": "%.8f"},
        {"values": with_last(TRACE)},
        {"values": with_last(ADC)},
        {"values": with_last(TRACE), "b": np.append(B, 2000), "vectors": NO_DIRECTION},
        {"values": with_last(ADC), "b": np.append(B, 0), "vectors": NO_DIRECTION},
    ],
    ids=[
        "3xN",
        "Nx3",
        "flipped",
        "b=5",
        "csv",
        "semicolons",
        "trace",
        "adc",
        "listed trace",
        "listed adc",
    ],
)
def test_analytic_tensors_however_the_table_is_saved(tmp_path, options):
    assert_analytic(save(tmp_path, **options))


@pytest.mark.parametrize("write", [dwi_nrrd, tensor_nrrd])
def test_nrrd_diffusion_and_tensor_volumes(tmp_path, write):
    assert_analytic(write(tmp_path / "volume.nrrd"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"values": phantom()[..., :5], "b": B[:5], "vectors": VECTORS[:5]}, "too few directions"),
        ({"vectors": VECTORS[[0] + [1, 2, 3, 4] * 4]}, "too few directions"),
        ({"values": phantom()[..., 1:], "b": B[1:], "vectors": VECTORS[1:]}, "no b0"),
        ({"b": B[:-3], "vectors": VECTORS[:-3]}, "14 entries for 17 volumes"),
        ({"b": B[:-1], "vectors": VECTORS[:-1]}, "16 entries for 17 volumes"),
        ({"vectors": VECTORS[:-1]}, "does not match itself"),
        ({"b": B * 1e6}, "s/mm²"),
        ({"vectors": VECTORS * 1.4}, "unit vectors"),
        ({"b": B[::-1], "vectors": VECTORS[::-1]}, "no brighter"),
    ],
)
def test_tables_that_cannot_be_fitted(tmp_path, capsys, options, cause):
    assert (
        main(["dti", "--dwi", str(save(tmp_path, **options)), "--out", str(tmp_path / "out")]) == 1
    )
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["siemens-mosaic", "canon-oblique"])
def test_vendor_dicom_agrees_with_dipy(unpack, name, tmp_path):
    folder = unpack(f"diffusion/{name}")
    assert main(["dti", "--dwi", str(folder), "--no-correction", "--out", str(tmp_path)]) == 0
    values = np.moveaxis(read_volumes(folder, "dwi").values, 0, -1)
    b, vectors = (np.loadtxt(next(folder.rglob(f"*.{kind}"))) for kind in ("bval", "bvec"))
    brain = ndimage.binary_erosion(values[..., 0] > values[..., 0].mean(), iterations=2)
    fit = TensorModel(gradient_table(b, bvecs=vectors.T), fit_method="WLS").fit(values[brain][::5])
    expected = {
        "md": fit.md,
        "fa": fit.fa,
        "p": np.sqrt(3) * fit.md,
        "q": np.linalg.norm(fit.evals - fit.md[:, None], axis=1),
    }
    for key, theirs in expected.items():
        ours = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / f"{key}.nii.gz"))[brain][::5]
        assert np.median(np.abs(ours - theirs) / (theirs + 1e-12)) < 0.001


@pytest.mark.parametrize("lost", [range(508, 521), range(88, 128), range(20, 521, 40)])
def test_a_series_with_files_missing_is_refused(unpack, tmp_path, lost):
    for path in unpack("diffusion/canon-oblique").rglob("*.dcm"):
        if pydicom.dcmread(path, specific_tags=["InstanceNumber"]).InstanceNumber not in lost:
            (tmp_path / path.name).symlink_to(path)
    with pytest.raises(brainseg.BrainSegError, match="missing"):
        brainseg.dti(tmp_path, correct=False)


def test_nrrd_directions_follow_the_space_and_the_measurement_frame(tmp_path):
    directions = diffusion_of(read_volumes(dwi_nrrd(tmp_path / "dwi.nrrd"), "dwi")).directions
    assert directions == pytest.approx(VECTORS[:, [1, 0, 2]] * (-1, -1, 1))


@pytest.fixture(scope="module")
def still(unpack):
    """A real head's tensors, imaged again along the same directions with nothing moving."""
    real = diffusion_of(read_volumes(unpack("diffusion/siemens-mosaic"), "dwi"))
    table = gradient_table(real.b, bvecs=real.directions * (real.b > 0)[:, None])
    head = real.values[0] > 0.3 * real.values[0].mean()
    signal = (
        TensorModel(table)
        .fit(np.moveaxis(real.values, 0, -1), mask=head)
        .predict(table, S0=real.values[0] * head)
    )
    noisy = np.moveaxis(signal, -1, 0) + np.random.default_rng(0).normal(
        0, 0.02 * real.values[0][head].mean(), real.values.shape
    )
    return Diffusion(
        np.abs(noisy).astype(np.float32),
        Grid(real.grid.size, np.diag([*real.grid.spacing, 1])),
        real.b,
        real.directions,
    )


def test_correction_leaves_a_still_series_alone(still):
    corrected = Correction.of(still).applied()
    assert np.array_equal(corrected.values, still.values)
    assert np.array_equal(corrected.directions, still.directions)


def test_motion_and_eddy_currents_are_undone(still):
    generator, values, truths, turns = (
        np.random.default_rng(3),
        still.values.copy(),
        [np.eye(4)],
        [np.eye(3)],
    )
    centre, swap = np.array(still.grid.size) / 2, np.eye(4)[[2, 1, 0, 3]]
    for index, gradient in enumerate(still.directions[1:], 1):
        turns.append(turned(generator.uniform(-3, 3, 3) + 1))
        eddy = np.eye(3)
        eddy[1] += 0.035 * gradient
        truth = np.eye(4)
        truth[:3, :3] = (eddy @ turns[-1]) * np.divide.outer(
            still.grid.spacing, still.grid.spacing
        ).T
        truth[:3, 3] = (
            centre - truth[:3, :3] @ centre + generator.uniform(-1, 1, 3) + (0.5, gradient[2], 0)
        )
        values[index] = ndimage.affine_transform(
            values[index], swap @ np.linalg.inv(truth) @ swap, mode="nearest"
        )
        truths.append(truth)
    moving = Diffusion(values, still.grid, still.b, still.directions)
    head = np.argwhere(still.values[0] > still.values[0].mean())[:, ::-1]
    head = np.column_stack([head, np.ones(len(head))])
    correction = Correction.of(moving)
    errors = [
        np.linalg.norm(head @ (found - truth).T, axis=1).mean()
        for found, truth in zip(correction.motions, truths, strict=True)
    ]
    assert max(errors) < 0.5
    expected = np.einsum("nji,nj->ni", turns, still.directions)
    assert (
        np.abs(correction.applied().directions - expected).max()
        < 0.03
        < np.abs(still.directions - expected).max()
    )


def test_slices_that_lost_their_signal_are_left_out_of_the_fit(still):
    values, middle = still.values.copy(), still.grid.size[2] // 2
    values[3, middle] *= 0.3
    values[7, middle - 2 : middle + 3 : 2] *= 0.5
    correction = Correction.of(spoiled := replace(still, values=values))
    assert np.argwhere(correction.lost).tolist() == [
        [3, middle], [7, middle - 2], [7, middle], [7, middle + 2]
    ]  # fmt: skip
    true, kept, dropped = (
        sitk.GetArrayFromImage(fit_maps(each)["p"])[middle]
        for each in (still, spoiled, correction.applied())
    )
    errors = [np.median(np.abs(each - true)[true > 0] / true[true > 0]) for each in (dropped, kept)]
    assert errors[0] < 0.02 < 0.08 < errors[1]


def test_cubic_sampling_is_near_scipys():
    generator = np.random.default_rng(0)
    values = ndimage.gaussian_filter(generator.normal(size=(20, 22, 24)), 1).astype(np.float32)
    points = generator.uniform(4, 15, (3, 500)).astype(np.float32)
    cubic, linear = (ndimage.map_coordinates(values, points[::-1], order=n) for n in (3, 1))
    ours = sample_cubic(torch.from_numpy(values), torch.from_numpy(points)).numpy()
    assert np.std(ours - cubic) < 0.3 * np.std(linear - cubic)


def test_an_exam_of_only_diffusion_says_so(unpack):
    with pytest.raises(brainseg.BrainSegError, match="only diffusion or perfusion"):
        brainseg.segment("gbm-dti", unpack("diffusion/canon-oblique"))
