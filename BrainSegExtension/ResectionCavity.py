"""The Resection Cavity module: the shared panel, declared for the task `cavity`."""

from slicer.ScriptedLoadableModule import ScriptedLoadableModule

from BrainSegSlicer import selftest
from BrainSegSlicer.logic import TaskLogic
from BrainSegSlicer.module import TaskModule
from BrainSegSlicer.panel import TaskPanel


class ResectionCavityLogic(TaskLogic):
    task_key = "cavity"


# The Extension Wizard finds a module by the name of its second base.
class ResectionCavity(TaskModule, ScriptedLoadableModule):
    logic_class = ResectionCavityLogic
    purpose = "Drafts the resection cavity, residual tumour and oedema after glioblastoma surgery."


class ResectionCavityWidget(TaskPanel):
    logic_class = ResectionCavityLogic


class ResectionCavityTest(selftest.TaskSelfTest):
    logic_class = ResectionCavityLogic
