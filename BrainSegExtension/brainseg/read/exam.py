"""All of a task's inputs, with raw diffusion and perfusion series turned into their maps."""

from collections.abc import Mapping

from brainseg.errors import BrainSegError
from brainseg.extras import PLANNING
from brainseg.maps.make import MapOptions, in_mm2_per_s, make_maps
from brainseg.read.dicom_folder import check_same_patient, choose_series
from brainseg.read.dicom_series import DicomSeries
from brainseg.read.scan import (
    DicomSource,
    ImageSource,
    Scan,
    place_of,
    read_scan,
    read_scans,
    series_in,
)
from brainseg.tasks import MAPS_OF, title_of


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
