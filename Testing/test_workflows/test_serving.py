"""The node, between Debian's Orthanc and dcmtk's tools on loopback."""

import errno
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress

import pydicom
import pytest
import SimpleITK as sitk

import brainseg
import phantoms
from brainseg import BrainSegError, NodeSettings, Route
from brainseg.cli import main
from brainseg.core.destinations import Destination, Tls
from brainseg.core.node_settings import Sender
from brainseg.workflows.serving import node
from builders import (
    dciodvfy_errors,
    dice,
    free_port,
    noise,
    run_tool,
    storescp,
    write_series,
)

pytestmark = pytest.mark.usefixtures("remembered_networks")

STUDY = {"StudyInstanceUID": "1.2.3", "FrameOfReferenceUID": "1.2.4"}


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def is_open(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def dcmtk(program, port, *arguments, to="BRAINSEG", sender="MR1"):
    """Whether it succeeded, and what it printed."""
    if not (path := shutil.which(program, path=os.defpath)):
        pytest.skip("dcmtk is not installed")
    command = [path, "-v", "-aet", sender, "-aec", to, "127.0.0.1", str(port), *map(str, arguments)]
    environment = os.environ | {"TCP_NODELAY": "1"}
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=environment
    )
    return not done.returncode and "Refused" not in done.stderr, done.stderr


def store(port, *folders, **titles):
    return dcmtk("storescu", port, "+sd", "+r", *folders, **titles)


@contextmanager
def serving(out, route=None, **options):
    """Yields the port of a node in this process."""
    options = {"routes": {"BRAINSEG": route or Route("vs")}, "quiet_seconds": 0.3} | options
    settings, stop, ready = (
        NodeSettings(out=str(out), port=free_port(), **options),
        threading.Event(),
        [],
    )
    thread = threading.Thread(target=brainseg.serve, args=(settings, stop, ready.append))
    thread.start()
    try:
        until(lambda: ready or not thread.is_alive())
        yield settings.port
    finally:
        stop.set()
        thread.join()


def states(out):
    return [entry.state for entry in brainseg.queue_entries(out)]


def settled(out, *expected):
    until(lambda: states(out) == list(expected))
    return brainseg.queue_entries(out)


@contextmanager
def orthanc(folder, port, node_port):
    if not (program := shutil.which("Orthanc", path=f"{os.defpath}:/usr/sbin")):
        pytest.skip("Orthanc is not installed")
    http = free_port()
    settings = {
        "StorageDirectory": str(folder), "HttpPort": http, "DicomPort": port, "DicomAet": "PACS",
        "DicomModalities": {"node": ["BRAINSEG", "127.0.0.1", node_port]}, "SyncStorageArea": False,
        "RemoteAccessAllowed": False, "DicomAssociationCloseDelay": 0,
    }  # fmt: skip
    folder.mkdir()
    (folder / "orthanc.json").write_text(json.dumps(settings))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path, body=None):
        return opener.open(f"http://127.0.0.1:{http}/{path}", body, 60).read()

    environment = os.environ | {"TCP_NODELAY": "1"}
    with subprocess.Popen(
        [program, folder / "orthanc.json"], stderr=subprocess.DEVNULL, env=environment
    ) as server:
        try:
            until(lambda: is_open(http) and is_open(port))
            yield ask
        finally:
            server.kill()


