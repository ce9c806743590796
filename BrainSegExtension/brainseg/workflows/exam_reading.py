"""Read a task's inputs, turn raw diffusion and perfusion series into maps, and align them."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from brainseg.anatomy.alignment import align_sequences
from brainseg.core.errors import BrainSegError
from brainseg.core.extras import PLANNING
from brainseg.core.findings import Finding
from brainseg.core.grids import Grid, in_lps_order
from brainseg.core.progress import Steps
from brainseg.core.sequences import MAPS_OF, leader_of, title_of
from brainseg.core.sources import DicomSource, ImageSource
from brainseg.io.dicom.folder import check_same_patient, choose_series
from brainseg.io.dicom.series import DicomSeries
from brainseg.io.scan import Scan, place_of, read_scan, read_scans, series_in
from brainseg.maps.make import MapOptions, in_mm2_per_s, make_maps
from brainseg.tasks.exam import AlignedExam
from brainseg.tasks.task import Task

if TYPE_CHECKING:  # torch loads while the images are read
    from brainseg.networks.device import Runner


def read_exam(
    sources: Mapping[str, ImageSource], wanted: Mapping[str, str], options: MapOptions
) -> dict[str, Scan]:
    if unknown := wanted.keys() - sources.keys():
        raise BrainSegError(
            f"A series is chosen for {', '.join(sorted(unknown))}, which is not an input."
        )
    scans = read_scans(
        {name: source for name, source in sources.items() if name not in MAPS_OF}, wanted
    )
    for name in scans.keys() & {"p", "q"}:
        scans[name] = Scan(in_mm2_per_s(name, scans[name].image), scans[name].series)
    for kind, (leader, *followers) in MAPS_OF.items():
        if kind in sources:
            scans |= make_maps(kind, sources[kind], wanted.get(kind), options)
        for name in (name for name in followers if name in scans):
            if not scans[name].image.IsSameImageGeometryAs(scans[leader].image, 1e-2, 1e-3):
                raise BrainSegError(
                    f"The {name} and {leader} maps lie on different grids. They must come from "
                    "one fit."
                )
    check_same_patient({name: scan.series.header for name, scan in scans.items() if scan.series})
    return scans


def read_planning_image(
    source: ImageSource | None, wanted: str | None, exam: dict[str, Scan]
) -> Scan | None:
    """A CT or an MR of the exam's patient. In a folder that has both, the CT is meant."""

    def choose(source: DicomSource) -> DicomSeries:
        found = series_in(source)
        cts = [series for series in found if series.modality == "CT" and wanted is None]
        return choose_series(cts or found, place_of(source), PLANNING, wanted)

    if source is None:
        if wanted:
            raise BrainSegError("A series is chosen for the planning image, which is not given.")
        return None
    scan = read_scan(source, title_of(PLANNING), choose)
    named = exam | {title_of(PLANNING): scan}
    check_same_patient({name: each.series.header for name, each in named.items() if each.series})
    return scan


def aligned_exam(
    task: Task, scans: dict[str, Scan], model_inputs: Collection[str], run: "Runner", steps: Steps
) -> tuple[AlignedExam, list[Finding]]:
    """Find the head in each image that the task or a model uses, and bring them together."""
    from brainseg.anatomy.head_finder import find_head

    reference, used = task.sequences[0], {*task.sequences, *model_inputs}
    used |= {leader_of(name) for name in used}
    with steps.step("align", 0.35, "Finding the head"):
        images = {name: in_lps_order(scan.image) for name, scan in scans.items() if name in used}
        leaders = (name for name in images if leader_of(name) == name)
        heads = {name: find_head(images[name], run, title_of(name)) for name in leaders}
    findings: list[Finding] = []
    if len(images) > 1:
        with steps.step("register", 0.45, "Aligning the sequences"):
            images, heads, findings = align_sequences(images, heads, reference)
    grid = Grid.of(scans[reference].image)
    return AlignedExam(images, heads, grid, heads[reference], task.was_operated(None)), findings
