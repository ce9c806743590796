"""What only GBM-DTI has in its panel: series from files, the thresholds and their evidence."""

from collections.abc import Callable
from functools import partial
from typing import Any

import qt

from brainseg.core.errors import BrainSegError
from brainseg.core.sequences import MAPS_OF
from BrainSegSlicer import drafts
from BrainSegSlicer.evidence_layout import show_evidence
from BrainSegSlicer.logic import TaskLogic
from BrainSegSlicer.worker import Start

_TITLES = {"dwi": "Or diffusion files", "dsc": "Perfusion files"}
_FOLDER, _FILE = "A DICOM folder...", "A NIfTI or NRRD file..."
_SETTLE_MS = 300


class DiffusionView:
    def __init__(
        self,
        ui: Any,
        logic: TaskLogic,
        start: Start,
        guarded: Callable[[Callable[[], Any]], Any],
        parent: Any,
    ) -> None:
        self._logic, self._start, self._guarded, self._parent = logic, start, guarded, parent
        self._showing = self._busy = False
        self._sources: dict[str, list[str]] = {}
        self.choosers = {kind: self._add_chooser(ui.inputsBox, kind) for kind in _TITLES}
        self.thresholds = {
            "pThreshold": self._add_threshold(
                ui.segmentationBox, "pThreshold", "p above the other side", 200
            ),
            "qThreshold": self._add_threshold(
                ui.segmentationBox, "qThreshold", "q below the other side", 90
            ),
        }
        self.evidenceButton = qt.QPushButton("Show p and q against the other side")
        self.evidenceButton.connect("clicked()", self._on_evidence)
        ui.segmentationBox.layout().addRow(self.evidenceButton)
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)
        self._timer.connect("timeout()", self._apply_thresholds)

    def _add_chooser(self, box: Any, kind: str) -> Any:
        def on_chosen(index: int) -> None:
            source = self._sources[kind][index]
            if source == _FOLDER:
                source = str(qt.QFileDialog.getExistingDirectory(self._parent, _FOLDER))
            elif source == _FILE:
                source = str(qt.QFileDialog.getOpenFileName(self._parent, _FILE))
            if source or not index:
                self._logic.setInputFiles(kind, source)
            self.show(self._busy)

        chooser = qt.QComboBox()
        chooser.connect("activated(int)", on_chosen)
        box.layout().addRow(f"{_TITLES[kind]}:", chooser)
        return chooser

    def _add_threshold(self, box: Any, option: str, title: str, largest: float) -> Any:
        def on_changed(value: float) -> None:
            if not self._showing:
                self._logic.setOption(option, value)
                self._timer.start(_SETTLE_MS)

        spin_box = qt.QDoubleSpinBox()
        spin_box.minimum, spin_box.maximum, spin_box.decimals, spin_box.suffix = 1, largest, 1, "%"
        spin_box.keyboardTracking = False
        spin_box.connect("valueChanged(double)", on_changed)
        box.layout().addRow(f"{title}:", spin_box)
        return spin_box

    def show(self, busy: bool) -> None:
        self._showing, self._busy = True, busy
        try:
            self._show_choices()
            limits = self._logic.options.thresholds
            self.thresholds["pThreshold"].value = limits.p_percent
            self.thresholds["qThreshold"].value = limits.q_percent
        except BrainSegError:
            pass  # the line below Segment says what is wrong with the model or the settings
        finally:
            self._showing = False
        self.evidenceButton.enabled = self._has_evidence()

    def _show_choices(self) -> None:
        in_use = self._logic.inputFiles()
        for kind, chooser in self.choosers.items():
            titles = {"": "None"} | {e.source: e.title for e in self._logic.listedSeries(kind)}
            titles.setdefault(current := in_use.get(kind, ""), current)
            titles |= {_FOLDER: _FOLDER, _FILE: _FILE}
            if list(titles) != self._sources.get(kind):
                self._sources[kind] = list(titles)
                chooser.clear()
                for title in titles.values():
                    chooser.addItem(title)
            chooser.currentIndex = self._sources[kind].index(current)
        self.choosers["dsc"].enabled = not {*MAPS_OF["dsc"]}.isdisjoint(
            self._logic.modelCard().inputs
        )

    def _has_evidence(self) -> bool:
        draft = self._logic.segmentation()
        return bool(draft and drafts.source_volume(draft, "p_percent"))

    def _apply_thresholds(self) -> None:
        if self._busy:
            self._timer.start(_SETTLE_MS)
        elif self._has_evidence():
            self._start(self._logic.applyThresholds, lambda _: "p and q follow the new thresholds.")

    def _on_evidence(self) -> None:
        self._guarded(partial(show_evidence, self._logic.segmentation()))
