"""Time a whole Python process, or a call that is made twice in one."""

import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
_TWICE = """
import time
for _ in range(2):
    start = time.perf_counter()
    import brainseg
    {call}
    print(time.perf_counter() - start)
"""


@dataclass(frozen=True)
class Timed:
    seconds: float
    gigabytes: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.gigabytes:.2f} GB"


def run(*arguments: object, tree: Path = ROOT) -> Timed:
    """`tree` is the checkout whose code is run."""
    paths = [str(tree / name) for name in ("scripts", "Testing", "BrainSegExtension")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    start, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(command)}")
    return Timed(time.perf_counter() - start, usage.ru_maxrss / 1e6, output)


def command(*arguments: object, repeats: int = 3) -> Timed:
    runs = [run("-m", "brainseg", *arguments) for _ in range(repeats)]
    seconds = statistics.median(each.seconds for each in runs)
    return Timed(seconds, max(each.gigabytes for each in runs), runs[-1].output)


def python_call(call: str) -> str:
    cold, warm = map(float, run("-c", _TWICE.format(call=call)).output.split()[-2:])
    return f"Python {cold:.2f} s cold, {warm:.2f} s warm"
