"""Read a task's inputs, turn raw diffusion and perfusion series into maps, and align them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import SimpleITK as sitk

from brainseg.anatomy.regions import Anatomy
from brainseg.core.errors import BrainSegError
from brainseg.core.extras import PLANNING, Extras
from brainseg.core.findings import Finding
from brainseg.core.grids import Grid, in_lps_order
from brainseg.core.progress import Steps
from brainseg.core.sequences import MAPS_OF, REVERSED_B0, STAND_ALONE, leader_of, title_of
from brainseg.core.sources import DicomSource
from brainseg.io.dicom.folder import check_one_patient, choose_series
from brainseg.io.dicom.patients import check_same_patient
from brainseg.io.dicom.series import DicomSeries
from brainseg.io.scan import Scan, Source, image_file_in, place_of, read_scan, read_scans, series_in
from brainseg.maps.make import MapOptions, in_mm2_per_s, make_maps
from brainseg.networks.card import ModelCard
from brainseg.tasks.exam import AlignedExam
from brainseg.tasks.task import Task
from brainseg.workflows.exam_series import choose_sequences, mr_volumes, runner_on
from brainseg.workflows.series_choice import ChosenScan

if TYPE_CHECKING:  # torch loads while the images are read
    from brainseg.networks.device import Runner


def _with_series_chosen(
    task: Task,
    sources: Mapping[str, Source],
    wanted: Mapping[str, str],
    device: str,
    extras: Extras,
) -> dict[str, Source]:
    """Where a sequence's folder holds several series, each folder is listed and judged once."""
    folders: dict[str, tuple[DicomSource, list[str]]] = {}
    for name, source in sources.items():
        if not (isinstance(source, Scan | DicomSeries | sitk.Image) or image_file_in(source)):
            folders.setdefault(str(source), (source, []))[1].append(name)
    chosen = dict(sources)
    for folder, names in folders.values():
        found, pins = series_in(folder), {name: wanted[name] for name in names if name in wanted}
        volumes, anatomical = mr_volumes(found), [name for name in names if name not in MAPS_OF]
        if len(volumes) < 2:
            anatomical = []
        elif anatomical:
            check_one_patient(volumes if pins.keys() < {*names} else [], place_of(folder))
            run, pinned = runner_on(device), {n: pins[n] for n in anatomical if n in pins}
            chosen |= choose_sequences(
                task, volumes, anatomical, anatomical, pinned, run, extras.contrast_confirmed
            )
        for name in (name for name in names if name not in anatomical):
            chosen[name] = choose_series(found, place_of(folder), name, pins.get(name))
    return chosen


def read_exam(
    task: Task,
    sources: Mapping[str, Source],
    wanted: Mapping[str, str],
    options: MapOptions,
    device: str,
    extras: Extras,
) -> dict[str, Scan]:
    if unknown := wanted.keys() - sources.keys():
        raise BrainSegError(
            f"A series is chosen for {', '.join(sorted(unknown))}, which is not an input."
        )
    options = replace(options, reversed_b0=sources.get(REVERSED_B0), is_draft=True)
    sources = {name: source for name, source in sources.items() if name != REVERSED_B0}
    sources = _with_series_chosen(task, sources, wanted, device, extras)
    scans = read_scans(
        {name: source for name, source in sources.items() if name not in MAPS_OF}, wanted
    )
    for name in scans.keys() & {"p", "q"}:
        scans[name] = Scan(in_mm2_per_s(name, scans[name].image), scans[name].series)
    for kind, (leader, *followers) in MAPS_OF.items():
        if kind in sources:
            scans |= make_maps(kind, sources[kind], wanted.get(kind), options)
        for name in (name for name in followers if name in scans and name not in STAND_ALONE):
            if _leader_among(name, scans) != leader:
                raise BrainSegError(
                    f"The {name} and {leader} maps lie on different grids. They must come from "
                    "one fit."
                )
    return scans


def _leader_among(name: str, scans: Mapping[str, Scan]) -> str:
    """A map moves with the first of its series' maps, if it shares that one's grid."""
    leader = scans.get(leader_of(name))
    is_alike = leader and leader.image.IsSameImageGeometryAs(scans[name].image, 1e-2, 1e-3)
    return leader_of(name) if is_alike else name


def read_planning_image(source: Source | None, wanted: str | None) -> Scan | None:
    """A CT or an MR. In a folder that has both, the CT is meant."""

    def choose(source: DicomSource) -> DicomSeries:
        found = series_in(source)
        cts = [series for series in found if series.modality == "CT" and wanted is None]
        return choose_series(cts or found, place_of(source), PLANNING, wanted)

    if source is None and wanted:
        raise BrainSegError("A series is chosen for the planning image, which is not given.")
    return None if source is None else read_scan(source, title_of(PLANNING), choose)


def check_patient(scans: Mapping[str, Scan], confirmed: bool) -> list[Finding]:
    headers = {title_of(name): scan.header for name, scan in scans.items() if scan.header}
    if not check_same_patient(headers, confirmed):
        return []
    return [
        Finding("patient_confirmed", "You confirmed that two names under one ID are one patient.")
    ]


def aligned_exam(
    task: Task, scans: dict[str, Scan], card: ModelCard | None, run: "Runner", steps: Steps
) -> tuple[AlignedExam, list[Finding]]:
    """Find the head in each image that the task or a model uses, and bring them together."""
    from brainseg.anatomy.alignment import align_sequences
    from brainseg.anatomy.head_finder import find_head
    from brainseg.tasks.contrast import fluid_fits

    model_inputs = card.inputs if card else []
    needed = [name for name in model_inputs if card and name not in card.optional_inputs]
    reference, used = task.reference_among(scans), {*task.sequences, *model_inputs}
    used |= {leader_of(name) for name in used}
    with steps.step("align", 0.35, "Finding the head"):
        images = {
            name: scan.image if leader_of(name) != name or name == "p" else in_lps_order(scan.image)
            for name, scan in scans.items()
            if name in used
        }
        leaders = {name: _leader_among(name, scans) for name in images}
        known = {n: scan.head for n, scan in scans.items() if isinstance(scan, ChosenScan)}
        head = known.get(reference) or find_head(images[reference], run, title_of(reference))

    def head_in(name: str) -> Anatomy:
        """An rCBV map is too unlike anatomy for that, so its header must do."""
        return (
            head
            if name == "rcbv"
            else known.get(name) or find_head(images[name], run, title_of(name))
        )

    heads = {reference: head}
    findings: list[Finding] = []
    if len(images) > 1:
        with steps.step("register", 0.45, "Aligning the sequences"):
            # Doubt about a sequence that was only found in the exam must not stop the run.
            spare = known.keys() - {*task.required, *needed}
            images, heads, findings = align_sequences(
                images, head, head_in, leaders, reference, spare
            )
    for name in (heads.keys() & {"t1", "t2", "flair"}) - {reference}:
        # A tumour that is dark on the reference can pass for a ventricle there.
        if not fluid_fits(name, heads[name]):
            heads[name] = find_head(images[name], run, title_of(name))
    if "p" in images:
        from brainseg.workflows.undistorting import undistorted

        with steps.step("undistort", 0.5, "Undoing the distortion of the diffusion maps"):
            maps = {name: image for name, image in images.items() if leaders[name] == "p"}
            maps, noted = undistorted(maps, scans["p"], images, heads[reference])
            images, findings = images | maps, findings + noted
    grid = Grid.of(scans[reference].image)
    operated = task.was_operated(None)
    return AlignedExam(images, heads, grid, heads[reference], operated, False, reference), findings
