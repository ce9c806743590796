"""Warm times on a CUDA device, and how well its masks match the CPU's: TASK SEQUENCE=PATH..."""

import statistics
import sys
import time
from unittest import mock

import torch

import brainseg
from brainseg.learning.evaluation.metrics import dice
from brainseg.networks.device import Runner

_REPEATS = 5


def main(task: str, inputs: dict[str, str]) -> None:
    if not torch.cuda.is_available():
        print(f"{task}: there is no CUDA device")
        return
    predict, spent = Runner.__call__, []

    def timed(runner: Runner, network: torch.nn.Module, given: torch.Tensor) -> torch.Tensor:
        start = time.perf_counter()
        output = predict(runner, network, given)  # it comes back to the CPU, so the GPU is done
        spent.append(time.perf_counter() - start)
        return output

    results = {}
    for device in ("cpu", "cuda"):
        rows = []
        for _ in range(1 + _REPEATS):
            spent.clear()
            start = time.perf_counter()
            with mock.patch.object(Runner, "__call__", timed):
                results[device] = brainseg.segment(task, inputs, device=device)
            rows.append((time.perf_counter() - start, sum(spent), max(spent)))
        whole, networks, longest = map(statistics.median, zip(*rows[1:], strict=True))
        print(
            f"{task} on {results[device].device}: {whole:.2f} s, of which {1000 * networks:.0f} ms "
            f"in {len(spent)} predictions; the longest takes {1000 * longest:.0f} ms"
        )
    masks = results["cpu"].masks
    scores = {key: round(dice(masks[key], results["cuda"].masks[key]), 4) for key in masks}
    print(f"    Dice between {torch.cuda.get_device_name()} and the CPU: {scores}")


if __name__ == "__main__":
    main(sys.argv[1], dict(pair.split("=", 1) for pair in sys.argv[2:]))
