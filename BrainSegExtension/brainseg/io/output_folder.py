"""An output folder gets all of a new result or none of it, and loses only BrainSeg's own files."""

import ctypes
import hashlib
import json
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from brainseg.core.errors import BrainSegError
from brainseg.io.atomic import patiently
from brainseg.io.scratch import held_folder, remove_abandoned

_STAGING = ".brainseg-partial-"
_EARLIER = ".brainseg-earlier-"
_MOST_LINKS = 200


@contextmanager
def replacing_folder(out: Path, command: str, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield an empty folder whose files take the place of `command`'s earlier result in `out`.

    A manifest of checksums for each command tells a later run what it may replace.
    """
    manifest = f".brainseg-{command}.json"
    out = out.resolve()
    if out.exists() and not out.is_dir():
        raise BrainSegError(f"Cannot write to {out}: it is a file, not a folder.")
    home = next(folder for folder in (out, *out.parents) if folder.exists())
    try:
        _recover(out, manifest)
        earlier = {out / name for name in _earlier_files(out, manifest)}
        if lost := [path for path in inputs if path.resolve() in earlier]:
            raise BrainSegError(
                f"The input {lost[0]} would be replaced. Choose another output folder."
            )
        remove_abandoned(out.parent, _STAGING)
        with held_folder(home, _STAGING) as staging:
            yield staging
            checksums = {name: _checksum(staging / name) for name in _files(staging)}
            (staging / manifest).write_text(json.dumps(checksums, indent=1))
            _commit(staging, out, manifest, list(checksums))
    except OSError as error:
        if error.filename and _STAGING not in str(error.filename) and Path(error.filename) != out:
            raise
        raise BrainSegError(f"Cannot write to {out}: {error.strerror}.") from error


def claim_run_folder(out: Path, command: str, own: Iterable[str]) -> None:
    """For a long run, which writes file by file. It never starts over files of these names."""
    marker = out / ".brainseg-run"
    if out.exists() and not out.is_dir():
        raise BrainSegError(f"Cannot write to {out}: it is a file, not a folder.")
    if not (marker / command).exists() and (taken := [n for n in own if os.path.lexists(out / n)]):
        raise BrainSegError(
            f"{out / taken[0]} is not from an earlier run of this command, and would be "
            "overwritten. Choose another output folder."
        )
    marker.mkdir(parents=True, exist_ok=True)
    (marker / command).touch()


def unchanged_outputs(out: Path, command: str) -> set[Path]:
    """The files that `command` wrote into `out`, and that nobody has edited since."""
    listed = _listed(out, f".brainseg-{command}.json")
    return {out / name for name, checksum in listed.items() if _checksum(out / name) == checksum}


def listed_outputs(out: Path, command: str) -> set[Path]:
    return {out / name for name in _listed(out, f".brainseg-{command}.json")}


def edited_outputs(out: Path, command: str) -> set[Path]:
    return listed_outputs(out, command) - unchanged_outputs(out, command)


def _listed(out: Path, manifest: str) -> dict[str, str]:
    try:
        listed = dict(json.loads((out / manifest).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}
    return {
        name: checksum
        for name, checksum in listed.items()
        if (out / name).is_file() and (out / name).resolve().is_relative_to(out.resolve())
    }


def _files(folder: Path) -> list[str]:
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())
    return sorted(name for name in names if not name.startswith(_STAGING))


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _earlier_files(out: Path, manifest: str) -> list[str]:
    """The earlier result's files. Refuses if one has been edited, since it would be lost."""
    listed = _listed(out, manifest)
    for name, checksum in listed.items():
        if _checksum(out / name) != checksum:
            raise BrainSegError(
                f"{out / name} has been changed since BrainSeg wrote it. Move it, or choose "
                "another output folder."
            )
    return [*listed, manifest] if (out / manifest).exists() else []


def _commit(staging: Path, out: Path, manifest: str, new: list[str]) -> None:
    if not out.exists():
        out.parent.mkdir(parents=True, exist_ok=True)
        patiently(lambda: staging.rename(out))
        return
    earlier = _earlier_files(out, manifest)
    for name in new:
        if os.path.lexists(out / name) and name not in earlier:
            raise BrainSegError(
                f"{out / name} is not from an earlier run of this command, and would be "
                "overwritten. Choose another output folder."
            )
    own = {out / part for name in earlier for part in (Path(name), *Path(name).parents)}
    if not (_linked_into(staging, out, own) and _swap(staging, out, own)):
        _move_files(staging, out, earlier, [manifest, *new])


def _linked_into(staging: Path, out: Path, own: set[Path]) -> bool:
    """Others' files come along as hard links, and so stay the same files. Folders cannot."""
    others = [
        path
        for folder in own | {out}
        if folder.is_dir()
        for path in folder.iterdir()
        if path not in own and not path.name.startswith(_STAGING)
    ]
    if len(others) > _MOST_LINKS or any(path.is_dir() or path.is_symlink() for path in others):
        return False
    try:
        for path in others:
            link = staging / path.relative_to(out)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.hardlink_to(path)
    except OSError:  # a file system without them, or another user's file
        return False
    return True


def _clear_away(old: Path, out: Path, own: set[Path]) -> None:
    """Empty the folder that was swapped out. A file that came into it meanwhile moves over."""
    for path in sorted(old.rglob("*"), reverse=True):
        name = path.relative_to(old)
        with suppress(OSError):
            if path.is_dir() and not path.is_symlink():
                path.rmdir()
            elif out / name in own or name.parts[0].startswith(_STAGING):
                path.unlink()
            else:
                (out / name).parent.mkdir(parents=True, exist_ok=True)
                path.replace(out / name)
                path.unlink(missing_ok=True)  # renaming onto a link of itself leaves both
    with suppress(OSError):
        old.rmdir()


def _swap(staging: Path, out: Path, own: set[Path]) -> bool:
    """Exchange whole folders in one step, where the system and the folder allow it."""
    if sys.platform == "win32" or Path.cwd().is_relative_to(out):
        return False
    beside = out.with_name(staging.name)
    try:
        staging.rename(beside)
    except OSError:  # a mount point, or a parent that cannot be written
        return False
    libc, here, exchange = ctypes.CDLL(None), -100, 2
    if hasattr(libc, "renameat2"):
        swapped = libc.renameat2(here, bytes(beside), here, bytes(out), exchange) == 0
    else:
        swapped = (
            hasattr(libc, "renamex_np")
            and libc.renamex_np(bytes(beside), bytes(out), exchange) == 0
        )
    if swapped:
        with suppress(OSError):
            shutil.copymode(beside, out)
        _clear_away(beside, out, own)
    else:
        beside.rename(staging)
    return bool(swapped)


def _move_files(staging: Path, out: Path, earlier: list[str], new: list[str]) -> None:
    """All earlier files leave before any new one arrives, so two results are never mixed.

    The manifest is the last of `earlier` and the first of `new`.
    """
    aside = out / f"{_EARLIER}{secrets.token_hex(4)}{new[0]}"
    moves = [(out / name, aside / name) for name in earlier]
    moves += [(staging / name, out / name) for name in new]
    done = []
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.rename(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.rename(source)
        shutil.rmtree(aside, ignore_errors=True)
        raise
    shutil.rmtree(aside, ignore_errors=True)


def _recover(out: Path, manifest: str) -> None:
    """After a kill in `_move_files`, puts the earlier result back unless the new one is whole."""
    for aside in out.glob(f"{_EARLIER}*{manifest}"):
        listed = json.loads((out / manifest).read_bytes()) if (out / manifest).exists() else {}
        if not (listed and all((out / name).exists() for name in listed)):
            if (aside / manifest).exists():  # so the one in `out` lists the new files
                for name, checksum in _listed(out, manifest).items():
                    if _checksum(out / name) == checksum:
                        (out / name).unlink()
                (aside / manifest).replace(out / manifest)
            for name in _files(aside):
                if (out / name).exists():
                    raise BrainSegError(
                        f"An interrupted run left an earlier result in {aside}. Move it away."
                    )
                (aside / name).rename(out / name)
        shutil.rmtree(aside)
