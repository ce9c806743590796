"""The application around a real MRML scene. It records what it would show to the user."""

import os
import shlex
import sys
import types
import unittest
from pathlib import Path

import slicer
import slicer.util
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

    def processEvents(self):
        QtWidgets.QApplication.processEvents()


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
            fileForInstance=lambda uid: self.dicom_files.get(uid, "")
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

    def load_dicom(self, folder, name):
        """Load a series, and leave the traces that the DICOM module leaves."""
        import pydicom

        headers = {
            path: pydicom.dcmread(path, stop_before_pixels=True)
            for path in sorted(Path(folder).rglob("*.dcm"))
        }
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
