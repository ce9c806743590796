"""A folder for each case: our own layout, and those of BraTS and its relatives."""

import re
from collections import Counter
from pathlib import Path

from brainseg.core.errors import BrainSegError
from brainseg.core.sequences import sequence_named, title_of
from brainseg.core.structures import structure_key
from brainseg.io.dicom.folder import is_dicom_file
from brainseg.io.image_file import image_stem, is_image_file
from brainseg.io.output_folder import unchanged_outputs
from brainseg.io.result_folder import is_result_folder
from brainseg.tasks.task import Task
from brainseg.workflows.cases.case import Case, Cohort, Drawing, Picks, key_and_rater
from brainseg.workflows.cases.label_maps import Numbering, label_maps_among
from brainseg.workflows.cases.patients import patient_named


def sequence_of_file(path: Path) -> str | None:
    """By its whole name or its longest ending, as in `case_07_t1ce` but not `mask_flair`."""
    stem = image_stem(path) if is_image_file(path) else ""
    for start in [0, *(gap.end() for gap in re.finditer(r"[-_ ]", stem))]:
        if sequence := sequence_named(stem[start:]):
            return None if re.search(r"(?i)(mask|seg|label)s?.$", stem[:start]) else sequence
    return None


def _masks_folder(folder: Path) -> Path | None:
    return next((p for p in folder.iterdir() if p.name.lower() == "masks" and p.is_dir()), None)


def is_case_folder(folder: Path, files: list[Path]) -> bool:
    sequences = set(map(sequence_of_file, files)) - {None}
    if "t1c" in sequences:
        return True
    # These look like a case that lacks its T1c, but are masks, maps or a result.
    is_output = any(map(is_result_folder, (folder, folder.parent)))
    in_masks = "masks" in (folder.name.lower(), folder.parent.name.lower())
    return bool(sequences or _masks_folder(folder)) and not (is_output or in_masks)


def folder_cohort(
    task: Task, root: Path, folders: dict[Path, list[Path]], picks: Picks, with_contours: bool
) -> Cohort:
    images = {
        folder: [file for file in files if is_image_file(file)]
        for folder, files in folders.items()
        if "masks" not in folder.relative_to(root).as_posix().lower().split("/")
    }
    cases = [folder for folder in images if is_case_folder(folder, images[folder])]
    cohort, namesakes = Cohort(), Counter(folder.name for folder in cases)
    found: dict[Path, tuple[Case, dict[str, Path]]] = {}
    for folder in cases:
        parts = folder.relative_to(root).parts or (root.resolve().name,)
        try:
            sequences = _images(task, folder, images[folder])
            drawings = _masks(folder) if with_contours else {}
            maps = (
                label_maps_among(images[folder], sequences[task.reference_among(sequences)])
                if with_contours and not drawings
                else {}
            )
            patient = patient_named(parts, namesakes[folder.name] > 1)
            found[folder] = Case("/".join(parts), patient, {**sequences}, drawings), maps
        except BrainSegError as error:
            cohort.problems.append(("/".join(parts), str(error)))
    beside = {path: images[folder] for folder, (_, maps) in found.items() for path in maps.values()}
    numbering = Numbering(task, picks, beside)
    for case, maps in found.values():
        try:
            for rater, path in maps.items():
                for key, drawing in numbering.drawings(path, rater).items():
                    case.drawings.setdefault(key, []).append(drawing)
            cohort.cases.append(case)
        except BrainSegError as error:
            cohort.problems.append((case.name, str(error)))
    cohort.problems += _strays(root, folders, cases)
    return cohort


def _strays(
    root: Path, folders: dict[Path, list[Path]], cases: list[Path]
) -> list[tuple[str, str]]:
    """Folders whose images belong to no case, and would else be passed over in silence."""
    accounted = {*cases, *filter(is_result_folder, folders)}
    homes, causes = {folder.parent for folder in cases if folder != root}, {}
    for folder, files in folders.items():
        if not accounted.isdisjoint((folder, *folder.parents)):
            continue
        if any(map(is_dicom_file, files[:5])):
            causes[folder] = "It holds DICOM, among cases of another kind. A manifest can mix them."
        elif folder.parent in homes and any(map(is_image_file, files)):
            causes[folder] = "No image is named t1c."
    return [(folder.relative_to(root).as_posix(), cause) for folder, cause in causes.items()]


def _images(task: Task, folder: Path, files: list[Path]) -> dict[str, Path]:
    found: dict[str, list[Path]] = {}
    for path in [*files, *(path for path in sorted(folder.iterdir()) if path.is_dir())]:
        if name := sequence_named(path.name) if path.is_dir() else sequence_of_file(path):
            found.setdefault(name, []).append(path)
    if (reference := task.reference_among(found)) not in found:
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
            key = key.removeprefix(f"{structure_key(folder.name)}_")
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
