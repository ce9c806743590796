"""The one panel that every module shows. It only mirrors the logic's parameter node."""

import json
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import qt
import slicer
import vtk
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleWidget
from slicer.util import VTKObservationMixin

from brainseg.core.errors import BrainSegError
from brainseg.core.record import ResultRecord
from brainseg.core.sequences import title_of
from brainseg.tasks.task import DEVICES
from BrainSegSlicer import drafts, records, views, volumes
from BrainSegSlicer.click_view import ClickView
from BrainSegSlicer.dependencies import missing_packages
from BrainSegSlicer.diffusion_view import DiffusionView
from BrainSegSlicer.logic import TaskLogic
from BrainSegSlicer.measure_lines import follow_draft
from BrainSegSlicer.plan_view import PlanView
from BrainSegSlicer.protocol import for_the_user
from BrainSegSlicer.resources import resource
from BrainSegSlicer.result_view import ResultView
from BrainSegSlicer.volumes import Node
from BrainSegSlicer.worker import Job, shared_worker


class TaskPanel(ScriptedLoadableModuleWidget, VTKObservationMixin):
    logic_class: ClassVar[type[TaskLogic]]

    def __init__(self, parent: Any = None) -> None:
        VTKObservationMixin.__init__(self)
        self.logic = self.logic_class()
        self.selectors: dict[str, Any] = {}
        self._job: Job | None = None
        self._entered = self._updating = self._starting = False
        ScriptedLoadableModuleWidget.__init__(self, parent)

    def setup(self) -> None:
        ScriptedLoadableModuleWidget.setup(self)
        widget = slicer.util.loadUI(resource("UI/BrainSegPanel.ui"))
        self.layout.addWidget(widget)
        self.ui = ui = slicer.util.childWidgetVariables(widget)
        self._results = ResultView(ui, self.logic, self._start)
        window = slicer.util.mainWindow() or self.parent
        self.clicks = ClickView(ui, self.logic, self._start, window)
        # Changes come in bursts, and a new volume gets its name only after it is added.
        self._refresh_timer = qt.QTimer()
        self._refresh_timer.setSingleShot(True)
        self._refresh_timer.connect("timeout()", self.refresh)

        for sequence in self.logic.task.sequences:
            self.selectors[sequence] = self._add_selector(
                ui.inputsBox,
                title_of(sequence),
                volumes.node_classes(sequence),
                partial(self.logic.setInputVolume, sequence),
            )
        self.segmentationSelector = self._add_selector(
            ui.segmentationBox,
            "Segmentation",
            ["vtkMRMLSegmentationNode"],
            self._on_segmentation_chosen,
        )
        self.segmentationSelector.addAttribute(
            "vtkMRMLSegmentationNode", drafts.TASK_ATTRIBUTE, self.logic.task.key
        )
        self.planningSelector = self._add_selector(
            ui.planningBox,
            "Planning CT or MR",
            ["vtkMRMLScalarVolumeNode"],
            self.logic.setPlanningVolume,
        )
        self._plan = PlanView(ui, self.logic, self._start)
        self.diffusion = None
        if "dwi" in self.logic.task.sequences:
            self.diffusion = DiffusionView(ui, self.logic, self._start, self._guarded, self.parent)
        for device in DEVICES:
            ui.deviceChooser.addItem(device)
        ui.deviceChooser.connect("activated(int)", self._on_device)
        ui.modelChooser.connect("activated(int)", self._on_model)
        ui.slicerRtCheckBox.connect("clicked(bool)", self._on_route)
        ui.operatedCheckBox.visible = self.logic.task.usually_operated is not None
        for box in (ui.operatedCheckBox, ui.datesCheckBox, ui.contrastCheckBox, ui.patientCheckBox):
            box.connect("clicked()", self._on_tick)
        ui.segmentButton.connect("clicked()", self._on_segment)
        ui.cancelButton.connect("clicked()", self.logic.cancel)
        ui.editButton.connect("clicked()", self._on_edit)
        ui.exportButton.connect("clicked()", self._on_export)
        ui.loadContoursButton.connect("clicked()", self._on_load_contours)
        ui.reportButton.connect("clicked()", self._on_report)
        ui.saveCaseButton.connect("clicked()", self._on_save_case)

        scene = slicer.mrmlScene
        for event in (
            scene.NodeAddedEvent,
            scene.NodeRemovedEvent,
            scene.EndCloseEvent,
            scene.EndImportEvent,
            scene.EndBatchProcessEvent,
        ):
            self.addObserver(scene, event, self._on_scene_changed)
        self.addObserver(scene, scene.EndCloseEvent, self._on_scene_closed)
        self._entered = getattr(self.parent, "isEntered", False)  # Reload does not call enter()
        self.clicks.set_entered(self._entered)
        self.refresh()

    def enter(self) -> None:
        self._entered = True
        self.clicks.set_entered(True)
        self.refresh()
        if not missing_packages():
            self._guarded(shared_worker().start)

    def exit(self) -> None:
        self._entered = False
        self.clicks.set_entered(False)

    def cleanup(self) -> None:
        self.removeObservers()
        self.clicks.set_entered(False)
        self._refresh_timer.stop()
        if self._job:
            self.logic.cancel()

    def _add_selector(
        self, box: Any, title: str, node_classes: list[str], choose: Callable[[Node], None]
    ) -> Any:
        selector = slicer.qMRMLNodeComboBox()
        selector.nodeTypes = node_classes
        selector.showChildNodeTypes = False
        selector.noneEnabled = True
        selector.addEnabled = selector.removeEnabled = selector.selectNodeUponCreation = False
        selector.setMRMLScene(slicer.mrmlScene)

        def on_selected(node: Node) -> None:  # PythonQt counts a slot's arguments, so no partial
            if not self._updating:
                choose(node)
                self.refresh()

        # Not currentNodeChanged: that also fires when a node or a scene goes away.
        selector.connect("nodeActivated(vtkMRMLNode*)", on_selected)
        box.layout().addRow(f"{title}:", selector)
        return selector

    def refresh(self) -> None:
        if self._updating or slicer.mrmlScene.IsBatchProcessing():
            return
        self._updating = True
        try:
            self.logic.suggestInputs()
            self._observe_state()
            self._show_state()
        finally:
            self._updating = False

    def _observe_state(self) -> None:
        self.removeObservers(self._on_state_changed)
        self.removeObservers(self._on_draft_moved_or_hidden)
        self.addObserver(
            self.logic.getParameterNode(), vtk.vtkCommand.ModifiedEvent, self._on_state_changed
        )
        if node := self.logic.segmentation():
            kinds = slicer.vtkSegmentation
            for event in (
                kinds.SegmentAdded,
                kinds.SegmentRemoved,
                kinds.SegmentModified,
                kinds.SourceRepresentationModified,
            ):
                self.addObserver(node, event, self._on_state_changed)
            for event in (node.DisplayModifiedEvent, node.TransformModifiedEvent):
                self.addObserver(node, event, self._on_draft_moved_or_hidden)

    def _on_draft_moved_or_hidden(self, draft: Node, *_: Any) -> None:
        """That happens in other modules, while the panel is not refreshed."""
        follow_draft(draft, self.logic.task.key)

    def _show_state(self) -> None:
        ui, logic, options = self.ui, self.logic, self.logic.options
        for sequence, selector in self.selectors.items():
            selector.setCurrentNode(logic.inputVolume(sequence))
        self.segmentationSelector.setCurrentNode(logic.segmentation())
        self.planningSelector.setCurrentNode(logic.planningVolume())
        ui.modelChooser.setItemText(1, options.model or "A model folder...")
        ui.modelChooser.currentIndex = 1 if options.model else 0
        try:
            ui.modelLabel.text = logic.modelCard().describe()
        except BrainSegError:
            ui.modelLabel.text = ""
        ui.deviceChooser.setCurrentText(options.device)
        ui.slicerRtCheckBox.checked = options.export_route == "slicerrt"
        ui.operatedCheckBox.checked = bool(
            logic.task.usually_operated if options.operated is None else options.operated
        )
        ui.datesCheckBox.checked = options.dates_confirmed
        ui.contrastCheckBox.checked = options.contrast_confirmed
        ui.patientCheckBox.checked = options.patient_confirmed

        # Segment first finds the sequences, which may supply what is missing.
        reason = None if logic.hasOpenChoices() else logic.whyNotReady()
        busy = self._starting or self._job is not None
        ui.reasonLabel.text = reason or ""
        ui.reasonLabel.visible = bool(reason)
        ui.segmentButton.enabled = not (reason or busy)
        ui.loadContoursButton.enabled = not busy
        ui.progressBar.visible = ui.cancelButton.visible = busy
        for button in (ui.editButton, ui.exportButton, ui.reportButton, ui.saveCaseButton):
            button.enabled = bool(logic.segmentation()) and not busy
        self._plan.show(busy)
        if self.diffusion:
            self.diffusion.show(busy)
        self.clicks.show(busy)
        self._results.show(logic.segmentation(), busy)

    def _on_scene_changed(self, *_: Any) -> None:
        if self._entered and not self._updating:
            self._refresh_timer.start(0)

    def _on_state_changed(self, *_: Any) -> None:
        self._on_scene_changed()

    def _on_scene_closed(self, *_: Any) -> None:
        self.ui.statusLabel.text = ""
        self._results.show(None)

    def _on_segmentation_chosen(self, node: Node | None) -> None:
        self.logic.setSegmentation(node)
        if node:
            self._guarded(partial(views.show_result, node, self.logic.task))

    def _on_device(self, index: int) -> None:
        self.logic.setOption("device", DEVICES[index])

    def _on_tick(self) -> None:
        if self.logic.task.usually_operated is not None:
            self.logic.setOption("operated", self.ui.operatedCheckBox.checked)
        self.logic.setOption("datesConfirmed", self.ui.datesCheckBox.checked)
        self.logic.setOption("contrastConfirmed", self.ui.contrastCheckBox.checked)
        self.logic.setOption("patientConfirmed", self.ui.patientCheckBox.checked)

    def _on_route(self, checked: bool) -> None:
        self.logic.setOption("exportRoute", "slicerrt" if checked else "auto")

    def _on_model(self, index: int) -> None:
        folder = self._ask_folder("Choose a model folder") if index else ""
        if folder or not index:
            self.logic.setOption("model", folder)
        self.refresh()

    def _on_segment(self) -> None:
        if self.logic.hasOpenChoices():
            self._start(self.logic.chooseInputs, self._segment_chosen)
        else:
            self._start(self.logic.segment, self._segmented)

    def _segment_chosen(self, _chosen: object) -> str:
        self._start(self.logic.segment, self._segmented)
        return str(self.ui.statusLabel.text)

    def _segmented(self, node: Node) -> str:
        views.show_result(node, self.logic.task)
        found = records.record_of(node).found
        return (
            "Review the draft on every slice before you export it."
            if found
            else "Nothing was found."
        )

    def _on_load_contours(self) -> None:
        if path := qt.QFileDialog.getOpenFileName(self.parent, "Choose an RTSTRUCT or a SEG"):
            self._start(partial(self.logic.loadContours, path), self._segmented)

    def _on_edit(self) -> None:
        self._guarded(
            partial(views.open_segment_editor, self.logic.segmentation(), self.logic.task)
        )

    def _on_export(self) -> None:
        if folder := self._ask_folder("Export to"):
            self._start(partial(self.logic.export, folder), self._exported)

    def _exported(self, path: Any) -> str:
        if (path / "report.html").exists():
            findings = ResultRecord.parse(
                json.loads((path / "result.json").read_bytes()), path
            ).findings
            wrote = f"Wrote {path}. Look at its report.html before you use its DICOM files."
            return "\n".join([wrote, *(finding.message for finding in findings)])
        if path.is_dir():
            return f"Wrote a new image series and its structure set to {path}. Import both."
        return f"Wrote {path}. It refers to the original DICOM images."

    def _on_report(self) -> None:
        if folder := self._ask_folder("Save the report in"):
            self._start(partial(self.logic.saveReport, folder), "Wrote {}.".format)

    def _on_save_case(self) -> None:
        if folder := self._ask_folder("Folder of training cases"):
            self._start(
                partial(self.logic.saveTrainingCase, folder, self._results.reviewed()),
                "Saved {}.".format,
            )

    def _ask_folder(self, title: str) -> str:
        return str(qt.QFileDialog.getExistingDirectory(self.parent, title))

    def _start(self, begin: Callable[[], Job], succeeded: Callable[[Any], str]) -> None:
        self.ui.statusLabel.text = ""
        self._starting = True  # installing packages lets clicks through
        self.refresh()
        self._job = job = self._guarded(begin)
        self._starting = False
        if job:
            job.on_progress, job.on_done = self._on_progress, partial(self._on_done, succeeded)
            self._on_progress(0, "Starting")
            if job.done:
                job.on_done(job)
        self.refresh()

    def _on_progress(self, share: float, doing: str) -> None:
        self.ui.progressBar.value = round(100 * share)
        self.ui.statusLabel.text = f"{doing}..."

    def _on_done(self, succeeded: Callable[[Any], str], job: Job) -> None:
        self._job = None
        if job.cancelled:
            self.clicks.drop_waiting()
        self.refresh()
        if job.error:
            self._show_error(job.error, job.details)
        else:
            self.ui.statusLabel.text = "Cancelled." if job.cancelled else succeeded(job.result)

    def _guarded(self, action: Callable[[], Any]) -> Any:
        try:
            return action()
        except Exception as error:
            self._show_error(
                for_the_user(error),
                "" if isinstance(error, BrainSegError) else traceback.format_exc(),
            )
            return None

    def _show_error(self, message: str, details: str) -> None:
        self.ui.statusLabel.text = message
        self.clicks.drop_waiting()
        # Not errorDisplay: it logs its text, and a path or a volume's name may name the patient.
        slicer.util.messageBox(
            message,
            windowTitle="BrainSeg",
            icon=qt.QMessageBox.Warning,
            textFormat=qt.Qt.PlainText,
            detailedText=details,
        )
