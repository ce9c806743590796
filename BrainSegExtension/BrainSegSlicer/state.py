"""What the user has chosen in a module: its volumes, options and draft."""

import os
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from brainseg.core.dates import check_dates
from brainseg.core.errors import BrainSegError
from brainseg.core.findings import Finding
from brainseg.core.limits import check_size
from brainseg.core.sequences import title_of
from brainseg.core.settings import load_site
from brainseg.networks.card import ModelCard
from brainseg.tasks.model_choice import card_for, model_folder
from brainseg.tasks.registry import get_task
from brainseg.workflows.cases.case import usable_inputs
from BrainSegSlicer import drafts, outlines, series_files, volumes
from BrainSegSlicer.options import Options, parsed
from BrainSegSlicer.protocol import for_the_user
from BrainSegSlicer.series_files import IN_DATABASE, Listed
from BrainSegSlicer.volumes import Node

_ANATOMICAL = ("t1c", "t1", "t2", "flair")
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
            self._set_volume(sequence, volume)

    def suggestInputs(self) -> None:
        """Fill each input that the user has not set, if one volume of the study clearly matches."""
        node = self.getParameterNode()
        for sequence in self.task.sequences:
            choice, current = node.GetParameter(f"{sequence}Choice"), self.inputVolume(sequence)
            if choice == "none" or (choice and current):
                continue
            if sequence in _ANATOMICAL and self._has_looked():
                continue
            matches = self._matches(sequence, current)
            if len(matches) == 1 and matches[0] is not current:
                with slicer.util.NodeModify(node):
                    node.SetParameter(f"{sequence}Choice", "")
                    self._set_volume(sequence, matches[0])

    def setInputFiles(self, kind: str, source: str | Path | None) -> None:
        """For "dwi" or "dsc": a DICOM folder, an image file, or the source of a listed series."""
        if kind not in (*self.task.sequences, *self.task.aids) or kind in _ANATOMICAL:
            raise BrainSegError(f"{self.task.title} takes no files for '{kind}'.")
        node = self.getParameterNode()
        with slicer.util.NodeModify(node):
            for name in ("dwi", "p", "q") if source and kind == "dwi" else ():
                self.setInputVolume(name, None)
            # Hexadecimal, since a saved scene does not escape every character.
            node.SetParameter(f"{kind}Files", os.fsencode(source).hex() if source else "none")

    def listedSeries(self, kind: str) -> list[Listed]:
        return series_files.listed_beside(self.inputVolume(self.task.references[0]), kind)

    def inputFiles(self) -> dict[str, str]:
        """Those that the user chose, or else the study's largest series of each kind in use."""
        if "dwi" not in self.task.sequences:
            return {}
        found: dict[str, str] = {}
        for kind in ("dwi", *self.task.aids):
            text = self.getParameterNode().GetParameter(f"{kind}Files")
            listed = [e.source for e in self.listedSeries(kind) if e.source not in found.values()]
            if kind == "reversed_b0" and not found.get("dwi", "").startswith(IN_DATABASE):
                listed = []  # the user's own file may have been corrected already
            if text != "none" and (text or listed):
                found[kind] = os.fsdecode(bytes.fromhex(text)) if text else listed[0]
        in_scene = dict.fromkeys(self._inputs(), "")
        usable = usable_inputs(found | in_scene, self.task, self.modelCard().inputs)
        return {kind: source for kind, source in usable.items() if source}

    def hasOpenChoices(self) -> bool:
        """Whether there are several volumes to choose from, which have not been looked at yet."""
        names, offered = self._open_choices()
        return bool(names) and len(offered) > 1 and not self._has_looked()

    def _has_looked(self) -> bool:
        looked_at = self.getParameterNode().GetParameter("lookedAt")
        return bool(looked_at) and looked_at == _ids_of(self._open_choices()[1])

    def _open_choices(self) -> tuple[list[str], list[Node]]:
        """The sequences that the user has not set, and the volumes of the study that are free."""
        node, chosen = self.getParameterNode(), self._inputs()
        choices = {name: node.GetParameter(f"{name}Choice") for name in self.task.sequences}
        own = {name: volume for name, volume in chosen.items() if choices[name]}
        names = [n for n in choices if n in _ANATOMICAL and n not in own and choices[n] != "none"]
        taken = [*own.values(), *(chosen[name] for name in chosen if name not in _ANATOMICAL)]
        free = [
            volume
            for volume in volumes.candidates("t1c")
            if volume not in taken and volumes.may_be_anatomy(volume)
        ]
        studies = {volumes.ancestor(each, "Study") for each in [*chosen.values()] or free}
        # Volumes that were loaded from files belong to no study, and may be of several patients.
        if len(studies) != 1 or studies == {0}:
            return names, []
        return names, [each for each in free if volumes.ancestor(each, "Study") in studies]

    def _take_choices(self, names: list[str], chosen: dict[str, Node]) -> None:
        node = self.getParameterNode()
        with slicer.util.NodeModify(node):
            for name in names:
                node.SetParameter(f"{name}Choice", "")
                self._set_volume(name, chosen.get(name))
            node.SetParameter("lookedAt", _ids_of(self._open_choices()[1]))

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
        if (chosen.keys() & self.task.references) - {sequence}:
            thickest = self.task.thickest_optional_mm
            matches = [v for v in matches if sequence == "t1c" or max(v.GetSpacing()) <= thickest]
        return matches

    @property
    def options(self) -> Options:
        return Options.of(self.getParameterNode())

    def option(self, name: str) -> str:
        preset = self.options.extras_for(self.task).targets
        return replace(self.options, targets=preset or "").text_of(name)

    def setOption(self, name: str, value: object) -> None:
        """docs/slicer.md lists the options. None restores the default."""
        parsed(name, text := "" if value is None else str(value))
        self.getParameterNode().SetParameter(name, text)

    def _set_volume(self, role: str, volume: Node | None) -> None:
        """What the user confirmed of one volume does not hold for the next."""
        node, earlier = self.getParameterNode(), self.getParameterNode().GetNodeReference(role)
        if node.GetParameter(f"{role}WasSet") and earlier is not volume:
            self.setOption("datesConfirmed", None)
            self.setOption("patientConfirmed", None)
            if role in self.task.references:
                self.setOption("contrastConfirmed", None)
                for kind in ("dwi", *self.task.aids):  # or they might be the last patient's
                    node.UnsetParameter(f"{kind}Files")
        node.SetParameter(f"{role}WasSet", "yes")
        node.SetNodeReferenceID(role, volume.GetID() if volume else None)

    def dateFindings(self) -> list[Finding]:
        """Refuses a volume that was taken too long before or after the reference."""
        dates = {name: volumes.date_of(volume) for name, volume in self._inputs().items()}
        return check_dates(dates, self.task.reference_among(dates), self.options.dates_confirmed)

    def destination(self) -> str:
        return (self.options.destination or next(iter(load_site().destinations), "")).lstrip()

    def planningVolume(self) -> Node | None:
        return self.getParameterNode().GetNodeReference("planning")

    def setPlanningVolume(self, volume: Node | None) -> None:
        """Export and Send then write the structure set on this CT or MR."""
        self._set_volume("planning", volume)

    def segmentation(self) -> Node | None:
        return self.getParameterNode().GetNodeReference("segmentation")

    def setSegmentation(self, node: Node | None) -> None:
        """Choose the draft to edit and export. The task's other drafts are hidden."""
        for draft in drafts.drafts_of(self.task):
            draft.SetDisplayVisibility(draft is node)
        self.getParameterNode().SetNodeReferenceID("segmentation", node.GetID() if node else None)

    def modelCard(self) -> ModelCard:
        return card_for(self.task, self._model_folder())

    def whyNotReady(self) -> str | None:
        """What keeps `segment` from starting, or None."""
        chosen = self._inputs()
        try:
            self.task.check_inputs(self.modelCard(), [*chosen, *self.inputFiles()])
            outlines.check_one_patient(list(chosen.values()), self.options.patient_confirmed)
            self.dateFindings()
            for name, volume in chosen.items():
                if image := volume.GetImageData():
                    check_size(image.GetDimensions(), f"The {title_of(name)}")
        except BrainSegError as error:
            return for_the_user(error)
        if len({volume.GetID() for volume in chosen.values()}) < len(chosen):
            return "One volume is chosen for two sequences."
        for volume in chosen.values():
            if (modality := volumes.dicom_attribute(volume, "Modality")) not in ("", "MR", "OT"):
                return f'"{volume.GetName()}" is a {modality}, not an MR.'
        return None

    def _result(self) -> tuple[Node, dict[str, Node]]:
        node = self.segmentation()
        if not node:
            raise BrainSegError("There is no segmentation yet. Click Segment first.")
        sources = drafts.source_volumes(node, self.task)
        drafts.check_still_on(node, sources[drafts.reference_name(node)])
        return node, sources

    def _inputs(self) -> dict[str, Node]:
        return {name: volume for name in self.task.sequences if (volume := self.inputVolume(name))}

    def _model_folder(self) -> Path:
        return model_folder(self.task, self.options.model, self._inputs()).resolve()


def _ids_of(nodes: list[Node]) -> str:
    return " ".join(node.GetID() for node in nodes)
