"""Click on the real panel, offscreen: `python -m standins.session MODULE NAME=IMAGE... BUTTON...`.

Segment is clicked twice, and so is each further button. Prints the seconds of each click
and the event loop's longest stall.
"""

import importlib
import json
import sys
import tempfile
import time
from pathlib import Path

import slicer

from standins.desktop import Desktop


def click(panel, button="segment"):
    start = time.perf_counter()
    getattr(panel.ui, f"{button}Button").click()
    stall = time.perf_counter() - start
    while panel.ui.cancelButton.visible:
        before = time.perf_counter()
        slicer.app.processEvents()
        stall = max(stall, time.perf_counter() - before)
        time.sleep(0.01)
    return time.perf_counter() - start, stall


def open_with(folder, module, inputs):
    desktop = Desktop(folder)
    panel = desktop.open_panel(getattr(importlib.import_module(module), f"{module}Widget"))
    for name, path in (text.split("=", 1) for text in inputs if "=" in text):
        is_dicom = Path(path).is_dir()
        volume = desktop.load_dicom(path, name) if is_dicom else slicer.util.loadVolume(path)
        panel.selectors[name].setCurrentNode(volume)
    return desktop, panel


def main(module, *inputs):
    with tempfile.TemporaryDirectory() as folder:
        desktop, panel = open_with(folder, module, inputs)
        desktop.folder_answer = folder
        buttons = ["segment", *(text for text in inputs if "=" not in text)]
        clicks = {button: [click(panel, button) for _ in range(2)] for button in buttons}
        desktop.quit()
    assert not desktop.messages, desktop.messages
    seconds = {button: [taken for taken, _ in each] for button, each in clicks.items()}
    print(json.dumps(seconds | {"stall": max(s for each in clicks.values() for _, s in each)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
