"""Time BrainSeg through each interface, beside the published pipelines, on two cores (Linux).

Every figure is a whole process, from start-up to the last file. Keep the machine otherwise idle.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from real_data import DTI_CASE, NO_SCHWANNOMA_EXAM, SCHWANNOMA_EXAM, sequences_in, unpacked

ROOT = Path(__file__).parents[1]
BASELINES = {"vs": ("wang", "nnunet"), "cavity": ("ermis", "nnunet"), "gbm-dti": ("nnunet",)}
MODULES = {"vs": "VestibularSchwannoma", "cavity": "ResectionCavity", "gbm-dti": "GbmDti"}
WARM_CALL = """
import sys, time, brainseg
for _ in range(2):
    start = time.perf_counter()
    brainseg.segment(sys.argv[1], dict(text.split("=", 1) for text in sys.argv[2:]))
print(time.perf_counter() - start)
"""


def run(*arguments: object) -> tuple[float, float, str]:
    """Seconds, peak gigabytes and output of one Python process."""
    paths = os.pathsep.join(
        str(ROOT / name) for name in ("scripts", "Testing", "BrainSegExtension")
    )
    start = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | {"PYTHONPATH": paths}
    ) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(command)}")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6, output


def pairs(inputs: dict[str, Path]) -> list[str]:
    return [f"{sequence}={path}" for sequence, path in inputs.items()]


def time_command(task: str, name: str, inputs: dict[str, Path], repeats: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        command = (
            "-m",
            "brainseg",
            "segment",
            task,
            "--input",
            *pairs(inputs),
            "--device",
            "cpu",
            "--out",
            out,
        )
        times, peaks, _ = zip(*(run(*command) for _ in range(repeats)), strict=True)
        steps = json.loads(Path(out, "result.json").read_text())["seconds"]
    print(f"{task}, {name}: command {statistics.median(times):.2f} s, {max(peaks):.2f} GB; {steps}")
    return statistics.median(times)


def time_interfaces(task: str, name: str, inputs: dict[str, Path]) -> float:
    seconds = time_command(task, name, inputs, repeats=3)
    warm = float(run("-c", WARM_CALL, task, *pairs(inputs))[2])
    slicer = json.loads(run("-m", "standins.session", MODULES[task], *pairs(inputs))[2])
    print(
        f"    warm Python {warm:.2f} s; second click in Slicer {slicer['second_click']:.2f} s "
        f"({slicer['second_click'] / seconds:.0%} of the command), longest stall "
        f"{slicer['stall']:.2f} s"
    )
    return seconds


def time_task(task: str, exams: dict[str, dict[str, Path]], with_baselines: bool) -> None:
    ours = {name: time_interfaces(task, name, inputs) for name, inputs in exams.items()}
    first = [path for name, path in next(iter(exams.values())).items() if name not in ("p", "q")]
    for baseline in BASELINES[task] if with_baselines else ():
        seconds, peak, _ = run("-m", "benchmarking.baselines", baseline, *first)
        ratios = ", ".join(f"{seconds / taken:.1f}x ({name})" for name, taken in ours.items())
        print(f"{task}, {baseline}: {seconds:.1f} s, {peak:.2f} GB; {ratios}")


def time_diffusion(data: Path, scratch: Path) -> None:
    run("-m", "benchmarking.diffusion", "make", data / DTI_CASE, scratch / "dwi.nii")
    for series in (unpacked(data, "diffusion/canon-oblique", scratch), scratch / "dwi.nii"):
        print(run("-m", "benchmarking.diffusion", "fit", series)[2], end="")
    inputs = sequences_in(data / DTI_CASE) | {"dwi": scratch / "dwi.nii"}
    time_command("gbm-dti", "66 raw volumes of 63 slices", inputs, repeats=1)


def time_large_inputs(exam: Path, scratch: Path) -> None:
    run("-m", "benchmarking.large_inputs", exam, scratch)
    for name, folder in (("512 x 512 x 512", "cube"), ("among 10,000 files", "crowd")):
        time_command("vs", name, {"t1c": scratch / folder}, repeats=1)


def main() -> None:
    parts = [*BASELINES, "diffusion", "large"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--no-baselines", action="store_true", help="they take minutes")
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with tempfile.TemporaryDirectory() as folder:
        scratch, data = Path(folder), options.data
        schwannoma = unpacked(data, SCHWANNOMA_EXAM, scratch)
        exams = {
            "vs": {
                "0.4 mm DICOM": {"t1c": schwannoma},
                "1 mm DICOM": {"t1c": unpacked(data, NO_SCHWANNOMA_EXAM, scratch)},
            },
            "cavity": {
                "1 mm": sequences_in(data / "glioma/test/Brats18_CBICA_ASV_1"),
                "6.5 mm slices": sequences_in(data / "postop/test/PGBM-003"),
            },
            "gbm-dti": {"ready maps": sequences_in(data / DTI_CASE, "gbm-dti")},
        }
        print(f"brainseg --help: {run('-m', 'brainseg', '--help')[0]:.2f} s")
        for task in (task for task in exams if task in options.only):
            time_task(task, exams[task], not options.no_baselines)
        if "diffusion" in options.only:
            time_diffusion(data, scratch)
        if "large" in options.only:
            time_large_inputs(schwannoma, scratch)


if __name__ == "__main__":
    main()
