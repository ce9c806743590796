"""Unfinished work holds patient data, and does not outlive its run."""

import subprocess
import sys
import tempfile

import pytest

from brainseg.io.output_folder import replacing_folder, unchanged_outputs
from brainseg.io.scratch import scratch_folder

WAITING = """
import sys, time
from pathlib import Path
from brainseg.io.output_folder import replacing_folder
from brainseg.io.scratch import scratch_folder
with replacing_folder(Path(sys.argv[1]), "test") as folder, scratch_folder() as scratch:
    (folder / "half").touch()
    (scratch / "0.dcm").touch()
    print("ready", flush=True)
    time.sleep(60)
"""

KILLED_WHILE_MOVING = """
import os, sys
from pathlib import Path
from brainseg.io.output_folder import replacing_folder
steps = iter(range(int(sys.argv[2]), -1, -1))
sys.addaudithook(lambda event, _: event == "os.rename" and not next(steps) and os._exit(9))
with replacing_folder(Path(sys.argv[1]), "test") as folder:
    for name in "ab":
        (folder / name).write_text("new")
"""


@pytest.fixture
def waiting(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with subprocess.Popen(
        [sys.executable, "-c", WAITING, tmp_path / "out"], stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        yield process
        process.kill()


def next_run(out):
    with replacing_folder(out, "test"), scratch_folder():
        pass


def test_a_signal_leaves_nothing(waiting, tmp_path):
    assert len(list(tmp_path.iterdir())) == 2
    waiting.terminate()
    assert waiting.wait() == 143 and not list(tmp_path.iterdir())


def test_the_next_run_removes_what_a_kill_left_but_not_a_living_runs(waiting, tmp_path):
    next_run(tmp_path / "other")
    assert len(list(tmp_path.iterdir())) == 3
    waiting.kill()
    waiting.wait()
    next_run(tmp_path / "other")
    assert list(tmp_path.iterdir()) == [tmp_path / "other"]


@pytest.mark.parametrize("step", range(7))
def test_a_kill_between_two_results_never_loses_the_only_one(tmp_path, step):
    (tmp_path / "theirs").mkdir()  # which keeps the folders from being exchanged in one step
    with replacing_folder(tmp_path, "test") as folder:
        for name in "ab":
            (folder / name).write_text("old")
    subprocess.run([sys.executable, "-c", KILLED_WHILE_MOVING, tmp_path, str(step)])
    with pytest.raises(KeyboardInterrupt), replacing_folder(tmp_path, "test"):
        raise KeyboardInterrupt
    assert {path.name for path in tmp_path.iterdir()} == {"a", "b", "theirs", ".brainseg-test.json"}
    assert {(tmp_path / name).read_text() for name in "ab"} == {"new" if step == 6 else "old"}
    assert len(unchanged_outputs(tmp_path, "test")) == 2
