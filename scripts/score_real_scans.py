"""Score a model on every real test set, case by case, and draw a contact sheet."""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import astuple, dataclass, fields
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import SimpleITK as sitk

import brainseg
from brainseg.anatomy.lesions import expected_dice
from brainseg.core import geometry
from brainseg.core.grids import Grid, Mask, Volume, in_lps_order, resample
from brainseg.core.masks import volume_cm3, without_holes
from brainseg.io.tables import write_csv
from brainseg.learning.evaluation.metrics import dice
from real_data import RealCase, real_cases

_DOUBTS = ("uncertain", "no_cavity")
_PICTURE_MM = 110


@dataclass(frozen=True)
class Row:
    group: str
    case: str
    structure: str
    dice: float
    drawn_cm3: float
    true_cm3: float
    share_in_gtv: float | None
    expected_dice: float
    is_doubted: bool
    findings: str


@dataclass(frozen=True)
class Picture:
    title: str
    grey: Volume
    truth: Mask
    drawn: Mask


def scored(case: RealCase, model: Path | None) -> Iterator[tuple[Row, Picture | None]]:
    result = brainseg.segment(case.task, case.inputs, model=model if case.task != "vs" else None)
    grid, codes = result.exam.grid, " ".join(dict.fromkeys(f.code for f in result.findings))
    for key in (*case.truths, *case.absent):
        mask = result.masks.get(key, grid.blank())
        truth = resample(case.truths.get(key, grid.blank()), grid, sitk.sitkNearestNeighbor)
        in_gtv = None
        if key == "cavity" and key in case.truths:
            gtv = without_holes(mask | result.masks["core"])
            in_gtv = volume_cm3(gtv & truth) / volume_cm3(truth)
        doubted = any(f.code in _DOUBTS and f.structure == key for f in result.findings)
        expected = expected_dice(result.probabilities.get(key, mask))
        score, volumes = dice(mask, truth), (volume_cm3(mask), volume_cm3(truth))
        row = Row(case.group, case.name, key, score, *volumes, in_gtv, expected, doubted, codes)
        image = result.aligned["flair" if key == "flair" else "t1c"]
        title = f"{case.name[-16:]} {key} {score:.2f}"
        yield row, picture(title, image, truth, mask) if any(volumes) else None


def picture(title: str, image: sitk.Image, truth: sitk.Image, mask: sitk.Image) -> Picture:
    """The axial slice on which the two disagree most."""
    truth, mask = in_lps_order(truth), in_lps_order(mask)
    wrong = sitk.GetArrayFromImage(truth != mask)
    z = int(wrong.sum((1, 2)).argmax())
    y, x = np.argwhere(sitk.GetArrayFromImage(truth | mask).any(0)).mean(0)
    centre = truth.TransformContinuousIndexToPhysicalPoint((x, y, z))
    axes = np.reshape(truth.GetDirection(), (3, 3))
    plane = Grid.centred((2 * _PICTURE_MM, 2 * _PICTURE_MM, 1), 0.5, geometry.affine(axes, centre))
    grey, true, drawn = (
        sitk.GetArrayFromImage(resample(each, plane, pixel_type=sitk.sitkFloat32))[0]
        for each in (image, truth, mask)
    )
    return Picture(title, grey, true > 0.5, drawn > 0.5)


def draw_sheet(pictures: list[Picture], path: Path) -> None:
    columns = 7
    rows = -(-len(pictures) // columns)
    figure, panels = plt.subplots(
        rows, columns, figsize=(2.6 * columns, 2.75 * rows), squeeze=False
    )
    for axes in panels.ravel():
        axes.axis("off")
    for axes, each in zip(panels.ravel(), pictures, strict=False):
        axes.imshow(each.grey, cmap="gray", vmax=np.quantile(each.grey, 0.995))
        for outline, colour in ((each.truth, "lime"), (each.drawn, "red")):
            axes.contour(outline, [0.5], colors=colour, linewidths=0.6)
        axes.set_title(each.title, size=9)
    figure.suptitle("Green: the reference. Red: BrainSeg.", y=1)
    figure.tight_layout(pad=0.3)
    figure.savefig(path, dpi=90)


def summarise(rows: list[Row]) -> None:
    for group, key in dict.fromkeys((row.group, row.structure) for row in rows):
        own = [row for row in rows if (row.group, row.structure) == (group, key)]
        if scores := [row.dice for row in own if row.true_cm3]:
            spread = f"{min(scores):.2f} to {max(scores):.2f}"
            print(f"{group}, {key}: mean Dice {np.mean(scores):.3f} ({spread}; n = {len(scores)})")
        if absent := [row.drawn_cm3 > 0 for row in own if not row.true_cm3]:
            print(f"{group}, {key}: marked in {sum(absent)} of {len(absent)} that have none")
    present = [row for row in rows if row.true_cm3]
    for title, part in (
        ("under 0.7", [row for row in present if row.dice < 0.7]),
        ("over 0.85", [row for row in present if row.dice > 0.85]),
    ):
        print(f"Dice {title}: {sum(row.is_doubted for row in part)} of {len(part)} are doubted")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("work/real"))
    parser.add_argument("--model", type=Path, help="a glioma model, instead of the bundled one")
    parser.add_argument("--only", nargs="+", metavar="GROUP")
    options = parser.parse_args()
    rows, pictures = [], []
    with tempfile.TemporaryDirectory() as scratch:
        for case in real_cases(options.data, Path(scratch)):
            for row, shown in (
                scored(case, options.model) if case.group in (options.only or [case.group]) else ()
            ):
                rows.append(row)
                pictures += [shown] if shown else []
                if row.true_cm3 or row.drawn_cm3:
                    in_gtv = (
                        f", {row.share_in_gtv:.0%} in the GTV"
                        if row.share_in_gtv is not None
                        else ""
                    )
                    volumes = f"{row.drawn_cm3:.1f} for {row.true_cm3:.1f} cm³{in_gtv}"
                    print(
                        f"{row.case}, {row.structure}: {row.dice:.3f}, {volumes}. {row.findings}",
                        flush=True,
                    )
    write_csv(options.out / "scores.csv", [each.name for each in fields(Row)], map(astuple, rows))
    draw_sheet(pictures, options.out / "contact-sheet.png")
    summarise(rows)


if __name__ == "__main__":
    main()
