"""Against dcmtk's storescp, which each test starts on loopback."""

import socket

import pydicom
import pytest
import SimpleITK as sitk

import brainseg
from brainseg.cli import main
from builders import free_port, noise, storescp, write_series


@pytest.fixture
def export(tmp_path):
    image = noise()
    write_series(tmp_path / "export/images", image)
    brainseg.export_rtstruct(tmp_path / "export", {"GTV": image > 600}, tmp_path / "export/a.dcm")
    (tmp_path / "export/result.json").write_text("{}")
    return tmp_path / "export"


def test_echo_and_store(export, tmp_path, capsys, monkeypatch):
    with storescp(tmp_path / "received") as port:
        site = tmp_path / "site.toml"
        site.write_text(f'[destinations.TPS]\nae_title = "TPS"\nhost = "127.0.0.1"\nport = {port}')
        monkeypatch.setenv("BRAINSEG_SITE", str(site))
        assert main(["send", "--to", "tps"]) == 0
        assert main(["send", str(export), "--to", f"TPS@127.0.0.1:{port}"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[-1].endswith("a.dcm: stored") and len(lines) == 8
    received = {
        d.SOPInstanceUID: d for d in map(pydicom.dcmread, (tmp_path / "received").iterdir())
    }
    for sent in map(pydicom.dcmread, export.rglob("*.dcm")):
        assert received[sent.SOPInstanceUID] == sent


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--refuse"], "refused the association"),
        (["--abort-after"], "the connection broke"),
        (["--sleep-during", "3"], "no answer came in 0.5 s"),
    ],
)
def test_a_server_that_misbehaves(export, tmp_path, options, cause):
    with (
        storescp(tmp_path / "received", *options) as port,
        pytest.raises(brainseg.BrainSegError, match=cause),
    ):
        brainseg.send(export, f"TPS@127.0.0.1:{port}", timeout_s=0.5)


def test_a_failed_store_names_each_file_and_holds_back_the_structure_set(export, tmp_path, capsys):
    with storescp(tmp_path / "received") as port:
        (tmp_path / "received").rmdir()
        assert main(["send", str(export), "--to", f"TPS@127.0.0.1:{port}"]) == 1
    out, error = capsys.readouterr()
    assert "0001.dcm: failed, status 0xA700" in out and "a.dcm: not sent" in out
    assert "did not store 7 of 7 files" in error and len(error.splitlines()) == 1


def test_bare_files_are_sent_and_cut_off_ones_are_not(export, tmp_path):
    bare = pydicom.dcmread(export / "images/0001.dcm")
    bare.preamble, bare.file_meta = None, pydicom.FileMetaDataset()
    bare.save_as(export / "images/0001.dcm", implicit_vr=True, little_endian=True)
    with storescp(tmp_path / "received") as port:
        assert len(brainseg.send(export, f"TPS@127.0.0.1:{port}")) == 7
        for path in (export / "a.dcm", export / "images/0002.dcm"):
            path.write_bytes(path.read_bytes()[:-400])
            with pytest.raises(brainseg.BrainSegError, match="damaged"):
                brainseg.send(path, f"TPS@127.0.0.1:{port}")


def test_a_result_whose_masks_were_edited_since_is_not_sent(
    sample_dicom, sample_truth, tmp_path, monkeypatch
):
    brainseg.segment("vs", {"t1c": sample_dicom}, tmp_path / "result")
    sitk.WriteImage(sample_truth, tmp_path / "result/masks/schwannoma.nii.gz")
    monkeypatch.chdir(tmp_path / "result")
    for path in (tmp_path / "result", "rtstruct.dcm"):
        with pytest.raises(brainseg.BrainSegError, match="hold the earlier contours"):
            brainseg.send(path, f"TPS@127.0.0.1:{free_port()}")
    brainseg.plan("vs", sample_dicom, "masks", "edited")
    with storescp(tmp_path / "received") as port:
        assert len(brainseg.send("edited", f"TPS@127.0.0.1:{port}")) == 1


def test_a_dead_port_and_a_silent_one(export):
    with pytest.raises(brainseg.BrainSegError, match="Nothing answers at 127.0.0.1"):
        brainseg.send(export, f"TPS@127.0.0.1:{free_port()}")
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(brainseg.BrainSegError, match="did not answer within"),
    ):
        brainseg.echo(f"TPS@127.0.0.1:{silent.getsockname()[1]}", timeout_s=0.3)


def test_mistakes_are_found_before_connecting(export):
    to = f"TPS@127.0.0.1:{free_port()}"
    for wrong, cause in (
        ("127.0.0.1", "not a destination"),
        ("A" * 17 + "@127.0.0.1:1", "AE title"),
    ):
        with pytest.raises(brainseg.BrainSegError, match=cause):
            brainseg.send(export, wrong)
    with pytest.raises(brainseg.BrainSegError, match="no DICOM file"):
        brainseg.send(export / "result.json", to)
    write_series(export / "more", noise(), PatientID="T2")
    with pytest.raises(brainseg.BrainSegError, match="not all of one patient"):
        brainseg.send(export, to)
