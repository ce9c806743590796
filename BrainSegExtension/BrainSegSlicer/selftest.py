"""What "Reload and Test" runs inside Slicer. It clears the scene."""

import tempfile
from typing import ClassVar

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleTest

from BrainSegSlicer import segments
from BrainSegSlicer.logic import TaskLogic


class TaskSelfTest(ScriptedLoadableModuleTest):
    logic_class: ClassVar[type[TaskLogic]]

    def setUp(self) -> None:
        slicer.mrmlScene.Clear()

    def runTest(self) -> None:
        self.setUp()
        self.test_segments_and_saves_the_simulated_exam()

    def test_segments_and_saves_the_simulated_exam(self) -> None:
        logic = self.logic_class()
        self.assertIsNotNone(logic.whyNotReady())
        logic.loadSample()
        node = logic.segment().wait()
        target = logic.task.structures[0]
        low, high = target.plausible_cm3
        self.assertTrue(low < segments.volume_cm3(node, target.key) < high)
        with tempfile.TemporaryDirectory() as folder:
            case = logic.saveTrainingCase(folder, [target.key]).wait()
            self.assertTrue((case / "masks" / f"{target.key}.nii.gz").is_file())
        self.delayDisplay("Test passed")
