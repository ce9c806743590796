"""The part of the panel that shows one draft: its lesions, its findings and the review ticks."""

from functools import partial
from typing import Any

import qt

from brainseg.core.findings import Finding
from brainseg.core.structures import structure_for
from BrainSegSlicer import records, segments, views
from BrainSegSlicer.logic import TaskLogic
from BrainSegSlicer.measure_lines import follow_draft, show_lines
from BrainSegSlicer.result_rows import Row, rows_of_draft
from BrainSegSlicer.volumes import Node
from BrainSegSlicer.worker import Start


class ResultView:
    def __init__(self, ui: Any, logic: TaskLogic, start: Start) -> None:
        self._ui, self._logic, self._start = ui, logic, start
        self._table, self._review_list = ui.resultTable, ui.reviewList
        self._rows: list[Row] = []
        self._busy = False
        self._table.connect("itemSelectionChanged()", self._on_row)
        ui.deleteLesionButton.connect("clicked()", self._on_delete)
        ui.relabelChooser.connect("activated(int)", self._on_relabel)
        self._node: Node | None = None
        self._checksums: dict[str, str] = {}

    def show(self, node: Node | None, busy: bool = False) -> None:
        keys = segments.segment_ids(node) if node else []
        names = [node.GetSegmentation().GetSegment(key).GetName() for key in keys] if node else []
        self._busy = busy
        if (rows := rows_of_draft(node, self._logic.task) if node else []) != self._rows:
            self._fill_table(rows)
            show_lines(rows, self._logic.task.key)
        if node:
            follow_draft(node, self._logic.task.key)
        self._show_lesion_actions()

        # A tick vouches for one state of one segment, and must never carry over to the next.
        now = {key: records.checksum(node, key) for key in keys}
        ticked = self._ticked(now) if node is self._node else []
        self._node, self._checksums = node, now
        self._review_list.clear()
        for row, (key, name) in enumerate(zip(keys, names, strict=True)):
            self._review_list.addItem(name)
            self._review_list.item(row).setCheckState(
                qt.Qt.Checked if key in ticked else qt.Qt.Unchecked
            )

    def _fill_table(self, rows: list[Row]) -> None:
        self._rows = []
        self._table.rowCount = 0  # so that no selection stays on a row that now means another
        self._table.rowCount, self._rows = len(rows), rows
        for number, row in enumerate(rows):
            for column, text in enumerate((row.title, row.text)):
                self._table.setItem(number, column, qt.QTableWidgetItem(text))
            if row.finding and row.finding.is_candidate:
                self._table.setCellWidget(number, 0, self._accept_button(row.finding))
        self._table.resizeColumnToContents(0)
        self._table.resizeRowsToContents()

    def _accept_button(self, candidate: Finding) -> Any:
        def accept() -> None:
            if not self._busy:
                self._start(
                    partial(self._logic.accept, candidate), lambda _: "Review what was drawn."
                )

        button = qt.QPushButton("Accept")
        button.connect("clicked()", accept)
        return button

    def _chosen(self) -> Row | None:
        number = self._table.currentRow()
        return self._rows[number] if 0 <= number < len(self._rows) else None

    def _other_keys(self) -> list[str]:
        row = self._chosen()
        return (
            [key for key in self._logic.clickableKeys() if key != row.key]
            if row and row.lesion
            else []
        )

    def _show_lesion_actions(self) -> None:
        row, chooser = self._chosen(), self._ui.relabelChooser
        self._ui.deleteLesionButton.enabled = bool(row and row.lesion) and not self._busy
        chooser.clear()
        for title in ["Relabel as...", *(structure_for(key).title for key in self._other_keys())]:
            chooser.addItem(title)
        chooser.enabled = chooser.count > 1 and not self._busy

    def _on_row(self) -> None:
        if (row := self._chosen()) and row.place:
            views.jump_to(self._logic.segmentation(), row.place)
        self._show_lesion_actions()

    def _on_delete(self) -> None:
        self._relabel(None)

    def _on_relabel(self, index: int) -> None:
        if index:
            self._relabel(self._other_keys()[index - 1])

    def _relabel(self, new_key: str | None) -> None:
        if (row := self._chosen()) and row.key and row.lesion:
            done = "The lesion was relabelled." if new_key else "The lesion was deleted."
            self._start(
                partial(self._logic.relabelLesion, row.key, row.lesion, new_key), lambda _: done
            )

    def reviewed(self) -> list[str]:
        present = segments.segment_ids(self._node) if self._node else []
        return self._ticked({key: records.checksum(self._node, key) for key in present})

    def _ticked(self, now: dict[str, str]) -> list[str]:
        return [
            key
            for row, (key, checksum) in enumerate(self._checksums.items())
            if self._review_list.item(row).checkState() == qt.Qt.Checked
            and now.get(key) == checksum
        ]
