import importlib
import time

import pytest

from standins import pythonqt
from standins.desktop import Desktop

MODULES = ["VestibularSchwannoma", "ResectionCavity", "GbmDti"]


@pytest.fixture(scope="session")
def application(tmp_path_factory):
    desktop = Desktop(tmp_path_factory.mktemp("launcher"))
    yield desktop
    desktop.quit()


@pytest.fixture
def desktop(application):
    import slicer

    application.reset()
    yield application
    slicer.mrmlScene.Clear()
    errors, pythonqt.slot_errors[:] = list(pythonqt.slot_errors), []
    assert not errors


@pytest.fixture
def open_panel(desktop):
    panels = []

    def open_module(name):
        panels.append(desktop.open_panel(getattr(importlib.import_module(name), f"{name}Widget")))
        return panels[-1]

    yield open_module
    for panel in panels:
        panel.exit()
        panel.cleanup()
        for selector in [
            *panel.selectors.values(),
            panel.segmentationSelector,
            panel.planningSelector,
        ]:
            selector.blockSignals(True)


@pytest.fixture
def panel(open_panel):
    """The schwannoma module, for what does not depend on the task."""
    return open_panel("VestibularSchwannoma")


@pytest.fixture(params=MODULES)
def any_panel(open_panel, request):
    return open_panel(request.param)


@pytest.fixture
def wait(desktop):
    import slicer

    def until(condition):
        deadline = time.monotonic() + 120
        slicer.app.processEvents()
        while not condition():
            assert time.monotonic() < deadline
            slicer.app.processEvents()
            time.sleep(0.005)

    return until


@pytest.fixture
def click(wait):
    def click_and_wait(panel, button):
        wait(lambda: True)
        assert getattr(panel.ui, button).enabled, panel.ui.reasonLabel.text
        getattr(panel.ui, button).click()
        wait(lambda: not panel.ui.cancelButton.visible)
        return panel.logic.segmentation()

    return click_and_wait
