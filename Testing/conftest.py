import hashlib
import os
import tarfile
from pathlib import Path

import pytest
import SimpleITK as sitk

import brainseg
from brainseg.io.image_file import read_image_file
from brainseg.networks.device import Runner
from brainseg.tasks.registry import get_task
from builders import write_series

DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def no_site_settings():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BRAINSEG_SITE", os.devnull)
        yield


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip("the real scans in ../shared/data are not here")
    return DATA


@pytest.fixture(scope="session")
def unpack(data, tmp_path_factory):
    root = tmp_path_factory.mktemp("real")

    def folder_of(archive):
        folder = root / Path(archive).name
        if not folder.exists():
            with tarfile.open(data / f"{archive}.tar.xz") as file:
                file.extractall(folder, filter="data")
        return folder

    return folder_of


@pytest.fixture(scope="session")
def vs_dicom(unpack):
    return unpack("schwannoma/test/VS-SEG-001-t1c")


@pytest.fixture(scope="session")
def vs_truth(data):
    return read_image_file(data / "schwannoma/test/VS-SEG-001-tumour.nii.gz")


@pytest.fixture(scope="session")
def vs_result(vs_dicom, tmp_path_factory):
    """The folder that the command writes for the real exam."""
    from brainseg.cli import main

    out = tmp_path_factory.mktemp("vs") / "result"
    assert main(["segment", "vs", "--t1c", str(vs_dicom), "--out", str(out)]) == 0
    return out


@pytest.fixture
def sample():
    return read_image_file(get_task("vs").sample("t1c"))


@pytest.fixture
def sample_truth():
    return read_image_file(get_task("vs").sample("truth"))


@pytest.fixture
def sample_dicom(sample, tmp_path):
    return write_series(tmp_path / "exam", sample)


@pytest.fixture(scope="session")
def network_outputs():
    return {}


@pytest.fixture
def remembered_networks(network_outputs, monkeypatch):
    """For tests of what happens around the networks: each runs once on the same input."""
    run = Runner.__call__

    def remembered(runner, network, inputs):
        key = (network, hashlib.sha1(inputs.contiguous().numpy()).digest())
        network_outputs[key] = (
            network_outputs.pop(key) if key in network_outputs else run(runner, network, inputs)
        )
        if len(network_outputs) > 30:
            del network_outputs[next(iter(network_outputs))]
        return network_outputs[key].clone()

    monkeypatch.setattr(Runner, "__call__", remembered)


@pytest.fixture(scope="session")
def operated_image():
    return sitk.ReadImage(get_task("cavity").sample("t1c"))


@pytest.fixture(scope="session")
def operated_dicom(operated_image, tmp_path_factory):
    return write_series(tmp_path_factory.mktemp("operated"), operated_image, StudyDate="20240301")


@pytest.fixture(scope="session")
def planned(operated_dicom, tmp_path_factory):
    """The simulated cavity's result with targets, and its folder. Copy it before you change it."""
    out = tmp_path_factory.mktemp("planned") / "result"
    extras = brainseg.Extras(targets="estro-eano")
    return brainseg.segment("cavity", {"t1c": operated_dicom}, out, extras=extras), out
