import errno
import os
import subprocess
import sys

import pytest

from brainseg import BrainSegError
from brainseg.io.output_folder import replacing_folder
from builders import contents


def write(out, **files):
    with replacing_folder(out, "test") as folder:
        (folder / "masks").mkdir()
        for name, text in files.items():
            (folder / "masks" / name).write_text(text)


def visible(out):
    return {name: text for name, text in contents(out).items() if not name.startswith(".")}


@pytest.mark.parametrize("foreign", [{}, {"notes.txt": b"mine"}])
def test_a_rerun_replaces_its_own_files_and_no_others(tmp_path, foreign):
    out = tmp_path / "résultat 1"
    write(out, a="old", stale="old")
    for name, text in foreign.items():
        (out / name).write_bytes(text)
    write(out, a="new")
    assert contents(out).keys() == {"masks/a", ".brainseg-test.json", *foreign}
    assert visible(out) == {"masks/a": b"new"} | foreign
    assert list(tmp_path.iterdir()) == [out]


def test_edited_and_foreign_files_are_never_overwritten(tmp_path):
    write(tmp_path, a="draft")
    (tmp_path / "masks/b").write_text("drawn elsewhere")
    with pytest.raises(BrainSegError, match="would be overwritten"):
        write(tmp_path, b="new")
    (tmp_path / "masks/a").write_text("corrected")
    with pytest.raises(BrainSegError, match="has been changed"):
        write(tmp_path, a="new")
    assert visible(tmp_path) == {"masks/a": b"corrected", "masks/b": b"drawn elsewhere"}


def test_inputs_and_other_commands_results_are_kept(tmp_path):
    write(tmp_path, a="map")
    with replacing_folder(tmp_path, "another", [tmp_path / "masks/a"]) as folder:
        (folder / "b").write_text("contour")
    with (
        pytest.raises(BrainSegError, match="The input"),
        replacing_folder(tmp_path, "another", [tmp_path / "b"]),
    ):
        pass
    assert visible(tmp_path) == {"masks/a": b"map", "b": b"contour"}


def test_a_full_disk_leaves_the_earlier_result(tmp_path):
    write(tmp_path, a="old")
    before = contents(tmp_path)
    with (
        pytest.raises(BrainSegError, match="No space left"),
        replacing_folder(tmp_path, "test") as folder,
    ):
        (folder / "half").touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert contents(tmp_path) == before


KILLED_AT_STEP = """
import os, sys
from pathlib import Path
from brainseg.io.output_folder import replacing_folder
steps = iter(range(int(sys.argv[2]), -1, -1))
def hook(event, _):
    if event in ("open", "os.rename", "os.remove", "os.rmdir", "os.mkdir") and not next(steps):
        os._exit(9)
sys.addaudithook(hook)
with replacing_folder(Path(sys.argv[1]), "test") as folder:
    (folder / "masks").mkdir()
    (folder / "masks/a").write_text("new")
    (folder / "masks/b").write_text("new")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot exchange folders")
@pytest.mark.parametrize("foreign", [[], ["masks/notes.txt", "Thumbs.db"]])
def test_a_kill_at_any_step_leaves_one_whole_result(tmp_path, foreign):
    seen = set()
    for step in range(100):
        out = tmp_path / str(step)
        write(out, a="old", b="old")
        for name in foreign:
            (out / name).write_text("mine")
        done = subprocess.run([sys.executable, "-c", KILLED_AT_STEP, out, str(step)])
        left = visible(out)
        assert [left.pop(name) for name in foreign] == [b"mine"] * len(foreign)
        seen.add(tuple(left.values()))
        if done.returncode == 0:
            break
    assert done.returncode == 0
    assert seen == {(b"old", b"old"), (b"new", b"new")}
