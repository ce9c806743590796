"""The parts of the panel that lead to a plan: targets, organs, the planning system, follow-up."""

from functools import partial
from typing import Any

import qt
import slicer

from brainseg.core.errors import BrainSegError
from brainseg.core.extras import PRESETS
from BrainSegSlicer import growth
from BrainSegSlicer.logic import TaskLogic
from BrainSegSlicer.volumes import Node
from BrainSegSlicer.worker import Start

_TICKS = {"dtiGuided": "dtiCheckBox", "axialReformat": "reformatCheckBox", "seg": "segCheckBox"}


class PlanView:
    def __init__(self, ui: Any, logic: TaskLogic, start: Start) -> None:
        self._ui, self._logic, self._start = ui, logic, start
        self._showing = False
        self._followed: Node | None = None
        presets = [PRESETS[key] for key in logic.task.presets]
        for preset in presets:
            ui.presetChooser.addItem(preset.title)
            ui.ptvSpinBox.maximum = preset.largest_ptv_margin_mm
        ui.marginsBox.visible = bool(presets)
        ui.ctvSpinBox.visible = ui.ctvSpinBoxCaption.visible = any(p.has_ctv for p in presets)
        ui.dtiCheckBox.visible = "p" in logic.task.sequences
        ui.followUpTable.visible = False
        ui.presetChooser.connect("activated(int)", self._on_preset)
        ui.ctvSpinBox.connect("valueChanged(double)", self._on_ctv_margin)
        ui.ptvSpinBox.connect("valueChanged(double)", self._on_ptv_margin)
        for name in _TICKS.values():
            getattr(ui, name).connect("clicked()", self._on_tick)
        ui.destinationEdit.connect("textEdited(QString)", self._on_destination)
        ui.targetsButton.connect("clicked()", self._on_targets)
        ui.organsButton.connect("clicked()", self._on_organs)
        ui.echoButton.connect("clicked()", self._on_echo)
        ui.sendButton.connect("clicked()", self._on_send)
        ui.followUpButton.connect("clicked()", self._on_follow_up)

    def show(self, busy: bool) -> None:
        ui, logic = self._ui, self._logic
        self._showing = True
        try:
            if preset := logic.options.extras_for(logic.task).preset:
                ui.presetChooser.setCurrentText(preset.title)
                ui.ctvSpinBox.value, ui.ptvSpinBox.value = (
                    preset.ctv_margin_mm,
                    preset.ptv_margin_mm,
                )
            if ui.destinationEdit.text != logic.destination():  # or the cursor would jump
                ui.destinationEdit.text = logic.destination()
        except BrainSegError as error:
            ui.statusLabel.text = str(error)
        finally:
            self._showing = False
        options = logic.options
        ui.dtiCheckBox.checked, ui.segCheckBox.checked = options.dti_guided, options.seg
        ui.reformatCheckBox.checked = options.axial_reformat
        ui.echoButton.enabled = not busy
        for button in (ui.targetsButton, ui.organsButton, ui.sendButton, ui.followUpButton):
            button.enabled = bool(logic.segmentation()) and not busy
        # One patient's course must not stay on show beside another's draft.
        ui.followUpTable.visible = bool(self._followed) and self._followed is logic.segmentation()

    def _on_preset(self, index: int) -> None:
        with slicer.util.NodeModify(self._logic.getParameterNode()):
            for name, value in (
                ("targets", self._logic.task.presets[index]),
                ("ctvMargin", ""),
                ("ptvMargin", ""),
            ):
                self._logic.setOption(name, value)

    def _on_ctv_margin(self, value: float) -> None:
        if not self._showing:
            self._logic.setOption("ctvMargin", value)

    def _on_ptv_margin(self, value: float) -> None:
        if not self._showing:
            self._logic.setOption("ptvMargin", value)

    def _on_tick(self) -> None:
        for option, name in _TICKS.items():
            self._logic.setOption(option, getattr(self._ui, name).checked)

    def _on_destination(self, text: str) -> None:
        self._logic.setOption("destination", text or " ")  # blank, not the site's first

    def _on_targets(self) -> None:
        self._start(self._logic.makeTargets, lambda _: "Review the targets on every slice.")

    def _on_organs(self) -> None:
        self._start(self._logic.addOrgans, lambda _: "Review the organs on every slice.")

    def _on_echo(self) -> None:
        self._start(self._logic.echo, "{} answers.".format)

    def _on_send(self) -> None:
        self._start(self._logic.send, "\n".join)

    def _on_follow_up(self) -> None:
        self._start(self._logic.followUp, partial(self._show_course, self._logic.segmentation()))

    def _show_course(self, draft: Node, table: Node) -> str:
        view, self._followed = self._ui.followUpTable, draft
        view.rowCount, view.columnCount = table.GetNumberOfRows(), table.GetNumberOfColumns()
        columns = range(view.columnCount)
        view.setHorizontalHeaderLabels([table.GetColumnName(column) for column in columns])
        for row in range(view.rowCount):
            for column in columns:
                view.setItem(row, column, qt.QTableWidgetItem(table.GetCellText(row, column)))
        view.resizeColumnsToContents()
        view.visible = True
        slicer.modules.plots.logic().ShowChartInLayout(table.GetNodeReference(growth.CHART_ROLE))
        return str(table.GetDescription()) if view.rowCount else "No lesion was found."
