"""Score clicks on the real test scans: one click on each cavity, and five on each glioma."""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage

import brainseg
from brainseg.core.clicks import Click
from brainseg.core.findings import Point, point_of
from brainseg.core.grids import Volume
from brainseg.core.masks import cropped, mask_on, pieces_of, volume_cm3
from brainseg.learning.evaluation.metrics import dice
from brainseg.networks.device import Runner
from brainseg.tasks.result import Result
from brainseg.workflows.clicks.corrector import Corrector
from real_data import RealCase, real_cases

_RANDOM_CLICKS, _MOST_CLICKS = 3, 5


def depth_mm(mask: sitk.Image) -> Volume:
    """Below the surface, in the box around a mask."""
    padded = np.pad(sitk.GetArrayViewFromImage(mask), 1)
    return ndimage.distance_transform_edt(padded, mask.GetSpacing()[::-1])[1:-1, 1:-1, 1:-1]


def point_at(image: sitk.Image, flat_index: int) -> Point:
    index = np.unravel_index(flat_index, image.GetSize()[::-1])[::-1]
    return point_of(image.TransformIndexToPhysicalPoint([int(at) for at in index]))


def on_largest_error(key: str, mask: sitk.Image, truth: sitk.Image) -> Click:
    """At the deepest point of the largest connected error."""
    errors = []
    for adds, wrong in ((True, truth > mask), (False, mask > truth)):
        if volume_cm3(wrong):
            labels, (largest, *_) = pieces_of(cropped(wrong))
            errors.append((largest.volume_cm3, adds, cropped(labels == largest.label)))
    _, adds, error = max(errors, key=lambda each: each[0])
    return Click(key, point_at(error, int(depth_mm(error).argmax())), adds)


def cavity_scores(case: RealCase, result: Result, corrector: Corrector) -> list[float]:
    """From an empty draft: a click at the deepest point, and then at random inner ones."""
    truth = mask_on(result.exam.grid, case.truths["cavity"], "cavity")
    box = cropped(truth)
    depth = depth_mm(box).ravel()
    inner = np.random.default_rng(0).choice(np.flatnonzero(depth >= 2), _RANDOM_CLICKS)
    clicks = [Click("cavity", point_at(box, int(index))) for index in (depth.argmax(), *inner)]
    return [
        dice(corrector.follow({"cavity": truth * 0}, [click])["cavity"], truth) for click in clicks
    ]


def glioma_scores(case: RealCase, key: str, result: Result, corrector: Corrector) -> list[float]:
    truth, masks = mask_on(result.exam.grid, case.truths[key], key), dict(result.masks)
    scores, clicks = [dice(masks[key], truth)], list[Click]()
    for _ in range(_MOST_CLICKS):
        click = on_largest_error(key, masks[key], truth)
        masks |= corrector.follow(masks, [click], clicks)
        clicks.append(click)
        scores.append(dice(masks[key], truth))
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=["operated", "whole-head", "brats", "ucsf"])
    options = parser.parse_args()
    scores: dict[str, list[list[float]]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        for case in real_cases(options.data, Path(scratch)):
            if case.group not in options.only or not (keys := case.truths.keys() - {"enhancing"}):
                continue
            result = brainseg.segment(case.task, case.inputs)
            corrector = Corrector(result.task, result.exam, Runner(torch.device("cpu")))
            for key in sorted(keys):
                if key == "cavity":
                    scores[key].append(cavity_scores(case, result, corrector))
                else:
                    scores[key].append(glioma_scores(case, key, result, corrector))
                print(case.name, key, np.round(scores[key][-1], 3).tolist(), flush=True)
    for key, table in ((key, np.array(rows)) for key, rows in scores.items()):
        if key == "cavity":
            deepest = f"{table[:, 0].mean():.3f} (lowest {table[:, 0].min():.3f})"
            print(f"cavity, n = {len(table)}: deepest {deepest}, random {table[:, 1:].mean():.3f}")
        else:
            worse = np.diff(table) < -0.01
            print(
                f"{key}, n = {len(table)}: Dice after 0 to {_MOST_CLICKS} clicks "
                f"{table.mean(0).round(3).tolist()}; {worse.sum()} of {worse.size} made it worse"
            )


if __name__ == "__main__":
    main()
