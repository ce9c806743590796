"""The part of the panel that turns points in the slice views into corrections."""

from collections.abc import Callable
from functools import partial
from typing import Any

import qt
import slicer

from brainseg.core.errors import BrainSegError
from brainseg.core.structures import structure_for
from BrainSegSlicer import drafts, views
from BrainSegSlicer.logic import TaskLogic
from BrainSegSlicer.volumes import Node
from BrainSegSlicer.worker import Job, Start

_POINTS, _LINE = "vtkMRMLMarkupsFiducialNode", "vtkMRMLMarkupsCurveNode"


class ClickView:
    """Slicer's own place mode collects the points, in a markup that is never saved."""

    def __init__(self, ui: Any, logic: TaskLogic, start: Start, window: Any) -> None:
        self._ui, self._logic, self._start = ui, logic, start
        self._keys: list[str] = []
        self._busy = False
        self._draft: Node | None = None
        self._markup: Node | None = None
        self._views: set[str] = set()
        self._was_persistent = 0
        self._observers: list[tuple[Any, int]] = []
        self._waiting: list[Callable[[], Job]] = []
        # A markup must not be changed from within its own event.
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)
        self._timer.connect("timeout()", self._take_points)
        ui.addButton.connect("clicked()", self._on_add)
        ui.removeButton.connect("clicked()", self._on_remove)
        ui.lineCheckBox.connect("clicked()", self._place)
        ui.undoButton.connect("clicked()", self._on_undo)
        ui.redoButton.connect("clicked()", self._on_redo)
        buttons = {
            "A": ui.addButton,
            "D": ui.removeButton,
            "L": ui.lineCheckBox,
            "Z": ui.undoButton,
            "Y": ui.redoButton,
        }
        self.shortcuts = {key: _shortcut(window, key, button) for key, button in buttons.items()}

    def set_entered(self, entered: bool) -> None:
        """The keys and the mouse belong to this module only while it is open."""
        for shortcut in self.shortcuts.values():
            shortcut.enabled = entered
        if not entered:
            self.stop()

    def show(self, busy: bool) -> None:
        ui, logic = self._ui, self._logic
        if logic.segmentation() is not self._draft:  # a click must never land in another draft
            self._draft = logic.segmentation()
            self.stop()
        if (keys := logic.clickableKeys()) != self._keys:
            chosen = self._key() if self._keys else None
            self._keys = keys
            ui.clickChooser.clear()
            for key in keys:
                ui.clickChooser.addItem(structure_for(key).title)
            ui.clickChooser.currentIndex = keys.index(chosen) if chosen in keys else 0
        self._busy = busy
        ui.addButton.enabled = ui.removeButton.enabled = bool(self._draft)
        ui.undoButton.enabled = logic.canUndo() and not busy
        ui.redoButton.enabled = logic.canRedo() and not busy
        if self._waiting and not busy:
            self._timer.start(0)

    @property
    def is_idle(self) -> bool:
        return not (self._busy or self._waiting)

    def stop(self) -> None:
        self._ui.addButton.checked = self._ui.removeButton.checked = False
        self.drop_waiting()
        self._remove_markup()

    def drop_waiting(self) -> None:
        self._waiting.clear()

    def _key(self) -> str:
        return str(self._keys[self._ui.clickChooser.currentIndex])

    def _on_add(self) -> None:
        self._ui.removeButton.checked = False
        self._place()

    def _on_remove(self) -> None:
        self._ui.addButton.checked = False
        self._place()

    def _on_undo(self) -> None:
        self._start(partial(_at_once, self._logic.undo), lambda _: "Undone.")

    def _on_redo(self) -> None:
        self._start(partial(_at_once, self._logic.redo), lambda _: "Done again.")

    def _place(self) -> None:
        was_placing = self._markup is not None
        self._remove_markup()
        if not (self._ui.addButton.checked or self._ui.removeButton.checked):
            return
        if drafts.source_volume(self._draft, drafts.reference_name(self._draft)):
            self._views = views.show_for_clicks(self._draft, self._logic.task)
        scene, kind = slicer.mrmlScene, _LINE if self._ui.lineCheckBox.checked else _POINTS
        self._markup = markup = scene.AddNewNodeByClass(kind, "BrainSeg click")
        markup.CreateDefaultDisplayNodes()
        for node in (markup, markup.GetDisplayNode()):
            node.SetSaveWithScene(False)
        markup.GetDisplayNode().SetTextScale(0)
        for view in self._views:  # or turning the 3D view would place a point
            markup.GetDisplayNode().AddViewNodeID(view)
        selection = scene.GetNodeByID("vtkMRMLSelectionNodeSingleton")
        selection.SetReferenceActivePlaceNodeClassName(kind)
        selection.SetActivePlaceNodeID(markup.GetID())
        interaction = _interaction()
        self._was_persistent = interaction.GetPlaceModePersistence()
        interaction.SetPlaceModePersistence(1)
        interaction.SetCurrentInteractionMode(interaction.Place)
        for node, event in (
            (markup, markup.PointPositionDefinedEvent),
            (interaction, interaction.InteractionModeChangedEvent),
        ):
            self._observers.append((node, node.AddObserver(event, self._on_event)))
        if not (was_placing or self._busy):
            self._start(self._logic.prepareClicks, lambda _: "Click in a slice view.")

    def _remove_markup(self) -> None:
        markup, self._markup = self._markup, None
        for node, tag in self._observers:
            node.RemoveObserver(tag)
        self._observers.clear()
        if markup and slicer.mrmlScene.IsNodePresent(markup):
            _interaction().SwitchToViewTransformMode()
            _interaction().SetPlaceModePersistence(self._was_persistent)
            slicer.mrmlScene.RemoveNode(markup)

    def _on_event(self, *_: Any) -> None:
        self._timer.start(0)

    def _take_points(self) -> None:
        """Clicks that come while the worker is busy wait their turn."""
        if markup := self._markup:
            at_once = 2 if markup.IsA(_LINE) else 1
            follow = self._logic.add if self._ui.addButton.checked else self._logic.remove
            while markup.GetNumberOfDefinedControlPoints() >= at_once:
                points = [tuple(markup.GetNthControlPointPositionWorld(n)) for n in range(at_once)]
                for _ in points:
                    markup.RemoveNthControlPoint(0)
                self._waiting.append(partial(self._follow, follow, self._key(), points))
            if _interaction().GetCurrentInteractionMode() != _interaction().Place:
                self._ui.addButton.checked = self._ui.removeButton.checked = False
                self._remove_markup()
        if self._waiting and not self._busy and self._logic.segmentation() is self._draft:
            self._start(self._waiting.pop(0), _describe)

    def _follow(self, follow: Callable[..., Job], key: str, points: list[Any]) -> Job:
        if not self._views <= views.slices_showing(self._draft, self._logic.task):
            self.stop()
            raise BrainSegError(
                "A slice view now shows another image, or the draft is hidden, so that click was "
                "not followed. Click Add or Remove again."
            )
        return follow(key, *points)


def _interaction() -> Node:
    return slicer.mrmlScene.GetNodeByID("vtkMRMLInteractionNodeSingleton")


def _shortcut(window: Any, key: str, button: Any) -> Any:
    def press() -> None:
        button.click()

    shortcut = qt.QShortcut(window)
    shortcut.key, shortcut.enabled = qt.QKeySequence(key), False
    shortcut.autoRepeat = False
    shortcut.connect("activated()", press)
    return shortcut


def _at_once(action: Callable[[], None]) -> Job:
    action()
    return Job.finished(None)


def _describe(changed: list[str]) -> str:
    titles = ", ".join(structure_for(key).title for key in changed)
    return f"Changed: {titles}." if changed else "That click changed nothing."
