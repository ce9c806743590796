"""Whether a target that is to be exported is older than the structures that it was made from."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from brainseg.core.errors import BrainSegError
from brainseg.core.grids import Grid
from brainseg.core.masks import checksum_on, mask_on, volume_cm3
from brainseg.core.settings import load_site
from brainseg.io.contours import read_contours, read_stored_mask
from brainseg.io.image_file import image_stem, is_image_file
from brainseg.io.result_folder import SEGMENTATION_FILE, result_holding
from brainseg.io.stored_mask import StoredMask

Masks = Mapping[str, StoredMask]


def check_fresh(exported: Masks, files: Mapping[str, Path]) -> None:
    """Each target is held against its sources: in this export, or else wherever they lie by it."""
    given = {mask.key or key: mask for key, mask in exported.items()}
    for name, target in exported.items():
        key, record = target.key, target.record
        if not (key and record and key in record.structures and record.structures[key].made_from):
            continue
        places = _places(target, given, files[name].resolve()) if name in files else [given]
        for standing in places:
            if changed := _changed_sources(key, standing):
                raise BrainSegError(
                    f"{target.name} was made before '{changed[0]}' was changed. Make the targets "
                    "again with 'brainseg plan'."
                )


def _places(target: StoredMask, given: Masks, file: Path) -> Iterator[Masks]:
    """The file's own folder, and the other forms in which its result holds the structures."""
    assert target.record and target.key
    sources = target.record.structures[target.key].made_from or {}
    named = {
        load_site().key_named(image_stem(f)): f for f in file.parent.iterdir() if is_image_file(f)
    }
    beside = (key for key in named if key in sources and key not in given)
    yield {**{key: read_stored_mask(named[key], key) for key in beside}, **given}
    if home := result_holding(file):
        on_planning_image = file.is_relative_to(home / "planning")
        for form in (home / SEGMENTATION_FILE, *[home / "masks"] * on_planning_image):
            if form.exists():
                yield {**read_contours(form), **({} if on_planning_image else given)}


def _changed_sources(key: str, standing: Masks) -> list[str]:
    if not ((target := standing.get(key)) and (record := target.record)):
        return []
    checksums = {name: checksum_on(record.lattice, mask.image) for name, mask in standing.items()}
    changed = record.changed_sources(key, checksums, ())
    if record.author_of(key, checksums[key]) != "person":
        return changed
    grid, inside = Grid.of(target.image), target.image != 0  # an edited one need only hold them
    return [
        name for name in changed if volume_cm3(mask_on(grid, standing[name].image, name) > inside)
    ]
