"""Measure the bundled models through the whole product, on real or on simulated exams."""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from itertools import permutations, product
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

import brainseg
from brainseg.anatomy.atlas import Organ
from brainseg.core.grids import Grid, image_of, resample
from brainseg.core.masks import volume_cm3
from brainseg.core.sources import ImageSource
from brainseg.io.image_file import read_image_file
from brainseg.io.scan import read_scans
from brainseg.learning.evaluation import simulated_cavities, simulated_organs, simulated_schwannomas
from brainseg.learning.evaluation.metrics import compare, dice
from brainseg.learning.evaluation.spoiling import spoiled_copies
from brainseg.learning.evaluation.variations import VARIATIONS
from brainseg.learning.simulation.heads import STORED_PASSAGE
from brainseg.learning.simulation.pack import Pack
from brainseg.learning.training.label_schemes import MUSE, pose_of
from brainseg.learning.training.prepare_organs import organ_labels
from real_data import NO_SCHWANNOMA_EXAM, SCHWANNOMA_EXAM, unpacked


def attempt(task: str, inputs: Mapping[str, ImageSource]) -> brainseg.Result | str:
    try:
        return brainseg.segment(task, inputs)
    except brainseg.CannotJudgeError as error:
        return f"refused: {error}"


def agreement(result: brainseg.Result, key: str, truth: sitk.Image) -> float:
    mask = result.masks[key]
    return dice(mask, resample(truth, Grid.of(mask), sitk.sitkNearestNeighbor))


def show(
    name: str, task: str, inputs: Mapping[str, ImageSource], truths: dict[str, sitk.Image]
) -> None:
    result = attempt(task, inputs)
    if isinstance(result, str):
        print(f"{name}: {result}", flush=True)
        return
    scores = {key: round(agreement(result, key, truth), 3) for key, truth in truths.items()}
    print(
        f"{name}: Dice {scores}, cm³ {result.volumes_cm3}, {[f.code for f in result.findings]}",
        flush=True,
    )


def real_schwannomas(data: Path, scratch: Path) -> None:
    image = read_scans({"t1c": unpacked(data, SCHWANNOMA_EXAM, scratch)}, {})["t1c"].image
    truth = read_image_file(data / "schwannoma/test/VS-SEG-001-tumour.nii.gz")
    for name, vary in VARIATIONS.items():
        varied, varied_truth = vary(image, truth)
        show(f"VS-SEG-001, {name}", "vs", {"t1c": varied}, {"schwannoma": varied_truth})
    for name, spoiled in spoiled_copies(image):
        show(f"VS-SEG-001, {name}", "vs", {"t1c": spoiled}, {"schwannoma": truth})
    show("ReMIND-022", "vs", {"t1c": unpacked(data, NO_SCHWANNOMA_EXAM, scratch)}, {})
    for path in sorted(data.glob("heads/ixi-test/*/t1.nii.gz")):
        show(path.parent.name, "vs", {"t1c": path}, {})


def real_t2_schwannomas(data: Path, _: Path) -> None:
    image, truth = (
        read_image_file(data / f"schwannoma/test/VS-SEG-095-{part}.nii.gz")
        for part in ("t2", "tumour")
    )
    for name, vary in VARIATIONS.items():
        varied, varied_truth = vary(image, truth)
        show(f"VS-SEG-095, {name}", "vs", {"t2": varied}, {"schwannoma": varied_truth})


def axis_orders(data: Path, scratch: Path) -> None:
    first = brainseg.segment("vs", {"t1c": unpacked(data, SCHWANNOMA_EXAM, scratch)})
    scores, sides = [], set()
    for letters in (code for axes in permutations(("LR", "PA", "SI")) for code in product(*axes)):
        result = brainseg.segment(
            "vs", {"t1c": sitk.DICOMOrient(first.reference.image, "".join(letters))}
        )
        scores.append(agreement(result, "schwannoma", first.masks["schwannoma"]))
        sides |= {lesion.side for lesion in result.lesions["schwannoma"]}
    print(f"{len(scores)} axis orders: lowest Dice {min(scores):.4f}, sides {sides}")


def simulated_schwannoma_scores(pack: Pack, sequence: str) -> None:
    """A refusal counts as a miss where there is a tumour."""
    scores, refused, marked = (
        defaultdict(list),
        defaultdict[str, int](int),
        defaultdict[str, int](int),
    )
    missed_cm3 = []
    for group, exam in simulated_schwannomas.simulated_exams(pack, sequence == "t2"):
        result, truth = attempt("vs", {sequence: exam.image}), exam.mask
        refused[group.name] += isinstance(result, str)
        mask = truth * 0 if isinstance(result, str) else result.masks["schwannoma"]
        marked[group.name] += volume_cm3(mask) > 0
        scores[group.name].append(dice(mask, truth))
        if volume_cm3(truth) > 0.05:
            missed_cm3.append(0 if scores[group.name][-1] else round(volume_cm3(truth), 2))
    print(f"Of {len(missed_cm3)} over 0.05 cm³, these were missed:", [*filter(None, missed_cm3)])
    for name, values in scores.items():
        print(
            f"{name}: {len(values)} exams, {marked[name]} with a contour, {refused[name]} refused, "
            f"{np.count_nonzero(values)} right; Dice mean {np.mean(values):.3f}, median "
            f"{np.median(values):.3f}"
        )


