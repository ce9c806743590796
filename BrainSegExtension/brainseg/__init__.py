"""Draft radiotherapy targets on brain MRI. Research software, not a medical device."""

from importlib import import_module
from typing import TYPE_CHECKING

from brainseg.errors import BrainSegError, CannotJudgeError

if TYPE_CHECKING:
    from brainseg.batch import segment_cohort
    from brainseg.cohort.case import Picks
    from brainseg.convert import export_rtstruct, import_rtstruct
    from brainseg.evaluation.evaluate import evaluate
    from brainseg.extras import Extras
    from brainseg.growth.course import followup
    from brainseg.growth.visits import Exam
    from brainseg.maps.make import dti, perfusion
    from brainseg.pipeline import plan, segment
    from brainseg.result import Result
    from brainseg.sending import echo, send
    from brainseg.training.options import Training
    from brainseg.training.train import train

__version__ = "0.2.0"
__all__ = [
    "BrainSegError",
    "CannotJudgeError",
    "Exam",
    "Extras",
    "Picks",
    "Result",
    "Training",
    "dti",
    "echo",
    "evaluate",
    "export_rtstruct",
    "followup",
    "import_rtstruct",
    "perfusion",
    "plan",
    "segment",
    "segment_cohort",
    "send",
    "train",
]

# Imported on first use, so that `brainseg --help` and Slicer's start-up stay instant.
_MODULE_OF = {
    "segment": "pipeline",
    "plan": "pipeline",
    "Extras": "extras",
    "Result": "result",
    "dti": "maps.make",
    "perfusion": "maps.make",
    "export_rtstruct": "convert",
    "import_rtstruct": "convert",
    "echo": "sending",
    "send": "sending",
    "followup": "growth.course",
    "Exam": "growth.visits",
    "train": "training.train",
    "Training": "training.options",
    "Picks": "cohort.case",
    "segment_cohort": "batch",
    "evaluate": "evaluation.evaluate",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'brainseg' has no attribute {name!r}")
    return getattr(import_module(f"brainseg.{_MODULE_OF[name]}"), name)
