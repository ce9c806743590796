"""Everything that a module does, without its widget. docs/slicer.md shows its use."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path

import numpy as np
import slicer

from brainseg.errors import BrainSegError
from brainseg.extras import Extras
from brainseg.site_settings import load_site
from brainseg.tasks import title_of
from brainseg.write.atomic import unused_path
from BrainSegSlicer import growth, outlines, segments, slicer_rt, views, volumes
from BrainSegSlicer.dependencies import ensure_packages
from BrainSegSlicer.messages import Message, Voxels
from BrainSegSlicer.state import TaskState
from BrainSegSlicer.volumes import Node
from BrainSegSlicer.worker import Job, Worker

shared_worker = cache(Worker)


class TaskLogic(TaskState):
    """The work that a module can start. Each call returns a job at once."""

    _last_exported: object = None

    def segment(self) -> Job:
        """Start segmenting. The job's result is a new segmentation node."""
        if reason := self.whyNotReady():
            raise BrainSegError(reason)
        ensure_packages(*["nnunetv2"] * (self.modelCard().kind == "nnunet"))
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

    def makeTargets(self) -> Job:
        """Add the GTV, CTV and PTV, or make them again. Any that was edited is kept."""
        return self._extend(self.extras())

    def addOrgans(self) -> Job:
        return self._extend(Extras(organs=True))

    def _extend(self, extras: Extras) -> Job:
        extras.check(self.task)
        node, sources = self._result()
        ensure_packages()
        volume, state = sources["t1c"], outlines.state_of(node, self.task)
        request: Message = self._in_world(node, volume) | {
            "job": "extend",
            "extras": asdict(extras),
        }
        placement = outlines.placement_for(node, volume, request["volume"])

        def finish(answer: Message) -> Node:
            if (
                not slicer.mrmlScene.IsNodePresent(node)
                or outlines.state_of(node, self.task) != state
            ):
                raise BrainSegError("The segmentation was changed meanwhile. Click again.")
            outlines.take_in(node, self.task, placement, answer, extras)
            views.allow_overlaps()
            return node

        return shared_worker().submit(request, finish)

    def saveReport(self, folder: str | Path) -> Job:
        """Of the segmentation as it now stands. The job's result is the new file."""
        node, sources = self._result()
        outlines.target_options(node, self.task)
        ensure_packages()
        out = str(unused_path(Path(folder).resolve(), "report", ".html"))
        request = self._in_world(node, sources["t1c"]) | {"job": "report", "out": out}
        return shared_worker().submit(request, _written_path)

    def followUp(self) -> Job:
        """Compare the drafts of this patient's exams. The job's result is a new table node."""
        exams = growth.dated_exams(self._result()[0], self.task)
        ensure_packages()
        request = {"job": "follow_up", "task": self.task.key, "exams": exams}
        return shared_worker().submit(
            request | {"device": self.option("device")}, growth.create_table
        )

    def export(self, folder: str | Path) -> Job:
        """Export the segmentation as it now stands. The job's result is the new file or folder."""
        (node, volume), folder = self._exportable(), Path(folder).resolve()
        if self.exportsThroughSlicerRT():
            study = unused_path(folder, "rt-study")
            return Job.finished(slicer_rt.export_study(volume, node, study))
        ensure_packages()
        out = (
            unused_path(folder, "plan")
            if self._is_plan()
            else unused_path(folder, "rtstruct", ".dcm")
        )
        request = self._in_dicom_frame(node, volume) | {"job": "export", "out": str(out)}
        seen = self._registered_state(node)

        def finish(answer: Message) -> Path:
            self._last_exported = seen
            return _written_path(answer)

        return shared_worker().submit(request, finish)

    def exportsThroughSlicerRT(self) -> bool:
        has_files = volumes.dicom_files(self._result()[1]["t1c"])
        return not self._is_plan() and (self.option("exportRoute") == "slicerrt" or not has_files)

    def echo(self) -> Job:
        """Test the connection. The job's result is the destination that answered."""
        destination = load_site().destination(self.destination())
        ensure_packages("pynetdicom")
        request = {"job": "echo", "to": asdict(destination)}
        return shared_worker().submit(request, lambda _: str(destination))

    def send(self) -> Job:
        """Send the segmentation as it now stands. The job's result has a line for each file."""
        destination, (node, volume) = (
            load_site().destination(self.destination()),
            self._exportable(),
        )
        if not (volumes.dicom_files(volume) or self.planningVolume()):
            raise BrainSegError("Only a draft on a DICOM series can be sent. Export this one.")
        request = self._in_dicom_frame(node, volume) | {"job": "send", "to": asdict(destination)}
        if self.planningVolume() and self._last_exported != self._registered_state(node):
            raise BrainSegError(
                "Export first, and look at the alignment with the planning image in the report. "
                "Then Send."
            )
        ensure_packages("pynetdicom")
        return shared_worker().submit(request, lambda answer: answer["lines"])

    def _registered_state(self, node: Node) -> object:
        planning = self.planningVolume()
        return outlines.state_of(node, self.task), planning and volumes.dicom_files(planning)

    def _is_plan(self) -> bool:
        return bool(self.planningVolume()) or self.isTicked("axialReformat") or self.isTicked("seg")

    def _exportable(self) -> tuple[Node, Node]:
        node, sources = self._result()
        if not any(segments.volume_cm3(node, key) for key in segments.segment_ids(node)):
            raise BrainSegError("Every segment is empty, so there is nothing to export.")
        outlines.target_options(node, self.task)
        return node, sources["t1c"]

    def _as_it_stands(self, node: Node, voxels: Voxels, frame: Node | None) -> Message:
        return {
            "task": self.task.key,
            "volume": voxels,
            "drawn": outlines.outlines(node, self.task, voxels, frame),
            "drafted": outlines.drafted_summary(node),
            "device": self.option("device"),
        }

    def _in_world(self, node: Node, volume: Node) -> Message:
        return self._as_it_stands(node, volumes.world_voxels(volume), None)

    def _in_dicom_frame(self, node: Node, volume: Node) -> Message:
        extras: Message = {
            "axial_reformat": self.isTicked("axialReformat"),
            "seg": self.isTicked("seg"),
        }
        if planning := self.planningVolume():
            outlines.check_one_patient(volume, planning)
            extras["planning_image"] = volumes.dicom_files(planning)
            if not extras["planning_image"]:
                raise BrainSegError("The planning image must have been loaded from DICOM.")
        # Margins are cut anew on the other slices, unless that would bring a deleted target back.
        if self._is_plan() and outlines.has_every_target(node, self.task):
            extras |= outlines.target_options(node, self.task)
        frame = volume.GetParentTransformNode()
        request = self._as_it_stands(node, volumes.local_voxels(volume), frame)
        return request | {"files": volumes.dicom_files(volume), "extras": extras}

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

    def _result(self) -> tuple[Node, dict[str, Node]]:
        node = self.segmentation()
        if not node:
            raise BrainSegError("There is no segmentation yet. Click Segment first.")
        sources = segments.source_volumes(node, self.task)
        segments.check_still_on(node, sources[self.task.sequences[0]])
        return node, sources


def _written_path(answer: Message) -> Path:
    path = Path(answer["path"])
    if not path.exists():
        raise BrainSegError(f"{path} was not written.")
    return path
