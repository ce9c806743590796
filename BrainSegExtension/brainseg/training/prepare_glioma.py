"""A labelled, skull-stripped glioma as a record of a pack."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

from brainseg import atlas
from brainseg.align.grids import Grid, in_lps_order, resample, values_on
from brainseg.align.head import find_head
from brainseg.atlas import Region
from brainseg.networks.card import BUNDLED_MODELS
from brainseg.networks.model import load_model
from brainseg.predict.device import Runner
from brainseg.read.image_file import read_image_file
from brainseg.simulation.brains import SEQUENCES, STORED_GLIOMA_LEVEL, Part
from brainseg.training.pack import Record

_BRATS_LABELS = {1: Part.NECROSIS, 2: Part.OEDEMA, 4: Part.ENHANCING}


def glioma_record(case: Path) -> Record:
    """The bundled anatomy model gives the pose, and the parts that a cavity must spare."""
    labels, *images = (
        in_lps_order(read_image_file(case / f"{name}.nii.gz")) for name in ("labels", *SEQUENCES)
    )
    grid = Grid.of(labels)
    anatomy = find_head(
        images[0], load_model(BUNDLED_MODELS / "anatomy"), Runner(torch.device("cpu")), case.name
    )
    scans = np.nan_to_num([values_on(image, grid) for image in images])
    scans *= (
        STORED_GLIOMA_LEVEL
        / np.array([np.median(scan[scan > 0]) for scan in scans])[:, None, None, None]
    )

    spared = anatomy.probability(Region.VENTRICLE, Region.CEREBELLUM, Region.BRAINSTEM)
    parts = (scans[0] > 0) * np.where(
        sitk.GetArrayFromImage(resample(spared, grid)) > 0.5, Part.SPARED, Part.BRAIN
    )
    numbers = sitk.GetArrayFromImage(labels)
    for number, part in _BRATS_LABELS.items():
        parts[numbers == number] = part

    healthy = scans[:, (parts < Part.OEDEMA) & (scans > 0).all(0)]
    t2 = healthy[SEQUENCES.index("t2")]
    atlas_to_index = np.linalg.inv(grid.to_patient) @ anatomy.atlas_to_patient
    core = np.argwhere(parts >= min(Part.NECROSIS, parts.max())).mean(0)[::-1]
    return {
        "scans": scans.round().clip(0, 255).astype(np.uint8),
        "parts": parts.astype(np.uint8),
        "atlas_to_index": atlas_to_index,
        "core_centre": atlas.apply(np.linalg.inv(atlas_to_index), core),
        "fluid": np.median(healthy[:, t2 > np.quantile(t2, 0.98)], axis=1) / STORED_GLIOMA_LEVEL,
    }