def test_from_orthanc_and_back_through_a_kill(sample, sample_truth, tmp_path):
    port, pacs, out = free_port(), free_port(), tmp_path / "node"
    exam = write_series(
        tmp_path / "exam", sample, PatientName="Secret^Name", PatientID="SECRET7", **STUDY
    )
    command = [
        sys.executable,
        "-m",
        "brainseg",
        "serve",
        "--task",
        "vs",
        "--port",
        str(port),
        "--out",
        out,
        "--to",
        f"PACS@127.0.0.1:{pacs}",
    ]
    with orthanc(tmp_path / "orthanc", pacs, port) as ask, (tmp_path / "log").open("w") as log:
        for file in exam.iterdir():
            study = json.loads(ask("instances", file.read_bytes()))["ParentStudy"]
        with subprocess.Popen([*command, "--quiet", "600"], stderr=log) as server:
            try:
                until(lambda: is_open(port))
                ask("modalities/node/echo", b"{}")
                ask("modalities/node/store", study.encode())
                until(lambda: states(out) == ["waiting"])
                with pytest.raises(BrainSegError, match="Another node"):
                    brainseg.serve(NodeSettings(out=str(out), routes={"A": Route("vs")}))
            finally:
                server.kill()
        with subprocess.Popen([*command, "--quiet", "0,3"], stderr=log) as server:
            try:
                settled(out, "drafted, sent")
                ask("modalities/node/store", study.encode())  # again, with the node's own draft
                time.sleep(1)
                (entry,) = settled(out, "drafted, sent")
            finally:
                server.terminate()
        assert server.returncode == 0
        series = {
            s["MainDicomTags"]["Modality"]: s for s in json.loads(ask(f"studies/{study}/series"))
        }
        (instance,) = series["RTSTRUCT"]["Instances"]
        (tmp_path / "back.dcm").write_bytes(ask(f"instances/{instance}/file"))
    ((_, file),) = brainseg.import_rtstruct(exam, tmp_path / "back.dcm", tmp_path / "masks")
    assert dice(sitk.ReadImage(file), sample_truth) > 0.85
    assert list(out.glob("[!.]*")) == [entry.folder] and (entry.folder / "report.html").exists()
    kept = (tmp_path / "log").read_text() + " ".join(map(str, out.rglob("*")))
    assert "drafted" in kept and "secret" not in kept.lower() and "1.2.3" not in kept
    assert b"secret7" not in b"".join(f.read_bytes() for f in out.glob(".queue/queue*")).lower()


