"""The two CTK and qMRML widgets that the panel uses, with the members that Python can reach."""

import slicer
import vtk
from PySide6 import QtWidgets
from PySide6.QtCore import Property, Signal


def stored(kind, name, default):
    return Property(
        kind,
        lambda self: self.__dict__.get(f"_{name}", default),
        lambda self, value: self.__dict__.__setitem__(f"_{name}", value),
    )


class ctkCollapsibleButton(QtWidgets.QGroupBox):
    text = Property(str, QtWidgets.QGroupBox.title, QtWidgets.QGroupBox.setTitle)
    collapsed = stored(bool, "collapsed", False)

    def showEvent(self, _event):
        for child in self.findChildren(QtWidgets.QWidget) if self.collapsed else []:
            child.hide()


class qMRMLNodeComboBox(QtWidgets.QWidget):
    """Like the real one, it falls to a neighbour when its node goes, and to None with its scene."""

    SIGNATURES = {"nodeActivated(vtkMRMLNode*)": "nodeActivated(PyObject)"}
    nodeActivated = Signal(object)
    nodeTypes = stored("QStringList", "nodeTypes", [])
    showChildNodeTypes = stored(bool, "showChildNodeTypes", True)
    noneEnabled = stored(bool, "noneEnabled", False)
    addEnabled = stored(bool, "addEnabled", True)
    removeEnabled = stored(bool, "removeEnabled", True)
    selectNodeUponCreation = stored(bool, "selectNodeUponCreation", True)

    def __init__(self):
        super().__init__()
        self._node, self._attributes = None, {}
        self._box = QtWidgets.QComboBox()
        self._box.addItem("None")
        layout = QtWidgets.QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self._box)

    def setMRMLScene(self, scene):
        @vtk.calldata_type(vtk.VTK_OBJECT)
        def leave(_scene, _event, node):
            if node is self._node:
                self._show(next((n for n in self._offered() if n is not node), None))

        scene.AddObserver(scene.NodeAboutToBeRemovedEvent, leave)
        for event in (scene.EndCloseEvent, scene.EndImportEvent):
            scene.AddObserver(event, lambda *_: self._show(None))

    def addAttribute(self, _node_type, name, value):
        self._attributes[name] = value

    def currentNode(self):
        return self._node

    def setCurrentNode(self, node):
        node = node if node in self._offered() else None
        if node is not self._node:
            self._show(node)
            self.nodeActivated.emit(node)

    def _show(self, node):
        self._node = node
        self._box.setItemText(0, node.GetName() if node else "None")

    def _offered(self):
        return [
            node
            for kind in self.nodeTypes
            for node in slicer.util.getNodesByClass(kind)
            if self.showChildNodeTypes or node.GetClassName() == kind
            if all(node.GetAttribute(name) == value for name, value in self._attributes.items())
        ]
