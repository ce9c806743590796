"""This tree beside release 0.2.0, in turns, so that both meet the same load on the machine."""

import compileall
import io
import os
import re
import statistics
import subprocess
import tarfile
from collections.abc import Callable, Mapping
from pathlib import Path

from benchmarking.processes import ROOT, Timed, run
from real_data import DTI_CASE

RELEASE = "1e7201f"
_HAS_BFLOAT16 = 'getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()'


def checked_out(folder: Path) -> Path:
    """It is taught BRAINSEG_FLOAT32. Both trees are compiled, as an installed package is."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    device = folder / "BrainSegExtension/brainseg/predict/device.py"
    switch = f'{_HAS_BFLOAT16} and "BRAINSEG_FLOAT32" not in __import__("os").environ'
    device.write_text(device.read_text().replace(_HAS_BFLOAT16, switch))
    for tree in (folder, ROOT):
        compileall.compile_dir(tree / "BrainSegExtension", quiet=1)
    return folder


def compare(
    title: str,
    old: Path,
    arguments: Callable[[str], list[object]],
    repeats: int,
    seconds_of: Callable[[Timed], float] = lambda timed: timed.seconds,
) -> None:
    """`arguments` is given a name that no other run has, for its output."""
    runs = [
        [run(*arguments(f"{title}-{turn}-{tree == old}"), tree=tree) for tree in (old, ROOT)]
        for turn in range(repeats)
    ]
    before, now = (statistics.median(map(seconds_of, each)) for each in zip(*runs, strict=True))
    gigabytes = max(pair[1].gigabytes for pair in runs)
    print(
        f"{title}: {now:.2f} s, {gigabytes:.2f} GB; 0.2.0 {before:.2f} s; {before / now:.2f}x",
        flush=True,
    )


def compare_releases(exams: Mapping[str, Mapping[str, Path]], data: Path, scratch: Path) -> None:
    old = checked_out(scratch / "release")

    def command(*words: object) -> Callable[[str], list[object]]:
        return lambda name: ["-m", "brainseg", *words, "--out", scratch / "out" / name]

    def segment_each(precision: str) -> None:
        for task, inputs in exams.items():
            options = [f"--{name}={path}" for name, path in inputs.items()]
            compare(f"{task}, {precision}", old, command("segment", task, *options), 5)

    segment_each("as the processor allows")
    os.environ["BRAINSEG_FLOAT32"] = "1"
    segment_each("float32")
    del os.environ["BRAINSEG_FLOAT32"]
    (cohort := scratch / "cohort").mkdir()
    for number in range(3):
        for case in (data / "glioma/test").iterdir():
            (cohort / f"{case.name}-{number}").mkdir()
            for image in case.iterdir():
                (cohort / f"{case.name}-{number}" / image.name).symlink_to(image.resolve())
    compare("batch of 18", old, command("batch", "gbm-dti", "--data", cohort), 1)
    (pair := scratch / "pair").mkdir()
    for case in sorted((data / "glioma/train").iterdir())[:2]:
        (pair / case.name).symlink_to(case.resolve())
    compare(
        "a fine-tuning step",
        old,
        lambda name: ["-m", "benchmarking.training", "cavity", "fine-tune", pair, scratch / name],
        1,
        lambda timed: float(re.findall(r"([\d.]+) s a step", timed.output)[0]),
    )
    for volumes in (20, 66):
        series = scratch / f"dwi-{volumes}.nii"
        run("-m", "benchmarking.diffusion", "make", data / DTI_CASE, series, volumes)
        compare(title := f"dti of {volumes} volumes", old, command("dti", "--dwi", series), 1)
        maps = (scratch / f"out/{title}-0-{is_old}" for is_old in (False, True))
        print(run("-m", "benchmarking.diffusion", "errors", data / DTI_CASE, *maps).output, end="")
