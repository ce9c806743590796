"""Everything that a module does, without its widget. docs/slicer.md shows its use."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import slicer

from brainseg.core.errors import BrainSegError
from brainseg.core.extras import Extras
from brainseg.core.sequences import STAND_ALONE, title_of
from brainseg.core.settings import load_site
from brainseg.io.atomic import unused_path
from brainseg.io.image_file import is_image_file
from BrainSegSlicer import (
    drafts,
    growth,
    outlines,
    protocol,
    records,
    segments,
    series_files,
    slicer_rt,
    views,
    volumes,
)
from BrainSegSlicer.click_logic import ClickLogic
from BrainSegSlicer.dependencies import ensure_packages
from BrainSegSlicer.protocol import (
    Choices,
    ChooseInputs,
    Draft,
    Echo,
    Export,
    ExportContent,
    ExportNewStudy,
    Extend,
    FollowUp,
    LoadContours,
    Offer,
    SaveCase,
    Send,
    Standing,
    WriteReport,
    Written,
)
from BrainSegSlicer.volumes import RAS_TO_LPS, Node
from BrainSegSlicer.worker import Job, shared_worker


class TaskLogic(ClickLogic):
    """The work that a module can start. Each call returns a job at once."""

    _last_exported: object = None

    def segment(self) -> Job:
        """Start segmenting. The job's result is a new segmentation node."""
        if reason := self.whyNotReady():
            raise BrainSegError(reason)
        files = self.inputFiles()
        from_dicom = any(not is_image_file(Path(source)) for source in files.values())
        ensure_packages(
            *["nnunetv2"] * (self.modelCard().kind == "nnunet"), *["dcm2niix"] * from_dicom
        )
        sources = self._inputs()
        sent = {name: volumes.world_voxels(volume) for name, volume in sources.items()}
        reference = self.task.reference_among(sources)
        placed_at = volumes.ijk_to_ras(sources[reference])
        placement = segments.Placement.of(sources[reference], sent[reference])

        exam_id, options, of_dates = secrets.token_hex(8), self.options, self.dateFindings()

        def finish(answer: Draft) -> Node:
            if not np.allclose(volumes.ijk_to_ras(sources[reference]), placed_at):
                raise BrainSegError("The volume was moved while it was being segmented.")
            if not all(slicer.mrmlScene.IsNodePresent(volume) for volume in sources.values()):
                raise BrainSegError("An input volume was removed while it was being segmented.")
            record = replace(answer.record, findings=answer.record.findings + of_dates)
            node = drafts.create_draft(
                self.task, sources, placement, replace(answer, record=record), exam_id
            )
            shared_worker().kept_exam = exam_id
            self._history(node)
            self.setSegmentation(node)
            return node

        request = protocol.Segment(
            task=self.task.key,
            volumes=sent,
            exam_id=exam_id,
            model=str(self._model_folder()),
            device=options.device,
            operated=options.operated,
            contrast_confirmed=options.contrast_confirmed,
            suggested=[n for n in sent if not self.getParameterNode().GetParameter(f"{n}Choice")],
            files={kind: series_files.paths_of(each) for kind, each in files.items()},
            thresholds=options.thresholds,
            dates_confirmed=options.dates_confirmed,
            patient_confirmed=options.patient_confirmed,
            dicom_file=next(iter(volumes.dicom_files(sources[reference])), None),
            own_to_lps=(RAS_TO_LPS @ placement.grid_to_ras).tolist(),
        )
        job = shared_worker().submit(request, finish)
        shared_worker().kept_exam = None
        return job

    def chooseInputs(self) -> Job:
        """Fill each selector that the user has not set by what the volumes show, as --exam does.

        The job's result is the chosen volumes, by sequence.
        """
        names, offered = self._open_choices()
        if not (names and offered):
            return Job.finished({})
        ensure_packages()
        request = ChooseInputs(
            task=self.task.key,
            names=names,
            offers=[
                Offer(
                    volumes.description_of(each),
                    volumes.world_voxels(each),
                    next(iter(volumes.dicom_files(each)), None),
                )
                for each in offered
            ],
            device=self.options.device,
            contrast_confirmed=self.options.contrast_confirmed,
        )

        def finish(answer: Choices) -> dict[str, Node]:
            chosen = {name: offered[number] for name, number in answer.numbers.items()}
            if not all(map(slicer.mrmlScene.IsNodePresent, offered)):
                raise BrainSegError("A volume was removed while the sequences were being found.")
            self._take_choices(names, chosen)
            return chosen

        return shared_worker().submit(request, finish)

    def loadContours(self, path: str | Path) -> Job:
        """Make a new draft of an RTSTRUCT or SEG on the chosen MR, or on its planning image."""
        sources = self._inputs()
        name = self.task.reference_among(sources)
        if not (name in sources and (files := volumes.dicom_files(volume := sources[name]))):
            raise BrainSegError("Choose the MR that the contours belong to, loaded from DICOM.")
        ensure_packages()
        planning, sent = self.planningVolume(), volumes.local_voxels(volume)
        placement = segments.Placement.on_lattice(sent.to_lps)
        request = LoadContours(
            task=self.task.key,
            path=str(Path(path).resolve()),
            sequence=name,
            volume=sent,
            files=files,
            planning_files=volumes.dicom_files(planning) if planning else [],
            device=self.options.device,
            dates_confirmed=self.options.dates_confirmed,
            patient_confirmed=self.options.patient_confirmed,
        )

        def finish(answer: Draft) -> Node:
            if not all(slicer.mrmlScene.IsNodePresent(each) for each in sources.values()):
                raise BrainSegError("An input volume was removed while the contours were read.")
            if not np.allclose(volumes.ijk_to_ras(volume), placement.grid_to_ras):
                raise BrainSegError("The volume was moved while the contours were read.")
            node = drafts.create_draft(self.task, sources, placement, answer, secrets.token_hex(8))
            self.setSegmentation(node)
            return node

        return shared_worker().submit(request, finish)

    def makeTargets(self) -> Job:
        """Add the GTV, CTV and PTV, or make them again. Any that was edited is kept."""
        return self._extend(self.options.extras_for(self.task))

    def addOrgans(self) -> Job:
        return self._extend(Extras(organs=True))

    def _extend(self, extras: Extras) -> Job:
        self.task.checked_extras(extras)
        node, sources = self._result()
        ensure_packages()
        volume, state = sources[drafts.reference_name(node)], outlines.state_of(node, self.task)
        if not extras.targets:
            outlines.check_targets_are_fresh(node, self.task, prvs_too=False)
        others = (sources.keys() & self.task.references) - {drafts.reference_name(node)}
        further = {name: volumes.world_voxels(sources[name]) for name in others}
        request = Extend(
            self._in_world(node, volume), extras.target_settings, extras.organs, further
        )
        placement = outlines.placement_for(node, volume, request.standing.volume)

        def finish(answer: Draft) -> Node:
            outlines.check_unchanged(node, self.task, state)
            outlines.take_in(node, self.task, placement, answer)
            views.allow_overlaps()
            return node

        return shared_worker().submit(request, finish)

    def saveReport(self, folder: str | Path) -> Job:
        """Of the segmentation as it now stands. The job's result is the new file."""
        node, sources = self._result()
        outlines.check_targets_are_fresh(node, self.task)
        ensure_packages()
        out = str(unused_path(Path(folder).resolve(), "report", ".html"))
        request = WriteReport(self._in_world(node, sources[drafts.reference_name(node)]), out)
        return shared_worker().submit(request, _written_path)

    def followUp(self) -> Job:
        """Compare the drafts of this patient's exams. The job's result is a new table node."""
        options = self.options
        exams = growth.dated_exams(
            self._result()[0], self.task, options.device, options.patient_confirmed
        )
        ensure_packages()
        return shared_worker().submit(FollowUp(exams), growth.create_table)

    def export(self, folder: str | Path) -> Job:
        """Export the segmentation as it now stands. The job's result is the new file or folder."""
        (node, volume), folder = self._exportable(), Path(folder).resolve()
        if self.exportsThroughSlicerRT():
            slicer_rt.check_targets(self._in_world(node, volume))
            named = outlines.structures_by_segment(node, self.task)
            study = unused_path(folder, "rt-study")
            return Job.finished(slicer_rt.export_study(volume, node, named, study))
        ensure_packages()
        if not (self._is_plan() or volumes.dicom_files(volume)):
            study, fields = unused_path(folder, "rt-study"), volumes.patient_and_study(volume)
            new = ExportNewStudy(self._in_world(node, volume), fields, str(study))
            return shared_worker().submit(new, _written_path)
        out = (
            unused_path(folder, "plan")
            if self._is_plan()
            else unused_path(folder, "rtstruct", ".dcm")
        )
        request = Export(self._in_dicom_frame(node, volume), str(out))
        seen = self._registered_state(node)

        def finish(answer: Written) -> Path:
            self._last_exported = seen
            return _written_path(answer)

        return shared_worker().submit(request, finish)

    def exportsThroughSlicerRT(self) -> bool:
        return not self._is_plan() and self.options.export_route == "slicerrt"

    def echo(self) -> Job:
        """Test the connection. The job's result is the destination that answered."""
        destination = load_site().destination(self.destination())
        ensure_packages("pynetdicom")
        return shared_worker().submit(Echo(destination), lambda _: str(destination))

    def send(self) -> Job:
        """Send the segmentation as it now stands. The job's result has a line for each file."""
        destination, (node, volume) = (
            load_site().destination(self.destination()),
            self._exportable(),
        )
        if not (volumes.dicom_files(volume) or self.planningVolume()):
            raise BrainSegError("Only a draft on a DICOM series can be sent. Export this one.")
        request = Send(self._in_dicom_frame(node, volume), destination)
        if self.planningVolume() and self._last_exported != self._registered_state(node):
            raise BrainSegError(
                "Export first, and look at the alignment with the planning image in the report. "
                "Then Send."
            )
        ensure_packages("pynetdicom")
        return shared_worker().submit(request, lambda answer: answer.lines)

    def _registered_state(self, node: Node) -> object:
        planning = self.planningVolume()
        return outlines.state_of(node, self.task), planning and volumes.dicom_files(planning)

    def _is_plan(self) -> bool:
        return bool(self.planningVolume()) or self.options.axial_reformat or self.options.seg

    def _exportable(self) -> tuple[Node, Node]:
        node, sources = self._result()
        if not any(segments.volume_cm3(node, key) for key in segments.segment_ids(node)):
            raise BrainSegError("Every segment is empty, so there is nothing to export.")
        outlines.check_targets_are_fresh(node, self.task)
        return node, sources[drafts.reference_name(node)]

    def _in_world(self, node: Node, volume: Node) -> Standing:
        voxels = volumes.world_voxels(volume)
        return outlines.standing_of(node, self.task, voxels, None, self.options.device)

    def _in_dicom_frame(self, node: Node, volume: Node) -> ExportContent:
        options, planning_files = self.options, []
        if planning := self.planningVolume():
            outlines.check_one_patient([volume, planning], options.patient_confirmed)
            if not (planning_files := volumes.dicom_files(planning)):
                raise BrainSegError("The planning image must have been loaded from DICOM.")
        # Margins are cut anew on the other slices, unless that would bring a deleted target back.
        is_whole = outlines.has_every_target(node, self.task)
        voxels, frame = volumes.local_voxels(volume), volume.GetParentTransformNode()
        return ExportContent(
            standing=outlines.standing_of(node, self.task, voxels, frame, options.device),
            files=volumes.dicom_files(volume),
            planning_files=planning_files,
            axial_reformat=options.axial_reformat,
            seg=options.seg,
            targets=records.record_of(node).target_settings if is_whole else None,
            dates_confirmed=options.dates_confirmed,
            patient_confirmed=options.patient_confirmed,
        )

    def saveTrainingCase(self, folder: str | Path, reviewed: Sequence[str]) -> Job:
        """Add a case to `folder`, with only the segments whose IDs are in `reviewed`."""
        node, sources = self._result()
        if not reviewed or set(reviewed) - set(segments.segment_ids(node)):
            raise BrainSegError(
                "Tick the segments that you have reviewed. Only those become training masks."
            )
        ensure_packages()
        sources.pop("dwi", None)  # a model learns from its maps
        sources |= {name: v for name in STAND_ALONE if (v := drafts.source_volume(node, name))}
        sent = {name: volumes.world_voxels(volume) for name, volume in sources.items()}
        keys = {structure.key for structure in self.task.structures}
        masks = {}
        for key in reviewed:
            name = key if key in keys else node.GetSegmentation().GetSegment(key).GetName().lower()
            if name in masks:
                raise BrainSegError(f'Two reviewed segments are named "{name}". Rename one.')
            masks[name] = segments.mask_on(node, key, sent[drafts.reference_name(node)], None)
        request = SaveCase(str(Path(folder).resolve()), sent, masks)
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


def _written_path(answer: Written) -> Path:
    path = Path(answer.path)
    if not path.exists():
        raise BrainSegError(f"{path} was not written.")
    return path
