"""One series may hold several volumes: echoes, Dixon images, or before and after contrast."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import astuple, replace

from brainseg.core.errors import BrainSegError
from brainseg.core.limits import MIN_SLICES
from brainseg.io.dicom.series import DicomSeries
from brainseg.io.dicom.slices import Slice

_MOST_PARTS = 6  # more is a diffusion or a perfusion series


def volumes_in(found: Sequence[DicomSeries]) -> list[DicomSeries]:
    """Each volume by itself, without stray pictures. What cannot be split stays as it is."""
    volumes = []
    for series in found:
        parts = [series]
        with suppress(BrainSegError):  # a bad orientation is named if the series is used
            parts = _parts_of(_without_pictures(series))
        volumes += parts
    return volumes


def _grouped(series: DicomSeries, keys: Sequence[Hashable]) -> list[DicomSeries]:
    groups: dict[Hashable, list[Slice]] = defaultdict(list)
    for key, item in zip(keys, series.unsorted, strict=True):
        groups[key].append(item)
    return [replace(series, unsorted=slices) for slices in groups.values()]


def _without_pictures(series: DicomSeries) -> DicomSeries:
    """A scanner may add a derived reference picture to a series."""
    kinds = _grouped(series, [item.variant.image_type for item in series.unsorted])
    kept = [
        item
        for kind in kinds
        if kind.size[2] >= MIN_SLICES or "DERIVED" not in kind.unsorted[0].variant.image_type
        for item in kind.unsorted
    ]
    return series if len(kept) in (0, series.size[2]) else replace(series, unsorted=kept)


def _parts_of(series: DicomSeries) -> list[DicomSeries]:
    if not 1 < series.repeats <= _MOST_PARTS:
        return [series]
    variants = [astuple(item.variant) for item in series.unsorted]
    splits: list[Sequence[Hashable]] = [
        [variant[:fields] for variant in variants] for fields in range(1, len(variants[0]) + 1)
    ]
    if len({len(place) for place in series.by_place}) == 1 and _are_numbered(series):
        turn = {
            id(item): number
            for place in series.by_place
            for number, item in enumerate(sorted(place, key=_order))
        }
        splits.append([turn[id(item)] for item in series.unsorted])
    for keys in splits:
        parts = _grouped(series, keys)
        if len(parts) <= _MOST_PARTS and all(p.repeats == 1 < p.size[2] for p in parts):
            parts.sort(key=lambda part: (min(map(_order, part.unsorted)), part.files))
            return [replace(part, part=number) for number, part in enumerate(parts, 1)]
    return [series]


def _order(item: Slice) -> tuple[int, int]:
    return item.instance_number, item.frame_number or 0


def _are_numbered(series: DicomSeries) -> bool:
    return len(set(map(_order, series.unsorted))) == series.size[2]
