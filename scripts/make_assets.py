"""Rebuild the generated files that ship: the simulated exam, the icons and the terminology."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
import SimpleITK as sitk
import torch

from brainseg.evaluation.simulated_schwannomas import simulate_exam
from brainseg.simulation.chance import Chance
from brainseg.simulation.schwannoma import Tumour
from brainseg.tasks import CATEGORY, STRUCTURES, TERMINOLOGY, Code, Structure, get_task
from brainseg.training.pack import Pack
from brainseg.write.images import write_image

RESOURCES = Path(__file__).parents[1] / "Resources"


def schwannoma_sample(pack: Pack) -> None:
    """A painted label map, cropped behind the face, so that no one's scan is shipped."""
    pack.scans = []
    shape = min(pack.shapes, key=lambda shape: abs(shape.volume_cm3 - 2))
    tumours = [Tumour(shape, shape.volume_cm3)]
    image, truth = simulate_exam(
        pack, tumours, Chance((3, 2), pack.device), (0.9, 0.9, 1.2), (140, 120, 52)
    )
    image = sitk.Cast(sitk.Clamp(image / 4, upperBound=255), sitk.sitkUInt8)
    task = get_task("vs")
    write_image(image, task.sample("t1c"))
    write_image(truth, task.sample("truth"))
    draw_icon(image, truth, task.structures[0], "VestibularSchwannoma", 34)
    draw_icon(image, truth, task.structures[0], "BrainSeg", 55)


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

    types = [coded(s.code) | {"recommendedDisplayRGBValue": s.colour} for s in STRUCTURES.values()]
    content = {
        "SegmentationCategoryTypeContextName": TERMINOLOGY,
        "@schema": "https://raw.githubusercontent.com/qiicr/dcmqi/master/doc/segment-context-schema.json#",
        "SegmentationCodes": {"Category": [coded(CATEGORY) | {"showAnatomy": True, "Type": types}]},
    }
    (RESOURCES / "BrainSeg.term.json").write_text(json.dumps(content, indent=2) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pack", type=Path, default=Path("work/pack.npz"))
    schwannoma_sample(Pack(parser.parse_args().pack, "validation", torch.device("cpu")))
    terminology()
