"""Everything that a module does, without its widget. docs/slicer.md shows its use."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from brainseg.catalogue import usual_interpreted_type
from brainseg.errors import BrainSegError
from brainseg.networks.card import BUNDLED_MODELS, ModelCard, read_card
from brainseg.tasks import get_task, title_of
from brainseg.write.atomic import unused_path
from BrainSegSlicer import segments, slicer_rt, volumes
from BrainSegSlicer.dependencies import ensure_packages
from BrainSegSlicer.messages import Message
from BrainSegSlicer.volumes import Node
from BrainSegSlicer.worker import Job, Worker

shared_worker = cache(Worker)

_EITHER_OR = {"dwi": ("p", "q"), "p": ("dwi",), "q": ("dwi",)}


class TaskLogic(ScriptedLoadableModuleLogic):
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
        """`model` (a folder, or empty for the bundled one), `device` or `exportRoute`."""
        defaults = {"model": "", "device": "auto", "exportRoute": "auto"}
        return str(self.getParameterNode().GetParameter(name) or defaults[name])

    def setOption(self, name: str, value: str) -> None:
        self.getParameterNode().SetParameter(name, str(value))

    def segmentation(self) -> Node | None:
        return self.getParameterNode().GetNodeReference("segmentation")

    def setSegmentation(self, node: Node | None) -> None:
        """Choose the draft to edit and export. The task's other drafts are hidden."""
        for draft in segments.drafts(self.task):
            draft.SetDisplayVisibility(draft is node)
        self.getParameterNode().SetNodeReferenceID("segmentation", node.GetID() if node else None)

    def modelCard(self) -> ModelCard:
        card = read_card(self._model_folder())
        card.check_task(self.task)
        return card

    def whyNotReady(self) -> str | None:
        """What keeps `segment` from starting, or None."""
        chosen = self._inputs()
        try:
            self.modelCard().check_inputs(self.task, chosen)
        except BrainSegError as error:
            return str(error)
        if len({volume.GetID() for volume in chosen.values()}) < len(chosen):
            return "One volume is chosen for two sequences."
        if len({volumes.ancestor(volume, "Patient") for volume in chosen.values()} - {0}) > 1:
            return "These volumes belong to different patients."
        for volume in chosen.values():
            if (modality := volumes.dicom_attribute(volume, "Modality")) not in ("", "MR", "OT"):
                return f'"{volume.GetName()}" is a {modality}, not an MR.'
        return None

    def segment(self) -> Job:
        """Start segmenting. The job's result is a new segmentation node."""
        if reason := self.whyNotReady():
            raise BrainSegError(reason)
        ensure_packages()
        sources = self._inputs()
        sent = {name: volumes.world_voxels(volume) for name, volume in sources.items()}
        reference = self.task.sequences[0]
        geometry = volumes.ijk_to_ras(sources[reference])
        placement = segments.Placement.of(sources[reference], sent[reference])

        def finish(answer: Message) -> Node:
            if not np.allclose(volumes.ijk_to_ras(sources[reference]), geometry):
                raise BrainSegError("The volume was moved while it was being segmented.")
            if not all(slicer.mrmlScene.IsNodePresent(volume) for volume in sources.values()):
                raise BrainSegError("An input volume was removed while it was being segmented.")
            node = segments.create_segmentation(self.task, sources, placement, answer)
            self.setSegmentation(node)
            return node

        settings = {"model": str(self._model_folder()), "device": self.option("device")}
        return shared_worker().submit(
            {"job": "segment", "task": self.task.key, "volumes": sent, **settings}, finish
        )

    def export(self, folder: str | Path) -> Job:
        """Export the segmentation as it now stands. The job's result is the new file or folder."""
        node, sources = self._result()
        volume = sources[self.task.sequences[0]]
        drawn = [key for key in segments.segment_ids(node) if segments.volume_cm3(node, key)]
        if not drawn:
            raise BrainSegError("Every segment is empty, so there is nothing to export.")
        folder = Path(folder).resolve()
        if self.exportsThroughSlicerRT():
            return Job.finished(
                slicer_rt.export_study(volume, node, unused_path(folder, "rt-study"))
            )
        ensure_packages()
        voxels = volumes.local_voxels(volume)
        request = {
            "job": "export",
            "files": volumes.dicom_files(volume),
            "volume": voxels,
            "rois": [
                self._roi(node, key)
                | {"mask": segments.mask_on(node, key, voxels, volume.GetParentTransformNode())}
                for key in drawn
            ],
            "out": str(unused_path(folder, "rtstruct", ".dcm")),
        }
        return shared_worker().submit(request, _written_path)

    def exportsThroughSlicerRT(self) -> bool:
        volume = self._result()[1][self.task.sequences[0]]
        return self.option("exportRoute") == "slicerrt" or not volumes.dicom_files(volume)

    def saveTrainingCase(self, folder: str | Path, reviewed: Sequence[str]) -> Job:
        """Add a case to `folder`, with only the segments whose IDs are in `reviewed`."""
        node, sources = self._result()
        if not reviewed or set(reviewed) - set(segments.segment_ids(node)):
            raise BrainSegError(
                "Tick the segments that you have reviewed. Only those become training masks."
            )
        ensure_packages()
        sources.pop("dwi", None)  # a model learns from its maps
        sent = {name: volumes.world_voxels(volume) for name, volume in sources.items()}
        keys = {structure.key for structure in self.task.structures}
        masks = {}
        for key in reviewed:
            name = key if key in keys else node.GetSegmentation().GetSegment(key).GetName().lower()
            if name in masks:
                raise BrainSegError(f'Two reviewed segments are named "{name}". Rename one.')
            masks[name] = segments.mask_on(node, key, sent[self.task.sequences[0]], None)
        request = {
            "job": "save_case",
            "folder": str(Path(folder).resolve()),
            "volumes": sent,
            "masks": masks,
        }
        return shared_worker().submit(request, _written_path)

    def cancel(self) -> None:
        shared_worker().cancel()

    def loadSample(self) -> None:
        """Load the bundled simulated exam, and choose it."""
        for sequence in self.task.sample_sequences:
            name = f"Simulated {title_of(sequence)}"
            self.setInputVolume(
                sequence, slicer.util.loadVolume(str(self.task.sample(sequence)), {"name": name})
            )

    def _inputs(self) -> dict[str, Node]:
        return {name: volume for name in self.task.sequences if (volume := self.inputVolume(name))}

    def _model_folder(self) -> Path:
        return Path(self.option("model") or BUNDLED_MODELS / self.task.bundled_model).resolve()

    def _result(self) -> tuple[Node, dict[str, Node]]:
        node = self.segmentation()
        if not node:
            raise BrainSegError("There is no segmentation yet. Click Segment first.")
        sources = segments.source_volumes(node, self.task)
        segments.check_still_on(node, sources[self.task.sequences[0]])
        return node, sources

    def _roi(self, node: Node, key: str) -> dict[str, Any]:
        segment = node.GetSegmentation().GetSegment(key)
        name, kind = segment.GetName(), usual_interpreted_type(segment.GetName())
        for structure in segments.structures_of(node, self.task):
            if structure.key == key:
                name = structure.roi_name if name == structure.title else name
                kind = structure.interpreted_type if kind == "ORGAN" else kind
        colour = [round(255 * channel) for channel in segment.GetColor()]
        return {
            "name": name,
            "type": kind,
            "colour": colour,
            "algorithm": segments.algorithm(node, key),
        }


def _written_path(answer: Message) -> Path:
    path = Path(answer["path"])
    if not path.exists():
        raise BrainSegError(f"{path} was not written.")
    return path
