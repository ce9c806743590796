"""The Vestibular Schwannoma module: the shared panel, declared for the task `vs`."""

from BrainSegSlicer.logic import TaskLogic
from BrainSegSlicer.module import TaskModule
from BrainSegSlicer.panel import TaskPanel
from BrainSegSlicer.selftest import TaskSelfTest


class VestibularSchwannomaLogic(TaskLogic):
    task_key = "vs"


class VestibularSchwannoma(TaskModule):
    logic_class = VestibularSchwannomaLogic
    purpose = "Drafts the contour of a vestibular schwannoma on contrast-enhanced T1."


class VestibularSchwannomaWidget(TaskPanel):
    logic_class = VestibularSchwannomaLogic


class VestibularSchwannomaTest(TaskSelfTest):
    logic_class = VestibularSchwannomaLogic
