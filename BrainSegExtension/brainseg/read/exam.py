"""All of a task's inputs, with raw diffusion and perfusion series turned into their maps."""

from collections.abc import Mapping

from brainseg.errors import BrainSegError
from brainseg.maps.make import MapOptions, in_mm2_per_s, make_maps
from brainseg.read.dicom_folder import check_same_patient
from brainseg.read.scan import ImageSource, Scan, read_scans
from brainseg.tasks import MAPS_OF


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
