"""The DICOM series of one exam, as candidates for a task's sequences."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from brainseg.core.errors import BrainSegError
from brainseg.core.limits import MIN_SLICES
from brainseg.core.names import matches
from brainseg.core.sequences import MAPS_OF, sequence_named
from brainseg.core.settings import load_site
from brainseg.io.dicom.folder import is_named
from brainseg.io.dicom.hints import hints_of
from brainseg.io.dicom.series import DicomSeries
from brainseg.io.dicom.series_parts import volumes_in
from brainseg.io.scan import Scan, scan_of_series
from brainseg.tasks.task import Task
from brainseg.workflows.series_choice import Candidate, Chooser

if TYPE_CHECKING:
    from brainseg.networks.device import Runner


def mr_volumes(found: Sequence[DicomSeries]) -> list[DicomSeries]:
    mr = [series for series in found if series.modality in ("MR", "OT", "")]
    return [series for series in volumes_in(mr) if series.size[2] >= MIN_SLICES]


def candidate_of(series: DicomSeries, is_contoured: bool = False) -> Candidate:
    hints, slice_mm = hints_of(series), 99.0
    if named := sequence_named(series.files[0].parent.name):
        hints = replace(hints, named=named)
    with suppress(BrainSegError):  # its fault is named if it is used
        heights = [series.height(place[0]) for place in series.by_place]
        slice_mm = (heights[-1] - heights[0]) / max(len(heights) - 1, 1)
    if hints.sequence in MAPS_OF:  # of these, the one with the most images is the best
        slice_mm = 1e4 / series.size[2]
    return Candidate(
        f"{series}, {series.size[2]} images",
        hints,
        slice_mm,
        lambda: scan_of_series(series, str(series)),
        lambda text: is_named(series, text) or matches(series.description, text),
        is_contoured,
    )


def with_site_pins(pins: Mapping[str, str], candidates: Sequence[Candidate]) -> dict[str, str]:
    """A site's rule counts where it matches a series, and where the user has not chosen."""
    return {
        name: patterns
        for name, patterns in load_site().series.items()
        if any(each.is_called(one) for one in patterns.split(",") for each in candidates)
    } | dict(pins)


def choose_sequences(
    task: Task,
    volumes: Sequence[DicomSeries],
    names: Sequence[str],
    required: Collection[str],
    pins: Mapping[str, str],
    run: "Runner | None",
    contrast_confirmed: bool = False,
    contoured: Collection[str] = (),
) -> dict[str, Scan | DicomSeries]:
    """A series that had to be read to be chosen comes back as its scan."""
    series = {
        candidate_of(each, each.header.get("SeriesInstanceUID") in contoured): each
        for each in volumes
    }
    chooser = Chooser(task, list(series), run, contrast_confirmed)
    chosen, pinned = {}, with_site_pins(pins, list(series))
    if len(volumes) == 1:  # it is the first reference, unless its pixels show it to be a later one
        if not (pinned or required):
            chosen = chooser.choose([name for name in task.references[1:] if name in names], (), {})
        chooser.run = None
    chosen = chosen or chooser.choose(names, {*required, *pins}, pinned)
    if {*task.references} <= {*names} and chosen.keys().isdisjoint(task.references):
        raise chooser.no_match(task.references[0], list(series))
    return {name: chooser.scan_of(each) or series[each] for name, each in chosen.items()}


def runner_on(device: str) -> "Runner":
    """torch is imported only now, so that choosing by headers alone stays quick."""
    from brainseg.networks.device import Runner, choose_device

    return Runner(choose_device(device))
