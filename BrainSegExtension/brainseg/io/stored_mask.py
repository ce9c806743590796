"""A mask, with the record that it came with."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import SimpleITK as sitk

from brainseg.core.grids import Grid
from brainseg.core.masks import checksum_on, mask_on, with_whole_numbers
from brainseg.core.record import DrawnOn, ResultRecord
from brainseg.core.stamps import read_stamp


@dataclass(frozen=True)
class StoredMask:
    """`name` is for messages. `key` is the structure that the mask was made as."""

    image: sitk.Image
    name: str
    record: ResultRecord | None = None
    key: str | None = None

    @staticmethod
    def stamped(image: sitk.Image, name: str, texts: Iterable[str]) -> "StoredMask":
        """With the record of the first of these texts that is a stamp."""
        key, record = next(filter(None, (read_stamp(text, name) for text in texts)), (None, None))
        return StoredMask(with_whole_numbers(image), name, record, key)


def on_grid_with_record(
    masks: Mapping[str, StoredMask], grid: Grid
) -> tuple[dict[str, sitk.Image], ResultRecord | None]:
    """The masks on a grid, and their records joined into one whose checksums are for that grid."""
    placed = {key: mask_on(grid, mask.image, key) for key, mask in masks.items()}
    first = next((mask.record for mask in masks.values() if mask.record), None)
    if first is None:
        return placed, None
    records = {key: mask.record or first for key, mask in masks.items()}
    joined = replace(
        first,
        structures={k: own.structures[k] for k, own in records.items() if k in own.structures},
        findings=list(dict.fromkeys(each for own in records.values() for each in own.findings)),
        drawn_on=DrawnOn(tuple(grid.size), grid.to_patient.tolist()),
    )
    before = {key: checksum_on(records[key].lattice, mask.image) for key, mask in masks.items()}
    after = {key: checksum_on(grid.to_patient, mask) for key, mask in placed.items()}
    return placed, joined.restated(before, after)
