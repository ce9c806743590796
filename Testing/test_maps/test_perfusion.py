import csv

import numpy as np
import pytest
import SimpleITK as sitk

import brainseg
from brainseg.cli import main
from brainseg.maps.perfusion import bolus_window, relative_volume

TIME = np.arange(70) * 1.5


def gamma(start, width):
    after = np.maximum(TIME - start, 0) / width
    return after**3 * np.exp(3 * (1 - after))


def dsc(path, volume, leak, bolus=1.0):
    """Each voxel's ΔR2* is its share of the bolus, less what leaks out of its vessels."""
    generator = np.random.default_rng(0)
    plasma = 0.15 * bolus * (gamma(24, 6) + 0.15 * gamma(36, 12) + 0.06 * (TIME > 36))
    curves = (
        volume * plasma[:, None, None, None] - leak * np.cumsum(plasma)[:, None, None, None] * 1.5
    )
    signal = 800 * np.exp(-curves) * (1 + 0.4 * np.exp(-TIME))[
        :, None, None, None
    ] + generator.normal(0, 3, curves.shape)
    sitk.WriteImage(sitk.GetImageFromArray(signal.astype(np.float32), isVector=False), path)
    return path


def test_rcbv_holds_over_volumes_and_leak_rates(tmp_path):
    volume, leak = np.ones((6, 30, 30)), np.zeros((6, 30, 30))
    volumes, leaks = [0.5, 1, 2, 4, 8], [-0.03, 0, 0.01, 0.03, 0.06]
    volume[:, :10, :10], leak[:, :10, :10] = np.meshgrid(np.repeat(volumes, 2), np.repeat(leaks, 2))
    assert (
        main(
            [
                "perfusion",
                "--dsc",
                str(dsc(tmp_path / "dsc.nii", volume, leak)),
                "--out",
                str(tmp_path / "out"),
            ]
        )
        == 0
    )
    rcbv, baseline = (
        sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / f"out/{name}.nii.gz"))
        for name in ("rcbv", "baseline")
    )
    measured = rcbv[:, :10, :10].reshape(6, 5, 2, 5, 2).mean((0, 2, 4))
    assert measured == pytest.approx(np.tile(volumes, (5, 1)), rel=0.1)
    assert baseline.mean() == pytest.approx(800, rel=0.005)


def test_a_series_without_a_bolus_is_refused(tmp_path):
    with pytest.raises(brainseg.BrainSegError, match="No bolus"):
        brainseg.perfusion(dsc(tmp_path / "dsc.nii", np.ones((4, 9, 9)), 0, bolus=0))


def test_cbv_of_the_osipi_curves(data):
    with (data / "perfusion/dsc_data.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 14
    for row in rows:
        tissue, artery = (np.array(row[name].split(), float) for name in ("C_tis", "C_aif"))
        _, arrival = bolus_window(artery)
        # These curves were convolved by rectangles, which adds up to 19% to their true area.
        step = float(row["tr"]) / (60 * float(row["cbv"]) / float(row["cbf"]))
        area = float(row["cbv"]) * step / (1 - np.exp(-step))
        assert 100 * relative_volume(tissue[arrival:], artery[arrival:]) == pytest.approx(
            area, rel=0.06
        )
