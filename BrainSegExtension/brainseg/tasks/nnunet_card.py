"""An nnU-Net v2 results folder, described as one of a task's models. Needs no torch."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from brainseg.core.errors import BrainSegError
from brainseg.core.names import squeezed
from brainseg.core.sequences import sequence_named
from brainseg.tasks.label_names import structures_of_labels
from brainseg.tasks.task import Task

MAPPING_FILE = "brainseg.json"
_SETTINGS = {"channels", "labels", "axes", "skull_stripped", "folds", "mirroring"}


def results_folder(folder: Path) -> Path | None:
    """The folder with plans.json: this one, or the only one just below it."""
    for pattern in ("plans.json", "*/plans.json", "*/*/plans.json"):
        found = sorted(path.parent for path in folder.glob(pattern))
        if len(found) > 1:
            names = ", ".join(path.name for path in found)
            raise BrainSegError(f"{folder} holds several nnU-Net models. Choose one of: {names}.")
        if found:
            return found[0]
    return None


def channels_of(task: Task, names: Mapping[str, str], where: Path) -> list[str]:
    """Each channel's sequence. A lone T1, or a lone channel of no named kind, is the T1c."""
    given = [names[number] for number in sorted(names, key=int)]
    if len(given) == 1 and re.fullmatch(r"mri?|t1w?|image|zscore", squeezed(given[0])):
        return [task.sequences[0]]
    sequences = [sequence_named(name) for name in given]
    if "t1" not in task.sequences and "t1c" not in sequences:  # it means the one with contrast
        sequences = ["t1c" if name == "t1" else name for name in sequences]
    if None in sequences or len(set(sequences)) < len(given):
        raise BrainSegError(
            f"Cannot tell which sequence each channel of {where} is ({', '.join(given)}). Name "
            f'them in a file {MAPPING_FILE} there: {{"channels": {{"0": "t1c"}}}}.'
        )
    return [name for name in sequences if name]


def read_dataset(folder: Path, task: Task) -> dict[str, Any]:
    """dataset.json with our names for its `channels` and `structures`, and the user's mapping."""
    dataset = json.loads((folder / "dataset.json").read_bytes())
    own = folder / MAPPING_FILE
    mapping = json.loads(own.read_bytes()) if own.exists() else {}
    if unknown := mapping.keys() - _SETTINGS:
        raise BrainSegError(
            f"{own} has no setting {', '.join(unknown)}. It takes: {', '.join(sorted(_SETTINGS))}."
        )
    channels = (dataset.get("channel_names") or dataset["modality"]) | mapping.get("channels", {})
    structures = structures_of_labels(task, mapping.get("labels") or dataset["labels"])
    return dataset | mapping | {
        "channels": channels_of(task, channels, folder), "structures": structures
    }  # fmt: skip


def describe_results(folder: Path, task: Task) -> dict[str, Any]:
    """The fields of a model card."""
    dataset, plans = read_dataset(folder, task), json.loads((folder / "plans.json").read_bytes())
    structures = dataset["structures"]
    if not any(structure.key in structures for structure in task.structures):
        raise BrainSegError(
            f"None of the labels of the nnU-Net model in {folder} ({', '.join(structures)}) is "
            f"a structure of '{task.key}'. Map them in a file {MAPPING_FILE} there: "
            f'{{"labels": {{"{task.structures[0].key}": [1]}}}}.'
        )
    folds = [f"fold_{fold}" for fold in dataset.get("folds", [])]
    checkpoints = [
        path
        for name in ("checkpoint_final.pth", "checkpoint_best.pth")
        for path in sorted(folder.glob(f"fold_*/{name}"))
        if path.parent.name in folds or not folds
    ]
    # As nnU-Net does: the final checkpoints, of the numbered folds where there are any.
    checkpoints = [path for path in checkpoints if path.name == checkpoints[0].name]
    checkpoints = [path for path in checkpoints if path.parent.name != "fold_all"] or checkpoints
    if not checkpoints:
        raise BrainSegError(f"The nnU-Net model in {folder} has no fold_*/checkpoint_final.pth.")
    axes = dataset.get("axes", "RAS" if "Reorient" in plans["image_reader_writer"] else "LPS")
    if sorted(re.sub("[PA]", "A", re.sub("[SI]", "I", axes.upper().replace("R", "L")))) != [*"AIL"]:
        raise ValueError(f"'{axes}' is not an axis order such as LPS or RAS")
    stamps = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in checkpoints]
    return {
        "name": f"nnU-Net {plans['dataset_name']}",
        "task": task.key,
        "network": {
            "kind": "nnunet",
            "checkpoints": [str(path) for path in checkpoints],
            "stamp": hashlib.sha256(json.dumps([stamps, plans]).encode()).hexdigest(),
            "labels": structures,
            "axes": axes.upper(),
            "skull_stripped": dataset.get("skull_stripped"),
            "mirroring": bool(dataset.get("mirroring", True)),
        },
        "inputs": dataset["channels"],
        "outputs": list(structures),
        "spacing_mm": 1.0,
        "normalisation": "nnU-Net's own",
        "learned_from": f"The nnU-Net data set {plans['dataset_name']}; BrainSeg knows no more.",
        "terms": str(dataset.get("licence") or dataset.get("license") or "See its publisher's."),
    }
