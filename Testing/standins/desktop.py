"""The application around a real MRML scene. It records what it would show to the user."""

import os
import shlex
import sys
import types
import unittest
from pathlib import Path
from xml.etree import ElementTree

import pydicom
import slicer
import slicer.util
import vtk
from PySide6 import QtCore, QtWidgets

from standins import pythonqt, widgets


class Application(QtCore.QObject):
    startupCompleted = QtCore.Signal()
    aboutToQuit = QtCore.Signal()

    def __init__(self, desktop):
        super().__init__()
        self._desktop = desktop

    slicerUserSettingsFilePath = QtCore.Property(str, lambda self: self._desktop.settings_file)

    def testingEnabled(self):
        return False

    def layoutManager(self):
        return LayoutManager(self._desktop)

    def processEvents(self):
        QtWidgets.QApplication.processEvents()


class LayoutManager:
    """It makes a real slice logic for each view of a layout's description."""

    def __init__(self, desktop):
        self._desktop = desktop

    def layoutLogic(self):
        return types.SimpleNamespace(GetLayoutNode=lambda: self._desktop.layout)

    def setLayout(self, number):
        description = ElementTree.fromstring(self._desktop.layout.GetLayoutDescription(number))
        for view in description.iter("view"):
            logic = self._desktop.slices[view.get("singletontag")] = slicer.vtkMRMLSliceLogic()
            logic.SetMRMLApplicationLogic(self._desktop.application_logic)
            logic.SetMRMLScene(slicer.mrmlScene)
            logic.AddSliceNode(view.get("singletontag"))

    def sliceWidget(self, name):
        return types.SimpleNamespace(sliceLogic=lambda: self._desktop.slices[name])


class ScriptedLoadableModule:
    def __init__(self, parent):
        self.parent = parent


class ScriptedLoadableModuleWidget:
    def __init__(self, parent=None):
        self.parent, self.layout = parent, parent.layout()

    def setup(self):
        pass


class ScriptedLoadableModuleLogic:
    def getParameterNode(self):
        name, kind = type(self).__name__.removesuffix("Logic"), "vtkMRMLScriptedModuleNode"
        if node := slicer.mrmlScene.GetSingletonNode(name, kind):
            return node
        node = slicer.vtkMRMLScriptedModuleNode()
        node.SetSingletonTag(name)
        return slicer.mrmlScene.AddNode(node)


class ScriptedLoadableModuleTest(unittest.TestCase):
    def delayDisplay(self, message):
        pass


