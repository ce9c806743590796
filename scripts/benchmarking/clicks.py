"""`MODULE NAME=IMAGE...` times warm clicks on the real panel, until they show in the scene."""

import sys
import tempfile
import time
from importlib import import_module

import numpy as np

_OFFSETS_MM = [(0, 0, 0), (0, 0, 0), (7, 4, 0), (-6, 8, 3), (0, -9, -3), (5, 5, 5)]


def main(module: str, *inputs: str) -> None:
    session = import_module("standins.session")
    with tempfile.TemporaryDirectory() as folder:
        desktop, panel = session.open_with(folder, module, inputs)
        session.click(panel)
        logic = panel.logic
        record = import_module("BrainSegSlicer.records").record_of(logic.segmentation())
        key, drawn = next((k, each) for k, each in record.structures.items() if each.lesions)
        logic.prepareClicks().wait()
        seconds = []
        for number, offset in enumerate(_OFFSETS_MM):
            point = np.add(drawn.lesions[0].centre_lps_mm, offset) * (-1, -1, 1)
            start = time.perf_counter()
            (logic.add if number % 2 else logic.remove)(key, point).wait()
            panel.refresh()
            seconds.append(time.perf_counter() - start)
        desktop.quit()
    print(f"{key}: median {np.median(seconds):.2f} s, of {np.round(seconds, 2).tolist()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
