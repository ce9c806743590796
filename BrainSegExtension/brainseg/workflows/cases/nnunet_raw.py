"""An nnU-Net raw data set: dataset.json, imagesTr and labelsTr."""

import os
from pathlib import Path
from typing import Any

from brainseg.core.errors import BrainSegError
from brainseg.tasks.label_names import label_numbers
from brainseg.tasks.nnunet_card import read_dataset
from brainseg.tasks.task import Task
from brainseg.workflows.cases.case import Case, Cohort, Drawing, Picks, Source
from brainseg.workflows.cases.patients import patient_named


def nnunet_cohort(task: Task, root: Path, picks: Picks) -> Cohort:
    try:
        dataset = read_dataset(root, task)
        ending, ignored = (
            dataset["file_ending"],
            tuple(label_numbers(dataset["labels"].get("ignore", []))),
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise BrainSegError(f"{root / 'dataset.json'} is not nnU-Net v2's: {error}.") from error
    labels, cohort = picks.labels or dataset["structures"], Cohort(declares_structures=True)
    for name, (files, label_map) in _listed_cases(root, dataset).items():
        named: dict[str, Source] = dict(zip(dataset["channels"], files, strict=True))
        drawings = {k: [Drawing(label_map, "", tuple(v), ignored)] for k, v in labels.items()}
        cohort.cases.append(Case(name, patient_named([name]), named, drawings))
    for part, split in (("Ts", "test"),) if cohort.cases else (("Tr", ""), ("Ts", "test")):
        found = (root / f"images{part}").glob(f"[!.]*_[0-9][0-9][0-9][0-9]{ending}")
        for name in sorted({file.name.removesuffix(ending)[:-5] for file in found}):
            images: dict[str, Source] = {
                sequence: root / f"images{part}" / f"{name}_{number:04}{ending}"
                for number, sequence in enumerate(dataset["channels"])
            }
            label_map = root / f"labels{part}" / f"{name}{ending}"
            drawings = {k: [Drawing(label_map, "", tuple(v), ignored)] for k, v in labels.items()}
            if label_map.exists() or not split:
                cohort.cases.append(Case(name, patient_named([name]), images, drawings, split))
    return cohort


def _listed_cases(root: Path, dataset: dict[str, Any]) -> dict[str, tuple[list[Path], Path]]:
    """The images and the label map of each case that dataset.json itself lists."""
    try:
        cases = {
            name: (
                [root / os.path.expandvars(file) for file in case["images"]],
                root / os.path.expandvars(case["label"]),
            )
            for name, case in (dataset.get("dataset") or {}).items()
        }
    except (KeyError, TypeError, AttributeError) as error:
        raise BrainSegError(
            f"Each case in {root / 'dataset.json'} needs images and a label."
        ) from error
    if odd := [name for name in cases if len(cases[name][0]) != len(dataset["channels"])]:
        raise BrainSegError(f"In {root / 'dataset.json'}, {odd[0]} needs one image a channel.")
    return cases
