"""Run the demo in the two environments that the tests do not use. Both download their packages.

`lowest` installs the least version of every dependency that pyproject.toml allows. `private` gives
the Slicer worker the folder of packages that it gets on a Mac, while this process keeps NumPy 2.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
import tomllib
import venv
from pathlib import Path

import numpy as np

from brainseg.core.extras import Thresholds
from brainseg.io.image_file import read_image_file
from brainseg.tasks.registry import get_task
from BrainSegSlicer import messages, private_packages, protocol
from BrainSegSlicer.voxel_images import voxels_from

ROOT = Path(__file__).parents[1]
EXTENSION = ROOT / "BrainSegExtension"


def pip_install(python: object, arguments: list[str]) -> None:
    subprocess.run([str(python), "-m", "pip", "install", "--quiet", *arguments], check=True)


def check_lowest(folder: Path) -> None:
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    lowest = [re.sub(r">=([^,]+).*", r"==\1", requirement) for requirement in declared]
    venv.create(folder / "venv", with_pip=True)
    pip_install(python := folder / "venv/bin/python", [*lowest, str(ROOT)])
    exam = folder / "demo/simulated-exam"
    for command in (
        ["demo", "--out", folder / "demo"],
        ["segment", "vs", "--exam", exam, "--ptv-margin", "1", "--seg", "--out", folder / "plan"],
        [
            "plan",
            "vs",
            "--exam",
            exam,
            "--masks",
            folder / "plan/seg.dcm",
            "--out",
            folder / "back",
        ],
        [
            "followup",
            "vs",
            f"2024-01-01={folder}/plan",
            f"2025-01-01={folder}/back",
            "--out",
            folder / "course",
        ],
    ):
        subprocess.run([python, "-m", "brainseg", *map(str, command)], check=True, cwd=folder)
    print(f"It runs with {', '.join(lowest)}.")


def check_private(folder: Path) -> None:
    packages, jobs = private_packages.folder_under(folder), folder / "jobs"
    private_packages.install(packages, lambda arguments: pip_install(sys.executable, arguments))
    (job := jobs / "job").mkdir(parents=True)
    volume = voxels_from(read_image_file(get_task("vs").sample("t1c")))
    request = protocol.Segment(
        task="vs",
        volumes={"t1c": volume},
        exam_id="exam",
        model="",
        device="cpu",
        operated=None,
        contrast_confirmed=False,
        suggested=[],
        files={},
        thresholds=Thresholds(),
        dates_confirmed=False,
        patient_confirmed=False,
        dicom_file=None,
        own_to_lps=volume.to_lps.tolist(),
    )
    messages.write_request(job, request)
    start = ["-m", "BrainSegSlicer.worker_start", str(jobs), str(os.getpid()), str(packages)]
    with subprocess.Popen([sys.executable, *start], cwd=EXTENSION) as worker:
        answers: list[object] = []
        while not answers and worker.poll() is None:
            time.sleep(0.2)
            answers = [
                e
                for e in messages.read_events(job, 0)
                if isinstance(e, protocol.Draft | protocol.Failure)
            ]
        mapped = Path(f"/proc/{worker.pid}/maps").read_text() if answers else ""
        worker.kill()
    if not (answers and isinstance(draft := answers[0], protocol.Draft) and draft.record.found):
        sys.exit(f"The worker failed: {answers or (jobs / messages.WORKER_LOG).read_text()}")
    for library in ("libtorch_cpu", "_multiarray_umath"):
        if not all(str(packages) in line for line in mapped.splitlines() if library in line):
            sys.exit(f"The worker loaded {library} from outside its private folder.")
    cm3 = draft.record.structures["schwannoma"].volume_cm3
    print(f"The worker drew {cm3} cm³ from its private folder, beside NumPy {np.__version__}.")


def main() -> None:
    checks = {"lowest": check_lowest, "private": check_private}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", choices=checks)
    check = checks[parser.parse_args().environment]
    with tempfile.TemporaryDirectory() as folder:
        check(Path(folder))


if __name__ == "__main__":
    main()
