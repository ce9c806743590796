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

from brainseg.tasks import get_task
from real_data import NO_SCHWANNOMA_EXAM, SCHWANNOMA_EXAM, sequences_in, unpacked

ROOT = Path(__file__).parents[1]
PAPERS = {"vs": "wang", "cavity": "ermis"}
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


def time_exam(task: str, name: str, inputs: dict[str, Path], out: Path) -> float:
    pairs = [f"{sequence}={path}" for sequence, path in inputs.items()]
    runs = [
        run("-m", "brainseg", "segment", task, "--input", *pairs, "--device", "cpu", "--out", out)
        for _ in range(5)
    ]
    seconds = statistics.median(seconds for seconds, _, _ in runs)
    steps = json.loads((out / "result.json").read_text())["seconds"]
    warm = float(run("-c", WARM_CALL, task, *pairs)[2])
    slicer = json.loads(
        run("-m", "standins.session", get_task(task).title.replace(" ", ""), *pairs)[2]
    )
    print(
        f"{task}, {name}: command {seconds:.2f} s, {max(peak for _, peak, _ in runs):.2f} GB; "
        f"warm Python {warm:.2f} s; second click in Slicer {slicer['second_click']:.2f} s "
        f"({slicer['second_click'] / seconds:.0%} of the command), longest stall "
        f"{slicer['stall']:.2f} s"
        f"\n    steps: {steps}",
        flush=True,
    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", choices=PAPERS, default=list(PAPERS))
    parser.add_argument("--no-baselines", action="store_true", help="they take minutes")
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with tempfile.TemporaryDirectory() as folder:
        scratch, data = Path(folder), options.data
        exams = {
            "vs": {
                "0.4 mm DICOM": {"t1c": unpacked(data, SCHWANNOMA_EXAM, scratch)},
                "1 mm DICOM": {"t1c": unpacked(data, NO_SCHWANNOMA_EXAM, scratch)},
            },
            "cavity": {
                "1 mm": sequences_in(data / "glioma/test/Brats18_CBICA_ASV_1"),
                "6.5 mm slices": sequences_in(data / "postop/test/PGBM-003"),
                "5.5 mm, unaligned": sequences_in(data / "glioma/unregistered/TCGA-FG-6692"),
            },
        }
        print(f"brainseg --help: {run('-m', 'brainseg', '--help')[0]:.2f} s")
        for task in options.tasks:
            ours = {
                name: time_exam(task, name, inputs, scratch / task)
                for name, inputs in exams[task].items()
            }
            for baseline in () if options.no_baselines else (PAPERS[task], "nnunet"):
                inputs = next(iter(exams[task].values()))
                seconds, peak, _ = run("-m", "benchmarking.baselines", baseline, *inputs.values())
                ratios = ", ".join(
                    f"{seconds / taken:.1f}x ({name})" for name, taken in ours.items()
                )
                print(f"{task}, {baseline}: {seconds:.1f} s, {peak:.2f} GB; {ratios}", flush=True)


if __name__ == "__main__":
    main()
