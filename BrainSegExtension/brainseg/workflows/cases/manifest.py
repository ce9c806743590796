"""A CSV file with a row for each case. docs/training.md describes its columns."""

import csv
import io
import re
from pathlib import Path

from brainseg.core import limits
from brainseg.core.errors import BrainSegError
from brainseg.core.names import squeezed, yes_or_no
from brainseg.core.sequences import sequence_named
from brainseg.io.image_file import is_image_file
from brainseg.tasks.task import Task
from brainseg.workflows.cases.case import Case, Cohort, Drawing, Picks, Source, key_and_rater
from brainseg.workflows.cases.patients import patient_named
from brainseg.workflows.cases.structure_sets import drawings_in, read_structure_set

_ABOUT = {
    "case": r"(case|exam|scan)(id|name)?|id|name",
    "patient": r"(patient|subject)(id|number|no|name)?|mrn",
    "split": r"split|set",
    "group": r"group|site|institution",
    "operated": r"operated|resected|postop(erative)?",
}
_SPLITS = {
    "": "", "train": "train", "training": "train", "val": "validation", "valid": "validation",
    "validation": "validation", "test": "test", "testing": "test",
}  # fmt: skip
_BLANK = ("", "-", "na", "n/a", "#n/a", "nan", "null")
_MASK_OF = r"(?i)mask[\W_]+(.+)|(.+?)[\W_]+mask(@.*)?"


def manifest_cohort(task: Task, path: Path, picks: Picks, with_contours: bool) -> Cohort:
    header, rows = _table(path)
    columns = [_column(title) for title in header]
    if twice := [t for t, c in zip(header, columns, strict=True) if t and columns.count(c) > 1]:
        raise BrainSegError(f"In {path}, the columns {' and '.join(twice)} mean the same.")
    # Any other column holds masks if it names image files, and else is the user's own note.
    for index, (kind, name) in enumerate(columns):
        if kind == "other" and any(
            is_image_file(Path(r[index])) for _, r in rows if index < len(r)
        ):
            if not name:
                raise BrainSegError(f"In {path}, column {index + 1} names files but has no title.")
            columns[index] = ("mask", name)
    cohort, seen = Cohort(declares_structures=True), set()
    for line, row in rows:
        cells = {
            c: cell for c, cell in zip(columns, row, strict=False) if cell.lower() not in _BLANK
        }
        named = cells.get(("about", "case"))
        name = named or cells.get(
            ("image", "t1c"), cells.get(("image", "t2"), f"line {line}")
        ).replace("\\", "/")
        try:
            if any(row[len(header) :]) or len(row) < len(header) - header[::-1].count(""):
                raise BrainSegError(f"Line {line} has {len(row)} cells, not {len(header)}.")
            if row[0].startswith("#"):
                raise BrainSegError(f"Line {line} starts with #. Remove the line, or the #.")
            if name.casefold() in seen:
                raise BrainSegError(f"Line {line} repeats an earlier case.")
            if ("about", "patient") in columns and ("about", "patient") not in cells:
                raise BrainSegError(f"Line {line} has no patient.")
            seen.add(name.casefold())
            cohort.cases.append(_case(task, name, cells, path.parent, picks, with_contours))
        except BrainSegError as error:
            cohort.problems.append((name, str(error)))
    return cohort


def _table(path: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header is the first row that has a column for the T1c, under any usual separator."""
    if path.stat().st_size > limits.MAX_MANIFEST_BYTES:
        raise BrainSegError(f"{path} is too large to be a manifest.")
    try:
        text = path.read_text("utf-8-sig")
        for separator in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
            for at, (_, header) in enumerate(rows):
                if {"t1c", "t2"}.intersection(map(sequence_named, header)):
                    return header, [
                        (line, row)
                        for line, row in rows[at + 1 :]
                        if any(row)
                        and row != header
                        and not (row[0][:1] == "#" and not any(row[1:]))
                    ]
    except (UnicodeDecodeError, csv.Error) as error:
        raise BrainSegError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    raise BrainSegError(f"{path} is not a manifest: no row has a column named t1c.")


def _column(title: str) -> tuple[str, str]:
    name, _, rater = title.partition("@")
    if sequence := sequence_named(title):
        return "image", sequence
    for about, names in _ABOUT.items():
        if re.fullmatch(names, squeezed(title)):
            return "about", about
    if squeezed(name) in ("rtstruct", "labels", "seg"):
        return "rtstruct" if squeezed(name) == "rtstruct" else "labels", rater.strip().casefold()
    if mask := re.fullmatch(_MASK_OF, title):
        return "mask", "@".join(key_and_rater(mask[1] or mask[2] + (mask[3] or "")))
    return (
        ("mask", "@")
        if squeezed(title) == "mask"
        else ("other", title and "@".join(key_and_rater(title)))
    )


def _case(
    task: Task,
    name: str,
    cells: dict[tuple[str, str], str],
    home: Path,
    picks: Picks,
    with_contours: bool,
) -> Case:
    def located(cell: str) -> Path:
        path = home / Path(cell.replace("\\", "/")).expanduser()
        if not path.exists():
            raise BrainSegError(f"There is no file or folder {path}.")
        return path

    images: dict[str, Source] = {n: located(c) for (kind, n), c in cells.items() if kind == "image"}
    if task.reference_among(images) not in images:
        raise BrainSegError("Its t1c cell is empty.")
    drawings: dict[str, list[Drawing]] = {}
    for (kind, title), cell in cells.items() if with_contours else ():
        found = _drawings(task, kind, title, located(cell), picks) if kind in _DRAWN else {}
        for key, each in found.items():
            drawings.setdefault(key, []).extend(each)
    if (split := _SPLITS.get(cells.get(("about", "split"), "").lower())) is None:
        raise BrainSegError(
            f"Its split, '{cells['about', 'split']}', is not train, validation or test."
        )
    # A spreadsheet drops the leading zeros of some numbers, and gives others decimals.
    patient = " ".join(cells.get(("about", "patient"), "").casefold().split()).lstrip("0")
    patient = re.sub(r"^(\d*)[.,]0{1,2}$", r"\1", patient)
    if ("about", "patient") not in cells:
        parts = name.split("/")
        patient = patient_named(parts[:-1] if sequence_named(parts[-1].split(".")[0]) else parts)
    said = cells.get(("about", "operated")) if task.usually_operated is not None else None
    operated = None if said is None else yes_or_no(said)
    return Case(name, patient, images, drawings, split, cells.get(("about", "group"), ""), operated)


_DRAWN = ("mask", "labels", "rtstruct")


def _drawings(
    task: Task, kind: str, title: str, path: Path, picks: Picks
) -> dict[str, list[Drawing]]:
    if kind == "mask":
        key, rater = key_and_rater(title)
        return {key or task.structures[0].key: [Drawing(path, rater)]}
    if kind == "labels":
        if not picks.labels:
            raise BrainSegError("Say what its label map's numbers mean, as in --label core=1,4.")
        return {
            key: [Drawing(path, title, tuple(numbers))] for key, numbers in picks.labels.items()
        }
    if not (path.is_file() and (found := read_structure_set(path))):
        raise BrainSegError(f"{path} is not an RT Structure Set.")
    return {
        key: [Drawing(path, drawing.rater or title, rois=drawing.rois) for drawing in each]
        for key, each in drawings_in(task, [(found, None)], picks).items()
    }
