"""Click Segment on the real panel, offscreen: `python -m standins.session MODULE NAME=IMAGE ...`.

Prints the seconds of each click and the event loop's longest stall, for scripts/benchmark.py.
"""

import importlib
import json
import sys
import tempfile
import time
from pathlib import Path

import slicer

from standins.desktop import Desktop


def click_segment(panel):
    start = time.perf_counter()
    panel.ui.segmentButton.click()
    stall = time.perf_counter() - start
    while panel.ui.cancelButton.visible:
        before = time.perf_counter()
        slicer.app.processEvents()
        stall = max(stall, time.perf_counter() - before)
        time.sleep(0.01)
    return time.perf_counter() - start, stall


def main(module, *inputs):
    with tempfile.TemporaryDirectory() as folder:
        desktop = Desktop(folder)
        panel = desktop.open_panel(getattr(importlib.import_module(module), f"{module}Widget"))
        for name, path in (text.split("=", 1) for text in inputs):
            volume = (
                desktop.load_dicom(path, name)
                if Path(path).is_dir()
                else slicer.util.loadVolume(path)
            )
            panel.selectors[name].setCurrentNode(volume)
        seconds, stalls = zip(*(click_segment(panel) for _ in range(2)), strict=True)
        desktop.quit()
    assert not desktop.messages, desktop.messages
    print(json.dumps({"second_click": seconds[1], "stall": max(stalls)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
