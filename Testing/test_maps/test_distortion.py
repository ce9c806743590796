"""Known distortions are put on, and each voxel is followed back to where it came from."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy import ndimage

import brainseg
from brainseg.core import geometry
from brainseg.core.grids import Grid, values_on
from brainseg.learning.evaluation.distorting import distorted, random_shifts
from brainseg.maps import correction
from brainseg.maps.distortion import from_reversed
from brainseg.tasks.registry import get_task
from brainseg.workflows import undistorting
from builders import dice, like, moved, turned
from tensors import VECTORS, B, signals

pytestmark = pytest.mark.usefixtures("remembered_networks")
TASK = get_task("gbm-dti")


def mean_error_mm(indices, shifts, axis, true, placed):
    """`indices` say where each voxel of `placed` was taken from, in the distorted image."""
    sources = indices.numpy().copy()
    sources[axis] += (
        ndimage.map_coordinates(shifts, sources[::-1], order=1) / true.GetSpacing()[axis]
    )
    points = geometry.apply(Grid.of(true).to_patient, np.moveaxis(sources, 0, -1))
    errors = np.linalg.norm(points - Grid.of(placed).points(), axis=-1)
    return errors[sitk.GetArrayFromImage(true) > 0].mean()


@pytest.fixture
def fields(monkeypatch):
    found, fit = [], undistorting.against_anatomy
    monkeypatch.setattr(
        undistorting, "against_anatomy", lambda *given: found.append(fit(*given)) or found[-1]
    )
    return found


def test_a_real_patients_maps(data, fields):
    case = data / "glioma/dti/UCSF-PDGM-0004"
    real = {name: sitk.ReadImage(case / f"{name}.nii.gz") for name in TASK.sample_sequences}
    before = brainseg.segment("gbm-dti", real)
    assert fields.pop().indices is None
    assert Grid.of(before.aligned["p"]).corners_apart_mm(Grid.of(real["p"])) < 0.5
    for seed in (2, 3):
        shifts = random_shifts(real["p"], 8, seed)
        result = brainseg.segment(
            "gbm-dti", real | {n: distorted(real[n], shifts, 1) for n in "pq"}
        )
        assert mean_error_mm(fields.pop()[0], shifts, 1, real["p"], result.aligned["p"]) < 1
        assert dice(result.masks["p"], before.masks["p"]) > 0.93
        assert "distortion_corrected" in [finding.code for finding in result.findings]


@pytest.mark.parametrize(("turn", "shift"), [((0, 0, 0), (1.5, 0, -2)), ((0, 2, 0), (0, 0, 1))])
def test_a_slight_motion_of_the_maps_is_undone_without_resampling(data, turn, shift):
    case = data / "glioma/dti/UCSF-PDGM-0004"
    real = {name: sitk.ReadImage(case / f"{name}.nii.gz") for name in TASK.sample_sequences}
    grid = Grid.of(real["p"])
    about_middle = grid.corners.mean(0) @ (np.eye(3) - turned(turn)).T
    maps = {name: moved(real[name], turned(turn), about_middle + shift) for name in "pq"}
    result = brainseg.segment("gbm-dti", real | maps)
    errors = np.linalg.norm(Grid.of(result.aligned["p"]).points() - grid.points(), axis=-1)
    assert errors[sitk.GetArrayFromImage(real["p"]) > 0].mean() < 1


@pytest.fixture(scope="module")
def series():
    maps = [
        sitk.BinShrink(sitk.ReadImage(TASK.sample(n), sitk.sitkFloat32), (2, 2, 1)) for n in "pq"
    ]
    values = signals(*map(sitk.GetArrayFromImage, maps), B[:9], VECTORS[:9])
    return [like(maps[0], each.astype(np.float32)) for each in values]


def test_a_series_along_its_headers_axis_is_resampled_once(series, fields, tmp_path, monkeypatch):
    shifts, resampled = random_shifts(series[0], 8, 1), []
    volumes = [distorted(each, shifts, 0, piles_up=True) for each in series]
    sitk.WriteImage(sitk.JoinSeries(volumes), tmp_path / "dwi.nii")
    np.savetxt(tmp_path / "dwi.bval", B[:9])
    np.savetxt(tmp_path / "dwi.bvec", VECTORS[:9])
    (tmp_path / "dwi.json").write_text(json.dumps({"PhaseEncodingDirection": "i-"}))
    sample = correction.sample_cubic
    monkeypatch.setattr(
        correction, "sample_cubic", lambda v, at: resampled.append(v) or sample(v, at)
    )
    inputs = {name: TASK.sample(name) for name in ("t1c", "flair")} | {"dwi": tmp_path / "dwi.nii"}
    result = brainseg.segment("gbm-dti", inputs)
    assert mean_error_mm(fields[0][0], shifts, 0, series[0], result.aligned["p"]) < 1
    assert np.array_equal(torch.stack(resampled), [sitk.GetArrayFromImage(v) for v in volumes])
    assert dice(result.masks["p"], sitk.ReadImage(TASK.sample("truth-p"))) > 0.8


def test_a_reversed_b0(series, tmp_path):
    shifts = random_shifts(series[0], 8, 4)
    forward, back = (distorted(series[0], way * shifts, 1, piles_up=True) for way in (1, -1))
    indices = from_reversed(*map(sitk.GetArrayFromImage, (forward, back)), Grid.of(back), 1)
    assert mean_error_mm(indices, shifts, 1, series[0], series[0]) < 0.6
    volumes = sitk.JoinSeries([distorted(each, shifts, 1, piles_up=True) for each in series])
    np.savetxt(table := tmp_path / "b", B[:9])
    np.savetxt(vectors := tmp_path / "v", VECTORS[:9])
    true = values_on(sitk.ReadImage(TASK.sample("p")), Grid.of(back)) / 1e6
    errors = [
        np.abs(sitk.GetArrayFromImage(maps["p"]) - true)[true > 0].mean()
        for other in (back, None)
        for maps in [brainseg.dti(volumes, bval=table, bvec=vectors, reversed_b0=other)]
    ]
    assert errors[0] < 0.7 * errors[1]
