"""What the user has chosen in a module: its volumes, options and draft."""

from pathlib import Path
from typing import ClassVar

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from brainseg.errors import BrainSegError
from brainseg.extras import Extras
from brainseg.limits import check_size
from brainseg.networks.card import ModelCard, model_folder, read_card
from brainseg.site_settings import load_site
from brainseg.tasks import get_task, title_of
from BrainSegSlicer import outlines, segments, volumes
from BrainSegSlicer.volumes import Node

_DEFAULTS = {
    "model": "", "device": "auto", "exportRoute": "auto", "targets": "estro-eano", "ctvMargin": "",
    "ptvMargin": "", "dtiGuided": "False", "axialReformat": "False", "seg": "False",
    "destination": "",
}  # fmt: skip
_EITHER_OR = {"dwi": ("p", "q"), "p": ("dwi",), "q": ("dwi",)}


class TaskState(ScriptedLoadableModuleLogic):
    """All state lives in the parameter node, and so is saved with the scene."""

    task_key: ClassVar[str]

    def __init__(self) -> None:
        super().__init__()
        self.task = get_task(self.task_key)

    def inputVolume(self, sequence: str) -> Node | None:
        return self.getParameterNode().GetNodeReference(sequence)

    def setInputVolume(self, sequence: str, volume: Node | None) -> None:
        """A choice made here, None included, is never overridden by `suggestInputs`."""
        if sequence not in self.task.sequences:
            raise BrainSegError(
                f"{self.task.title} takes {', '.join(self.task.sequences)}, not '{sequence}'."
            )
        node = self.getParameterNode()
        with slicer.util.NodeModify(node):
            node.SetParameter(f"{sequence}Choice", "volume" if volume else "none")
            node.SetNodeReferenceID(sequence, volume.GetID() if volume else None)

    def suggestInputs(self) -> None:
        """Fill each input that the user has not set, if one volume of the study clearly matches."""
        node = self.getParameterNode()
        for sequence in self.task.sequences:
            choice, current = node.GetParameter(f"{sequence}Choice"), self.inputVolume(sequence)
            if choice == "none" or (choice and current):
                continue
            matches = self._matches(sequence, current)
            if len(matches) == 1 and matches[0] is not current:
                with slicer.util.NodeModify(node):
                    node.SetParameter(f"{sequence}Choice", "")
                    node.SetNodeReferenceID(sequence, matches[0].GetID())

    def _matches(self, sequence: str, current: Node | None) -> list[Node]:
        chosen = self._inputs()
        if any(rival in chosen for rival in _EITHER_OR.get(sequence, ())):
            return []
        studies = {volumes.ancestor(volume, "Study") for volume in chosen.values()}
        free = [
            volume
            for volume in volumes.candidates(sequence)
            if volume is current or volume not in chosen.values()
            if not studies or volumes.ancestor(volume, "Study") in studies
        ]
        matches = [volume for volume in free if volumes.sequence_of(volume) == sequence]
        if not matches and sequence == "t1c" and "t1" not in self.task.sequences:
            # Radiosurgery protocols often do not name the contrast agent.
            matches = [volume for volume in free if volumes.sequence_of(volume) == "t1"]
        return matches

    def option(self, name: str) -> str:
        """docs/slicer.md lists them."""
        return str(self.getParameterNode().GetParameter(name) or _DEFAULTS[name])

    def isTicked(self, name: str) -> bool:
        return self.option(name) == "True"

    def setOption(self, name: str, value: object) -> None:
        self.getParameterNode().SetParameter(name, str(value))

    def extras(self) -> Extras:
        """The options for the targets."""
        ctv, ptv = (
            float(mm) if (mm := self.option(f"{n}Margin")) else None for n in ("ctv", "ptv")
        )
        return Extras(
            targets=self.option("targets"),
            ctv_margin_mm=ctv,
            ptv_margin_mm=ptv,
            dti_guided=self.isTicked("dtiGuided"),
        )

    def destination(self) -> str:
        return (self.option("destination") or next(iter(load_site().destinations), "")).lstrip()

    def planningVolume(self) -> Node | None:
        return self.getParameterNode().GetNodeReference("planning")

    def setPlanningVolume(self, volume: Node | None) -> None:
        """Export and Send then write the structure set on this CT or MR."""
        self.getParameterNode().SetNodeReferenceID("planning", volume.GetID() if volume else None)

    def segmentation(self) -> Node | None:
        return self.getParameterNode().GetNodeReference("segmentation")

    def setSegmentation(self, node: Node | None) -> None:
        """Choose the draft to edit and export. The task's other drafts are hidden."""
        for draft in segments.drafts(self.task):
            draft.SetDisplayVisibility(draft is node)
        self.getParameterNode().SetNodeReferenceID("segmentation", node.GetID() if node else None)

    def modelCard(self) -> ModelCard:
        return read_card(self._model_folder(), self.task)

    def whyNotReady(self) -> str | None:
        """What keeps `segment` from starting, or None."""
        chosen = self._inputs()
        try:
            self.modelCard().check_inputs(self.task, chosen)
            outlines.check_one_patient(*chosen.values())
            for name, volume in chosen.items():
                if image := volume.GetImageData():
                    check_size(image.GetDimensions(), f"The {title_of(name)}")
        except BrainSegError as error:
            return str(error)
        if len({volume.GetID() for volume in chosen.values()}) < len(chosen):
            return "One volume is chosen for two sequences."
        for volume in chosen.values():
            if (modality := volumes.dicom_attribute(volume, "Modality")) not in ("", "MR", "OT"):
                return f'"{volume.GetName()}" is a {modality}, not an MR.'
        return None

    def _inputs(self) -> dict[str, Node]:
        return {name: volume for name in self.task.sequences if (volume := self.inputVolume(name))}

    def _model_folder(self) -> Path:
        return model_folder(self.task, self.option("model")).resolve()
