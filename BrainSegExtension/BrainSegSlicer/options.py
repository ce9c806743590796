"""A module's options, which the parameter node keeps as text."""

from dataclasses import dataclass
from typing import Any

from brainseg.core.errors import BrainSegError
from brainseg.core.extras import Extras, Thresholds
from brainseg.core.names import yes_or_no
from brainseg.core.settings import load_site
from brainseg.tasks.task import Task
from BrainSegSlicer.volumes import Node

_FIELDS = {
    "model": "model", "device": "device", "exportRoute": "export_route", "targets": "targets",
    "ctvMargin": "ctv_margin_mm", "ptvMargin": "ptv_margin_mm", "dtiGuided": "dti_guided",
    "axialReformat": "axial_reformat", "seg": "seg", "destination": "destination",
    "operated": "operated", "datesConfirmed": "dates_confirmed",
    "contrastConfirmed": "contrast_confirmed", "patientConfirmed": "patient_confirmed",
    "pThreshold": "p_threshold_percent", "qThreshold": "q_threshold_percent",
}  # fmt: skip


@dataclass(frozen=True)
class Options:
    model: str = ""
    device: str = "auto"
    export_route: str = "auto"
    targets: str = ""
    ctv_margin_mm: float | None = None
    ptv_margin_mm: float | None = None
    dti_guided: bool = False
    axial_reformat: bool = False
    seg: bool = False
    destination: str = ""
    operated: bool | None = None
    dates_confirmed: bool = False
    contrast_confirmed: bool = False
    patient_confirmed: bool = False
    p_threshold_percent: float | None = None
    q_threshold_percent: float | None = None

    @staticmethod
    def of(parameter_node: Node) -> "Options":
        texts = {name: parameter_node.GetParameter(name) for name in _FIELDS}
        return Options(**{_FIELDS[n]: parsed(n, text) for n, text in texts.items() if text})

    def text_of(self, name: str) -> str:
        value = getattr(self, _FIELDS[name])
        return "" if value is None else str(value)

    @property
    def thresholds(self) -> Thresholds:
        given = Extras(
            p_threshold_percent=self.p_threshold_percent,
            q_threshold_percent=self.q_threshold_percent,
        )
        return given.thresholds(load_site().thresholds)

    def extras_for(self, task: Task) -> Extras:
        """The options for the targets. Until a guideline is chosen, it is the task's first."""
        return Extras(
            targets=self.targets or next(iter(task.presets), None),
            ctv_margin_mm=self.ctv_margin_mm,
            ptv_margin_mm=self.ptv_margin_mm,
            dti_guided=self.dti_guided,
        )


def parsed(name: str, text: str) -> Any:
    if name not in _FIELDS:
        raise BrainSegError(f"There is no option '{name}'. Choose from: {', '.join(_FIELDS)}.")
    kind = Options.__annotations__[_FIELDS[name]]
    if kind is str or not text:
        return text
    try:
        return yes_or_no(text) if issubclass(bool, kind) else float(text)
    except ValueError as error:
        raise BrainSegError(f"The option {name} is a number, not '{text}'.") from error
