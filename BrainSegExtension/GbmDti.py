"""The GBM-DTI module: the shared panel, declared for the task `gbm-dti`."""

from slicer.ScriptedLoadableModule import ScriptedLoadableModule

from BrainSegSlicer import selftest
from BrainSegSlicer.logic import TaskLogic
from BrainSegSlicer.module import TaskModule
from BrainSegSlicer.panel import TaskPanel


class GbmDtiLogic(TaskLogic):
    task_key = "gbm-dti"


# The Extension Wizard finds a module by the name of its second base.
class GbmDti(TaskModule, ScriptedLoadableModule):
    logic_class = GbmDtiLogic
    purpose = "Drafts four compartments of a glioblastoma from anatomical and diffusion MR."


class GbmDtiWidget(TaskPanel):
    logic_class = GbmDtiLogic


class GbmDtiTest(selftest.TaskSelfTest):
    logic_class = GbmDtiLogic
