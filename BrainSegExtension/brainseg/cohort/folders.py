"""A folder for each case: our own layout, and those of BraTS and its relatives."""

import re
from collections import Counter
from pathlib import Path

import SimpleITK as sitk

from brainseg.cohort.case import Case, Cohort, Drawing, Picks, Source, key_and_rater
from brainseg.errors import BrainSegError
from brainseg.names import sequence_named
from brainseg.read.image_file import image_stem, is_image_file, read_image_file
from brainseg.tasks import Task, title_of
from brainseg.write.folder import unchanged_outputs

_LABEL_MAP = r"(.*[-_ ])?(seg|labels?|segmentation|tumou?rmask)"
_NAMED_AS_SINCE_2023 = r".*[-_](t1n|t2w|t2f)"
_UNTIL_2021 = {"enhancing": (4,), "core": (1, 4), "flair": (1, 2, 4)}
_SINCE_2023 = {"cavity": (4,), "enhancing": (3,), "core": (1, 3), "flair": (1, 2, 3)}
_VISIT = r"(ses|visit|time|tp\d|week|month|day|baseline|follow|pre|post|(19|20)\d\d[-_.]?\d\d).*"
_NUMBERED_VISIT = r"(brats-\w+-\d+)-\d+|(.+?)[-_](?:fu\w*|ses-\w+|timepoint_?\d+|first|second)"


def _sequence_of(stem: str) -> str | None:
    """By the whole name, or by its longest ending, as in `case_07_t1ce`."""
    starts = [0, *(gap.end() for gap in re.finditer(r"[-_ ]", stem))]
    return next(filter(None, (sequence_named(stem[start:]) for start in starts)), None)


def _masks_folder(folder: Path) -> Path | None:
    return next((p for p in folder.iterdir() if p.name.lower() == "masks" and p.is_dir()), None)


def is_case_folder(folder: Path, files: list[Path]) -> bool:
    if folder.name.lower() == "masks" or (folder / "result.json").exists():
        return any(_sequence_of(image_stem(f)) == "t1c" for f in files if is_image_file(f))
    named = any(_sequence_of(image_stem(file)) for file in files if is_image_file(file))
    return (
        named and folder.name != "maps" or bool(_masks_folder(folder)) and folder.name != "planning"
    )


def folder_cohort(
    task: Task, root: Path, folders: dict[Path, list[Path]], picks: Picks, with_contours: bool
) -> Cohort:
    images = {
        folder: [file for file in files if is_image_file(file)]
        for folder, files in folders.items()
        if "masks" not in folder.relative_to(root).as_posix().lower().split("/")
    }
    cases = [folder for folder in images if is_case_folder(folder, images[folder])]
    label_maps = {
        folder: [f for f in images[folder] if re.fullmatch(_LABEL_MAP, image_stem(f).lower())]
        for folder in cases
        if with_contours and not _masks_folder(folder)
    }
    labels = dict(picks.labels) or _usual_labels(task, label_maps, images)
    cohort, namesakes = Cohort(), Counter(folder.name for folder in cases)
    for folder in cases:
        name = folder.relative_to(root).as_posix() if folder != root else root.resolve().name
        try:
            drawings = _masks(folder) if with_contours else {}
            for path in label_maps.get(folder, []):
                rater = image_stem(path) if len(label_maps[folder]) > 1 else ""
                for key, numbers in labels.items():
                    drawings.setdefault(key, []).append(Drawing(path, rater, tuple(numbers)))
            patient = _patient(folder, root, namesakes[folder.name] > 1)
            cohort.cases.append(
                Case(name, patient, _images(task, folder, images[folder]), drawings)
            )
        except BrainSegError as error:
            cohort.problems.append((name, str(error)))
    siblings = {folder.parent for folder in cases if folder != root}
    for folder in (f for f in images if images[f] and f.parent in siblings and f not in cases):
        cohort.problems.append((folder.relative_to(root).as_posix(), "No image is named t1c."))
    return cohort


def _images(task: Task, folder: Path, files: list[Path]) -> dict[str, Source]:
    found: dict[str, list[Path]] = {}
    for path in [*files, *(path for path in sorted(folder.iterdir()) if path.is_dir())]:
        name = sequence_named(path.name) if path.is_dir() else _sequence_of(image_stem(path))
        if name and not (
            path.is_file() and re.search(r"mask|seg|label", image_stem(path)[-12:], re.I)
        ):
            found.setdefault(name, []).append(path)
    if (reference := task.sequences[0]) not in found:
        raise BrainSegError(f"No image is named {reference}.")
    for name, paths in found.items():
        if len(paths) > 1:
            names = " and ".join(path.name for path in paths[:2])
            raise BrainSegError(f"Both {names} could be the {title_of(name)}. Use a manifest.")
    return {name: paths[0] for name, paths in found.items()}


def _masks(folder: Path) -> dict[str, list[Drawing]]:
    """`masks/KEY`, or for several raters `masks/RATER/KEY` or `masks/KEY@RATER`."""
    drawings: dict[str, list[Drawing]] = {}
    masks = _masks_folder(folder)
    for path in sorted([*masks.glob("*"), *masks.glob("*/*")]) if masks else []:
        if is_image_file(path) and path.name[0] != ".":
            key, rater = key_and_rater(image_stem(path))
            rater = rater if path.parent == masks else path.parent.name.casefold()
            if any(other.rater == rater for other in drawings.get(key, [])):
                raise BrainSegError(f"There are two masks for '{key}'.")
            drawings.setdefault(key, []).append(Drawing(path, rater))
    drafts = unchanged_outputs(folder, "segment")
    reviewed = {k: [d for d in each if d.path not in drafts] for k, each in drawings.items()}
    if drawings and not any(reviewed.values()):
        raise BrainSegError(
            "Its masks are BrainSeg's own drafts, unchanged. Review them, and copy those that "
            "are right into a case folder of their own."
        )
    return {key: each for key, each in reviewed.items() if each}


def _usual_labels(
    task: Task, label_maps: dict[Path, list[Path]], images: dict[Path, list[Path]]
) -> dict[str, tuple[int, ...]]:
    """BraTS changed what 4 means, and only the later numbering has a 3."""
    if task.key == "vs":
        return {"schwannoma": (1,)}

    def has_a_3(path: Path) -> bool:
        try:
            labels = read_image_file(path)
        except BrainSegError:  # it is reported with its case
            return False
        return bool((sitk.GetArrayViewFromImage(labels) == 3).any())

    stems = [image_stem(file).lower() for folder in label_maps for file in images[folder]]
    later = any(re.fullmatch(_NAMED_AS_SINCE_2023, stem) for stem in stems) and any(
        stem.endswith("t2f") for stem in stems
    )
    later = later or any(has_a_3(path) for paths in label_maps.values() for path in paths)
    labels = _SINCE_2023 if later else _UNTIL_2021
    return {s.key: labels[s.key] for s in task.structures if s.key in labels}


def _patient(folder: Path, root: Path, name_recurs: bool) -> str:
    """A folder that is named as a visit belongs to the patient whose folder holds it."""
    parts = [part.casefold() for part in folder.relative_to(root).parts] or [""]
    while len(parts) > 1 and (
        name_recurs or re.fullmatch(_VISIT, parts[-1]) or parts[-1].startswith(parts[-2] + "_t")
    ):
        name_recurs = parts.pop() == "anat"
    visit = re.fullmatch(_NUMBERED_VISIT, parts[-1])
    return (visit[1] or visit[2]) if visit else parts[-1]
