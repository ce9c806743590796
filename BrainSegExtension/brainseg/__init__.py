"""Draft radiotherapy targets on brain MRI. Research software, not a medical device."""

from importlib import import_module
from typing import TYPE_CHECKING

from brainseg.errors import BrainSegError, CannotJudgeError

if TYPE_CHECKING:
    from brainseg.convert import export_rtstruct, import_rtstruct
    from brainseg.maps.make import dti, perfusion
    from brainseg.pipeline import segment
    from brainseg.result import Result

__version__ = "0.1.0"
__all__ = [
    "BrainSegError",
    "CannotJudgeError",
    "Result",
    "dti",
    "export_rtstruct",
    "import_rtstruct",
    "perfusion",
    "segment",
]

# Imported on first use, so that `brainseg --help` and Slicer's start-up stay instant.
_MODULE_OF = {
    "segment": "pipeline",
    "dti": "maps.make",
    "perfusion": "maps.make",
    "Result": "result",
    "export_rtstruct": "convert",
    "import_rtstruct": "convert",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'brainseg' has no attribute {name!r}")
    return getattr(import_module(f"brainseg.{_MODULE_OF[name]}"), name)
