"""The Vestibular Schwannoma module: the shared panel, declared for the task `vs`."""

from slicer.ScriptedLoadableModule import ScriptedLoadableModule

from BrainSegSlicer import selftest
from BrainSegSlicer.logic import TaskLogic
from BrainSegSlicer.module import TaskModule
from BrainSegSlicer.panel import TaskPanel


class VestibularSchwannomaLogic(TaskLogic):
    task_key = "vs"


# The Extension Wizard finds a module by the name of its second base.
class VestibularSchwannoma(TaskModule, ScriptedLoadableModule):
    logic_class = VestibularSchwannomaLogic
    purpose = "Drafts the contour of a vestibular schwannoma on contrast-enhanced T1."


class VestibularSchwannomaWidget(TaskPanel):
    logic_class = VestibularSchwannomaLogic


class VestibularSchwannomaTest(selftest.TaskSelfTest):
    logic_class = VestibularSchwannomaLogic