class Desktop:
    def __init__(self, folder):
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
        self._qt_application = QtWidgets.QApplication.instance() or QtWidgets.QApplication([])
        self.qt = pythonqt.install({"ctkCollapsibleButton": widgets.ctkCollapsibleButton})
        self.qt.QFileDialog = types.SimpleNamespace(
            getExistingDirectory=lambda _parent, _title: str(self.folder_answer),
            getOpenFileName=lambda _parent, _title: str(self.folder_answer),
        )
        self._start_scene()
        self._hide_wheel_shortcuts()
        self._add_launcher(Path(folder))
        self.reset()

        slicer.app = pythonqt.wrap(Application(self))
        plots = types.SimpleNamespace(ShowChartInLayout=lambda chart: setattr(self, "chart", chart))
        slicer.modules = types.SimpleNamespace(plots=types.SimpleNamespace(logic=lambda: plots))
        slicer.qMRMLNodeComboBox = pythonqt.ProxyClass(widgets.qMRMLNodeComboBox)
        slicer.dicomDatabase = types.SimpleNamespace(
            fileForInstance=lambda uid: self.dicom_files.get(uid, ""),
            fileValue=self._file_value,
            seriesForFile=lambda file: self._file_value(file, "0020,000e"),
            filesForSeries=lambda uid: tuple(self._series[uid][1]),
            studyForSeries=lambda uid: self._series[uid][0],
            seriesForStudy=lambda uid: tuple(s for s in self._series if self._series[s][0] == uid),
        )
        base_classes = types.ModuleType("slicer.ScriptedLoadableModule")
        vars(base_classes).update({k: v for k, v in globals().items() if k.startswith("Scripted")})
        sys.modules[base_classes.__name__] = base_classes

        util = slicer.util
        util.loadVolume = self._load_volume
        util.mainWindow = lambda: None
        util.messageBox = lambda text, **_: self.messages.append(text)
        util.confirmOkCancelDisplay = lambda text: self.messages.append(text) or self.consents
        util.setSliceViewerLayers = self._show_in_slices
        util.selectModule = lambda name: setattr(self, "module", name)
        editor = types.SimpleNamespace(
            setSegmentationNode=lambda node: self.edited.append(node),
            setSourceVolumeNode=lambda node: self.edited.append(node),
        )
        util.getModuleWidget = lambda name: {"SegmentEditor": types.SimpleNamespace(editor=editor)}[
            name
        ]

    def reset(self):
        self.messages, self.edited, self.dicom_files = [], [], {}
        for logic in getattr(self, "slices", {}).values():
            nodes = logic.GetSliceNode(), logic.GetSliceCompositeNode()
            logic.SetMRMLScene(None)
            for node in filter(None, nodes):
                slicer.mrmlScene.RemoveNode(node)
        self._series, self.slices, self.layout = {}, {}, slicer.vtkMRMLLayoutNode()
        self.folder_answer, self.consents = "", False
        self.background = self.module = None

    def _show_in_slices(self, background):
        self.background = background
        for layers in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"):
            layers.SetBackgroundVolumeID(background.GetID())

    def quit(self):
        pythonqt.unwrap(slicer.app).aboutToQuit.emit()

    def _start_scene(self):
        slicer.mrmlScene = scene = slicer.vtkMRMLScene()
        self.application_logic = slicer.vtkSlicerApplicationLogic()
        self.application_logic.SetMRMLScene(scene)
        self.logics = {}
        for name, kind in (
            ("Colors", slicer.vtkSlicerColorLogic),
            ("Volumes", slicer.vtkSlicerVolumesLogic),
            ("Terminologies", slicer.vtkSlicerTerminologiesModuleLogic),
            ("Segmentations", slicer.vtkSlicerSegmentationsModuleLogic),
        ):
            self.logics[name] = logic = kind()
            logic.SetMRMLApplicationLogic(self.application_logic)
            self.application_logic.SetModuleLogic(name, logic)
            logic.SetMRMLScene(scene)
        scene.AddObserver(scene.NodeAddedEvent, self._activate_new_markup)

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _activate_new_markup(self, scene, _event, node):
        """As the Markups module's logic does."""
        if node.IsA("vtkMRMLMarkupsNode"):
            selection = scene.GetNodeByID("vtkMRMLSelectionNodeSingleton")
            selection.SetReferenceActivePlaceNodeClassName(node.GetClassName())
            selection.SetActivePlaceNodeID(node.GetID())

    def _hide_wheel_shortcuts(self):
        """The wheel has `slicer.getNode` and the like; the desktop does not."""
        for name, value in vars(slicer.util).items():
            if isinstance(value, types.FunctionType) and getattr(slicer, name, None) is value:
                delattr(slicer, name)

    def _add_launcher(self, folder):
        """Like PythonSlicer, it runs Python as a child, which outlives it when it is killed."""
        launcher = folder / "PythonSlicer"
        launcher.write_text(f'#!/bin/sh\n{shlex.quote(sys.executable)} "$@"\nexit $?\n')
        launcher.chmod(0o755)
        os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"

    def _load_volume(self, path, properties=None):
        name = (properties or {}).get("name", Path(path).name.split(".")[0])
        return self.logics["Volumes"].AddArchetypeVolume(str(path), name, 0)

    def _file_value(self, file, tag):
        value = pydicom.dcmread(file, stop_before_pixels=True).get(int(tag.replace(",", ""), 16))
        if value is None:
            return ""
        return "\\".join(map(str, value.value)) if value.VM > 1 else str(value.value)

    def import_dicom(self, folder):
        """Into the database alone."""
        paths = sorted(Path(folder).rglob("*.dcm"))
        headers = {path: pydicom.dcmread(path, stop_before_pixels=True) for path in paths}
        for path, header in headers.items():
            _, files = self._series.setdefault(
                header.SeriesInstanceUID, (header.StudyInstanceUID, [])
            )
            files += [str(path)] * (str(path) not in files)
        return headers

    def load_dicom(self, folder, name):
        """Load a series, and leave the traces that the DICOM module leaves."""
        headers = self.import_dicom(folder)
        path, first = next(iter(headers.items()))
        volume = self._load_volume(path, {"name": name})
        self.dicom_files |= {header.SOPInstanceUID: str(path) for path, header in headers.items()}
        volume.SetAttribute(
            "DICOM.instanceUIDs", " ".join(h.SOPInstanceUID for h in headers.values())
        )
        hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
        root = hierarchy.GetSceneItemID()
        patient = hierarchy.GetItemChildWithName(
            root, first.PatientID
        ) or hierarchy.CreateSubjectItem(root, first.PatientID)
        hierarchy.SetItemAttribute(patient, "DICOM.PatientID", first.PatientID)
        study = hierarchy.GetItemChildWithName(
            patient, first.StudyInstanceUID
        ) or hierarchy.CreateStudyItem(patient, first.StudyInstanceUID)
        hierarchy.SetItemAttribute(study, "DICOM.StudyDate", first.StudyDate)
        hierarchy.SetItemAttribute(
            hierarchy.CreateItem(study, volume), "DICOM.Modality", first.Modality
        )
        return volume

    def open_panel(self, widget_class):
        parent = self.qt.QWidget()
        parent.setLayout(self.qt.QVBoxLayout())
        panel = widget_class(parent)
        panel.setup()
        parent.show()
        panel.enter()
        return panel
