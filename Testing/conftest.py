import os
import tarfile
from pathlib import Path

import pytest

from brainseg.read.image_file import read_image_file
from brainseg.tasks import get_task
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
