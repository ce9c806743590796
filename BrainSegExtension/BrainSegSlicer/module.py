"""A task's entry in Slicer's module list, its terminology and its sample exam."""

from typing import Any, ClassVar

import qt
import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModule

from brainseg.tasks.registry import get_task
from BrainSegSlicer.evidence_layout import register_layout
from BrainSegSlicer.logic import TaskLogic
from BrainSegSlicer.resources import resource


class TaskModule(ScriptedLoadableModule):
    logic_class: ClassVar[type[TaskLogic]]
    purpose: ClassVar[str]

    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        self._task = get_task(self.logic_class.task_key)
        self._icon = resource(f"Icons/{type(self).__name__}.png")
        parent.title = self._task.title
        parent.categories = ["BrainSeg"]
        parent.dependencies = ["Segmentations", "Terminologies", "SampleData"]
        parent.contributors = ["BrainSeg maintainers"]
        parent.helpText = (
            f"{self.purpose} Contours are drafts for a clinician's review. "
            "This is research software, not a medical device."
        )
        parent.acknowledgementText = "The panel credits the data that each model learned from."
        parent.icon = qt.QIcon(self._icon)
        if hasattr(slicer.modules, "sampledata") and slicer.util.mainWindow():
            self._register()  # added through the Extension Wizard, after start-up
        slicer.app.connect("startupCompleted()", self._register)

    def _register(self) -> None:
        import SampleData

        register_layout()
        slicer.modules.terminologies.logic().LoadTerminologyFromFile(resource("BrainSeg.term.json"))
        samples = [self._task.sample(sequence) for sequence in self._task.sample_sequences]
        SampleData.SampleDataLogic.registerCustomSampleDataSource(
            category="BrainSeg",
            sampleName=f"Simulated {self._task.title}",
            uris=[path.as_uri() for path in samples],
            fileNames=[path.name for path in samples],
            nodeNames=[path.stem for path in samples],
            thumbnailFileName=self._icon,
            customDownloader=self._load_sample,
        )

    def _load_sample(self, _source: Any) -> None:
        self.logic_class().loadSample()
