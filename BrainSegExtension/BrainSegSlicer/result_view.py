"""The part of the panel that shows one segmentation: volumes, findings and review ticks."""

from typing import Any

import qt

from brainseg.catalogue import structure_for
from brainseg.tasks import MEASURE_TITLES
from BrainSegSlicer import segments
from BrainSegSlicer.volumes import Node


class ResultView:
    def __init__(self, table: Any, review_list: Any) -> None:
        self._table, self._review_list = table, review_list
        self._shown: tuple[str | None, list[str]] = (None, [])

    def show(self, node: Node | None) -> None:
        keys = segments.segment_ids(node) if node else []
        names = [node.GetSegmentation().GetSegment(key).GetName() for key in keys] if node else []
        rows = [(name, _describe(node, key)) for key, name in zip(keys, names, strict=True)]
        summary = segments.summary_of(node) if node else {}
        rows += [
            (MEASURE_TITLES[name], f"{cm3:.2f} cm³, as drafted")
            for name, cm3 in summary.get("measures", {}).items()
        ]
        rows += [("Review", finding["message"]) for finding in summary.get("findings", [])]
        self._table.rowCount = len(rows)
        for row, cells in enumerate(rows):
            for column, text in enumerate(cells):
                self._table.setItem(row, column, qt.QTableWidgetItem(text))
        self._table.resizeColumnToContents(0)
        self._table.resizeRowsToContents()

        # A tick vouches for one segmentation, and must never carry over to the next.
        shown = (node.GetID() if node else None, keys)
        ticked = self.reviewed() if shown == self._shown else []
        self._shown = shown
        self._review_list.clear()
        for row, (key, name) in enumerate(zip(keys, names, strict=True)):
            self._review_list.addItem(name)
            self._review_list.item(row).setCheckState(
                qt.Qt.Checked if key in ticked else qt.Qt.Unchecked
            )

    def reviewed(self) -> list[str]:
        keys = self._shown[1]
        return [
            key
            for row, key in enumerate(keys)
            if self._review_list.item(row).checkState() == qt.Qt.Checked
        ]


def _describe(node: Node, key: str) -> str:
    volume = segments.volume_cm3(node, key)
    if segments.algorithm(node, key) != "AUTOMATIC":
        return f"{volume:.2f} cm³, edited"
    lesions = segments.summary_of(node).get("structures", {}).get(key, {}).get("lesions", [])
    sides = " and ".join(sorted({lesion["side"] for lesion in lesions}))
    if structure_for(key).role in ("target", "organ"):
        return f"{volume:.2f} cm³"
    return f"{volume:.2f} cm³, {sides}" if volume else "None found"