def simulated_measure_scores(pack: Pack) -> None:
    rows = []
    for exam in simulated_schwannomas.measured_exams(pack):
        result, true = attempt("vs", {"t1c": exam.image}), exam.true_measures()
        if isinstance(result, str) or not result.found:
            print("Not drawn:", true)
            continue
        one = result.lesions["schwannoma"][0]
        found = (one.extrameatal_volume_cm3, one.extrameatal_diameter_mm, one.koos_grade)
        rows.append((true, found))
    truths, founds = np.array(rows, float).swapaxes(0, 1)
    errors, out = np.abs(founds - truths), truths[:, 2] > 1
    volumes, diameters = errors[out, 0] / truths[out, 0], errors[out, 1]
    print(
        f"{len(rows)} tumours: Koos exact in {(errors[:, 2] == 0).sum()}, off by two or more in "
        f"{(errors[:, 2] > 1).sum()}. Of {out.sum()} beyond the canal: diameter within 1 mm in "
        f"{(diameters <= 1).sum()} (median {np.median(diameters):.1f} mm), volume within 10% in "
        f"{(volumes <= 0.1).sum()} (median {np.median(volumes):.0%})."
    )


def simulated_cavity_scores(pack: Pack) -> None:
    """A refusal counts as a miss, and so does a cavity of which under a third is drawn."""
    rows = []
    for scans, truth in simulated_cavities.simulated_exams(pack):
        result = attempt("cavity", scans)
        mask = truth * 0 if isinstance(result, str) else result.masks["cavity"]
        true_cm3 = volume_cm3(truth)
        found = volume_cm3(mask & truth) > true_cm3 / 3
        rows.append((true_cm3, dice(mask, truth), volume_cm3(mask) / true_cm3 - 1, found))
    table = np.array(rows)
    for name, part in (("all", table), ("under 4 cm³", table[table[:, 0] < 4])):
        print(
            f"{name}: {len(part)} exams, {part[:, 3].sum():.0f} found; Dice median "
            f"{np.median(part[:, 1]):.3f}, mean {part[:, 1].mean():.3f}; volume error median "
            f"{np.median(part[:, 2]):+.1%}, median absolute {np.median(np.abs(part[:, 2])):.1%}"
        )


def organ_masks(image: sitk.Image) -> dict[str, sitk.Image]:
    extras = brainseg.Extras(organs=True)
    return brainseg.plan("cavity", image, {"core": image * 0}, extras=extras).masks


def show_means(scores: Mapping[str, list[float]]) -> None:
    for key, values in scores.items():
        print(
            f"{key}: {len(values)} exams, Dice {np.mean(values):.3f} ({min(values):.2f} to "
            f"{max(values):.2f})"
        )


def real_organs(data: Path, _: Path) -> None:
    scores = defaultdict(list)
    for case in sorted(data.glob("heads/ixi-test/*")):
        masks, labels = (
            organ_masks(read_image_file(case / "t1.nii.gz")),
            read_image_file(case / "labels.nii.gz"),
        )
        organs = organ_labels(labels, MUSE, pose_of(labels, MUSE)) % STORED_PASSAGE
        brainstem = image_of(
            (organs == Organ.BRAINSTEM).astype("uint8"), Grid.of(labels).to_patient
        )
        truths = {"brain": labels > 0, "brainstem": brainstem}
        truths |= {"hippocampus_l": labels == 48, "hippocampus_r": labels == 47}
        for key, truth in truths.items():
            scores[key].append(dice(masks.get(key, truth * 0), truth))
        print(case.name, {key: round(volume_cm3(mask), 2) for key, mask in masks.items()})
    show_means(scores)


def simulated_organ_scores(pack: Pack) -> None:
    """An organ that was left out counts as Dice 0."""
    scores, near = defaultdict(list), defaultdict(list)
    for image, truths in simulated_organs.simulated_exams(pack):
        masks = organ_masks(image)
        for key, truth in truths.items():
            kind, mask = key.removesuffix("_l").removesuffix("_r"), masks.get(key, truth * 0)
            scores[kind].append(dice(mask, truth))
            near[kind].append(compare(mask, truth, 2.0).surface_dice if key in masks else 0)
    show_means(scores)
    print(
        "Share of the surface within 2 mm:",
        {k: round(float(np.mean(v)), 3) for k, v in near.items()},
    )


REAL = {
    "organs": real_organs,
    "vs": real_schwannomas,
    "vs-t2": real_t2_schwannomas,
    "axis-orders": axis_orders,
}
SIMULATED: dict[str, Callable[[Pack], None]] = {
    "vs": partial(simulated_schwannoma_scores, sequence="t1c"),
    "vs-t2": partial(simulated_schwannoma_scores, sequence="t2"),
    "vs-measures": simulated_measure_scores,
    "cavity": simulated_cavity_scores,
    "organs": simulated_organ_scores,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    kinds = parser.add_subparsers(required=True, dest="kind")
    real, simulated = kinds.add_parser("real"), kinds.add_parser("simulated")
    real.add_argument("what", choices=REAL)
    real.add_argument("--data", type=Path, required=True)
    simulated.add_argument("what", choices=SIMULATED)
    simulated.add_argument("--pack", type=Path, required=True)
    simulated.add_argument("--split", choices=("validation", "test"), default="validation")
    options = parser.parse_args()
    if options.kind == "real":
        with tempfile.TemporaryDirectory() as scratch:
            REAL[options.what](options.data, Path(scratch))
    else:
        SIMULATED[options.what](Pack(options.pack, options.split, torch.device("cpu")))


if __name__ == "__main__":
    main()