def test_a_refusal_and_a_draft_wait_for_a_dead_destination(
    sample_dicom, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(node, "_FIRST_RETRY_S", 0.2)
    out, port = tmp_path / "node", free_port()
    no_head = write_series(tmp_path / "no head", noise(), PatientID="../../T2")
    with serving(out, Route("vs", f"TPS@127.0.0.1:{port}", send_images=True)) as own:
        assert store(own, no_head)[0] and store(own, sample_dicom)[0]
        until(lambda: sum("not sent yet (tries: " in state for state in states(out)) == 2)
        assert main(["queue", str(out), "--name-patient"]) == 0
        shown = capsys.readouterr().out
        assert all(text in shown for text in ("No brain was found", "Nothing answers", "Test^Case"))
        with storescp(tmp_path / "received", port=port):
            refused, _ = settled(out, "refused, sent", "drafted, sent")
    (notice,) = (tmp_path / "received").glob("SC*")
    assert "No brain was found" in pydicom.dcmread(notice).ImageComments and not dciodvfy_errors(
        notice
    )
    assert (
        pydicom.dcmread(notice).StudyInstanceUID
        == pydicom.dcmread(no_head / "0001.dcm").StudyInstanceUID
    )
    assert pydicom.dcmread(notice).pixel_array.std() > 10
    assert "No brain was found" in (refused.folder / "refusal.txt").read_text()
    assert (
        len(list((tmp_path / "received").glob("[MR][RS]*")))
        == len(list(sample_dicom.iterdir())) + 1
    )


def test_late_series_a_planning_ct_and_another_patient(data, tmp_path):
    labels = sitk.DICOMOrient(sitk.ReadImage(data / "heads/label-maps/head-10.nii.gz"), "LPS")
    motion, out = phantoms.rigid((3, 0, -4), (5, 10, -20)), tmp_path / "node"
    mr = write_series(
        tmp_path / "mr",
        phantoms.scanned(phantoms.painted(labels), (1.5, 1.5, 4.1), noise=3),
        **STUDY,
    )
    ct = phantoms.scanned(phantoms.painted(labels, ct=True), (1.5, 1.5, 4), motion, 2, air=-1000)
    route = Route("cavity", extras=brainseg.Extras(organs=True))
    with serving(out, route) as port:
        assert store(
            port, mr, phantoms.write_ct(tmp_path / "stranger", ct, PatientID="T2", **STUDY)
        )[0]
        until(lambda: len(list(out.glob("[!.]*"))) == 1 and "contouring" not in states(out))
        assert store(port, write_series(tmp_path / "scout", noise(), "scout", **STUDY))[0]
        until(lambda: {"waiting", "contouring", "receiving"}.isdisjoint(states(out)))
        (first,) = out.glob("[!.]*")
        assert store(port, phantoms.write_ct(tmp_path / "ct", ct, FrameOfReferenceUID="1.2.5"))[0]
        second = until(lambda: next(out.glob("*-2/rtstruct.dcm"), None))
    frames = [
        pydicom.dcmread(path).FrameOfReferenceUID for path in (first / "rtstruct.dcm", second)
    ]
    assert frames == ["1.2.4", "1.2.5"]


def test_senders_and_titles_that_are_not_allowed(tmp_path):
    exam, out = write_series(tmp_path / "exam", noise()), tmp_path / "node"
    with serving(out, senders=(Sender.parse("mr1@127.0.0.0/8"),)) as port:
        assert dcmtk("echoscu", port)[0]
        assert "Calling AE Title Not Recognized" in store(port, exam, sender="OTHER")[1]
        assert "Called AE Title Not Recognized" in store(port, exam, to="CAVITY")[1]
    with serving(out, senders=(Sender.parse("*@192.0.2.7"),)) as port:
        assert not store(port, exam)[0]
    assert not states(out)
    with pytest.raises(BrainSegError, match="list the allowed senders"):
        NodeSettings(address="0.0.0.0")


def test_a_full_disk_and_the_limits_lose_nothing(sample_dicom, tmp_path, monkeypatch):
    out, size = tmp_path / "node", (sample_dicom / "0001.dcm").stat().st_size
    with serving(out, largest_object_mb=0.8 * size / 1e6) as port:
        assert not store(port, sample_dicom)[0] and not states(out)
    with serving(out, disk_gb=5.5 * size / 1e9, quiet_seconds=60) as port:
        assert "OutOfResources" in store(port, sample_dicom)[1]
        assert len(list(out.rglob("*.dcm"))) == 5 and states(out) == ["receiving"]

    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(node, "_WAIT_FOR_ROOM_S", 0.2)
    monkeypatch.setattr(node, "_CLEAR_EVERY_S", 0)
    with serving(out, keep_images_days=1e-9) as port:
        with monkeypatch.context() as disk:
            disk.setattr("brainseg.workflows.result_files.write_report", no_room)
            assert store(port, sample_dicom)[0]
            until(lambda: "no room" in brainseg.queue_entries(out)[0].message)
            assert not list(out.glob("[!.]*"))
        settled(out, "drafted")
        until(lambda: not list(out.glob(".queue/images/*")))


def test_tls_both_ways(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    run_tool(
        *(
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-keyout",
            key,
            "-out",
            certificate,
        ),
        *("-subj", "/CN=node", "-addext", "subjectAltName=IP:127.0.0.1"),
    )
    tls = Tls(str(certificate), str(key), str(certificate))
    with serving(tmp_path / "node", tls=tls) as port:
        brainseg.echo(Destination("BRAINSEG", "127.0.0.1", port, tls=tls))
        assert dcmtk("echoscu", port, "+tls", key, certificate, "+cf", certificate)[0]
        for lacking in (None, Tls(trusted=str(certificate)), Tls(str(certificate), str(key))):
            with pytest.raises(BrainSegError):
                brainseg.echo(Destination("BRAINSEG", "127.0.0.1", port, tls=lacking), 5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs a task"),
        ("[serve.routes.A]\nto = 'x'", "lacks its task"),
        ("[serve.routes.A]\ntask = 'vs'\nto = 'tps'", "not a destination"),
        ("[serve.routes.A]\ntask = 'vs'\ntargets = 'rtog'", "not for this task"),
        ("[serve]\nsenders = ['MR1']", "not a sender"),
        ("[serve]\nQuiet-Seconds = 0", "quiet_seconds cannot be 0"),
    ],
)
def test_a_mistake_in_a_route_stops_it_from_starting(text, cause, tmp_path, monkeypatch, capsys):
    (tmp_path / "site.toml").write_text(text)
    monkeypatch.setenv("BRAINSEG_SITE", str(tmp_path / "site.toml"))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    assert main(["serve", "--out", str(tmp_path / "node")]) == 1
    assert cause in capsys.readouterr().err and not (tmp_path / "node").exists()
