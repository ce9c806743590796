"""Draft radiotherapy targets on brain MRI. Research software, not a medical device."""

from importlib import import_module
from typing import TYPE_CHECKING

from brainseg.core.errors import BrainSegError, CannotJudgeError
from brainseg.core.version import VERSION

if TYPE_CHECKING:
    from brainseg.core.clicks import Click
    from brainseg.core.extras import Extras
    from brainseg.core.node_settings import NodeSettings, Route
    from brainseg.core.pass_limits import PassLimit
    from brainseg.learning.evaluation.evaluate import evaluate
    from brainseg.learning.training.options import Training
    from brainseg.learning.training.train import train
    from brainseg.tasks.result import Result
    from brainseg.workflows.adopting import plan
    from brainseg.workflows.batch import segment_cohort
    from brainseg.workflows.cases.case import Picks
    from brainseg.workflows.convert import export_rtstruct, import_rtstruct
    from brainseg.workflows.followup.run import followup
    from brainseg.workflows.followup.visits import Exam
    from brainseg.workflows.map_making import dti, perfusion
    from brainseg.workflows.segmenting import correct, segment
    from brainseg.workflows.sending import echo, send
    from brainseg.workflows.serving.node import serve
    from brainseg.workflows.serving.status import queue_entries

__version__ = VERSION
__all__ = [
    "BrainSegError",
    "CannotJudgeError",
    "Click",
    "Exam",
    "Extras",
    "NodeSettings",
    "PassLimit",
    "Picks",
    "Result",
    "Route",
    "Training",
    "correct",
    "dti",
    "echo",
    "evaluate",
    "export_rtstruct",
    "followup",
    "import_rtstruct",
    "perfusion",
    "plan",
    "queue_entries",
    "segment",
    "segment_cohort",
    "send",
    "serve",
    "train",
]

# Imported on first use, so that `brainseg --help` and Slicer's start-up stay instant.
_MODULE_OF = {
    "segment": "workflows.segmenting",
    "correct": "workflows.segmenting",
    "plan": "workflows.adopting",
    "Click": "core.clicks",
    "Extras": "core.extras",
    "Result": "tasks.result",
    "dti": "workflows.map_making",
    "perfusion": "workflows.map_making",
    "export_rtstruct": "workflows.convert",
    "import_rtstruct": "workflows.convert",
    "echo": "workflows.sending",
    "send": "workflows.sending",
    "serve": "workflows.serving.node",
    "queue_entries": "workflows.serving.status",
    "NodeSettings": "core.node_settings",
    "Route": "core.node_settings",
    "PassLimit": "core.pass_limits",
    "followup": "workflows.followup.run",
    "Exam": "workflows.followup.visits",
    "train": "learning.training.train",
    "Training": "learning.training.options",
    "Picks": "workflows.cases.case",
    "segment_cohort": "workflows.batch",
    "evaluate": "learning.evaluation.evaluate",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'brainseg' has no attribute {name!r}")
    return getattr(import_module(f"brainseg.{_MODULE_OF[name]}"), name)
