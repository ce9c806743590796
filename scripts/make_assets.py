"""Rebuild the generated files that ship: the simulated exams, the icons and the terminology."""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import SimpleITK as sitk
import torch

from brainseg.core.structures import STRUCTURES, TERMINOLOGY, Code, Structure, structure_for
from brainseg.io.image_writing import write_image
from brainseg.learning.evaluation.simulated_cavities import as_exam, head_canvas
from brainseg.learning.evaluation.simulated_diffusion import glioblastoma_exam
from brainseg.learning.evaluation.simulated_schwannomas import simulate_exam
from brainseg.learning.simulation.brains import healthy_brain
from brainseg.learning.simulation.cavity import Extent, Resection, resect
from brainseg.learning.simulation.glioma_scenes import Scene
from brainseg.learning.simulation.pack import Pack
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.simulation.schwannoma import Tumour
from brainseg.tasks.registry import get_task

RESOURCES = Path(__file__).parents[1] / "Resources"


def schwannoma_sample(pack: Pack) -> None:
    """A painted label map, cropped behind the face, so that no one's scan is shipped."""
    pack.scans = []
    shape = sorted(pack.shapes, key=lambda shape: abs(shape.volume_cm3 - 2))[4]
    tumours = [Tumour(shape, shape.volume_cm3)]
    exam = simulate_exam(
        pack, tumours, RandomSource((3, 8), pack.device), (0.9, 0.9, 1.2), (140, 120, 52)
    )
    image, truth = exam.image, exam.mask
    save_sample("vs", {"t1c": image}, truth)
    task = get_task("vs")
    draw_icon(image, truth, task.structures[0], "VestibularSchwannoma", 34)
    draw_icon(image, truth, task.structures[0], "BrainSeg", 55)


def cavity_sample(pack: Pack) -> None:
    """A painted label map, stripped to the skull so that it has no face."""
    random = RandomSource((3, 6), pack.device)
    canvas = head_canvas(random)
    brain = healthy_brain(pack.label_maps[1], pack.label_maps[1], canvas)
    brain, cavity = resect(brain, Resection(np.array([36.0, -28, 50]), Extent.ROUND), canvas)
    scans, truth = as_exam(
        Scene(replace(brain, stripped=True), cavity, canvas, True), [True] * 4, 2
    )
    save_sample("cavity", scans, truth)
    draw_icon(scans["t1c"], truth, get_task("cavity").structures[0], "ResectionCavity", 32)


def dti_sample(pack: Pack) -> None:
    scans, truths = glioblastoma_exam(
        pack.label_maps[0], RandomSource((3, 3), pack.device), (34, -22, 50)
    )
    task = get_task("gbm-dti")
    for name in ("p", "q"):
        write_image(sitk.Cast(scans.pop(name) // 20 * 20, sitk.sitkInt16), task.sample(name))
        write_image(truths[name], task.sample(f"truth-{name}"))
    save_sample(task.key, scans, truths["flair"])
    draw_icon(scans["t1c"], truths["p"], STRUCTURES["p"], "GbmDti", 32)


def save_sample(task: str, scans: dict[str, sitk.Image], truth: sitk.Image) -> None:
    for name, image in scans.items():
        small = sitk.Cast(sitk.Clamp(image / 4, upperBound=255), sitk.sitkUInt8)
        write_image(small, get_task(task).sample(name))
    write_image(truth, get_task(task).sample("truth"))


def draw_icon(
    image: sitk.Image, mask: sitk.Image, structure: Structure, name: str, reach: int
) -> None:
    values, inside = sitk.GetArrayFromImage(image), sitk.GetArrayFromImage(mask)
    z = inside.sum((1, 2)).argmax()
    y, x = (float(indices.mean()) for indices in inside[z].nonzero())
    figure = plt.figure(figsize=(1, 1), dpi=128, facecolor="black")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(x - reach, x + reach), ylim=(y + reach, y - reach))
    axes.imshow(values[z], cmap="gray", interpolation="bicubic", vmax=values[z].max() * 0.8)
    axes.contour(inside[z], [0.5], colors=[[channel / 255 for channel in structure.colour]])
    axes.axis("off")
    figure.savefig(RESOURCES / "Icons" / f"{name}.png")


def terminology() -> None:
    def coded(code: Code) -> dict[str, object]:
        return {
            "CodeMeaning": code.meaning,
            "CodingSchemeDesignator": code.scheme,
            "CodeValue": code.value,
        }

    types: dict[Code, dict[Code, dict[str, object]]] = {}
    for s in [*STRUCTURES.values(), structure_for("other")]:
        entry = coded(s.code) | {"recommendedDisplayRGBValue": s.colour}
        types.setdefault(s.category, {}).setdefault(s.code, entry)
    categories = [
        coded(category) | {"showAnatomy": True, "Type": list(entries.values())}
        for category, entries in types.items()
    ]
    content = {
        "SegmentationCategoryTypeContextName": TERMINOLOGY,
        "@schema": "https://raw.githubusercontent.com/qiicr/dcmqi/master/doc/segment-context-schema.json#",
        "SegmentationCodes": {"Category": categories},
    }
    (RESOURCES / "BrainSeg.term.json").write_text(json.dumps(content, indent=2) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pack", type=Path, default=Path("work/schwannoma/pack.npz"))
    heads = Pack(parser.parse_args().pack, "validation", torch.device("cpu"))
    schwannoma_sample(heads)
    cavity_sample(heads)
    dti_sample(heads)
    terminology()
