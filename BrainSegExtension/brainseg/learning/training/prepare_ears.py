"""Both sides of a real thin T2, as records of a pack."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

from brainseg.anatomy import atlas
from brainseg.anatomy.atlas import Region
from brainseg.anatomy.head_finder import find_head
from brainseg.core import geometry
from brainseg.core.grids import Grid, values_on
from brainseg.io.image_file import read_image_file
from brainseg.learning.simulation.pack import Record
from brainseg.networks.device import Runner
from brainseg.planning.small_organs import EAR, crop_of

_STORED = Grid.centred((140, 130, 90), 0.6, geometry.affine(np.eye(3), (20, -3, -4)))


def ear_records(path: Path) -> list[Record]:
    """Each is placed by its cochlea, as the simulated tumours are."""
    image, run = read_image_file(path), Runner(torch.device("cpu"))
    mask = read_image_file(path.with_name(path.name.replace("-t2", "-tumour")))
    head, records = find_head(image, run, "T2"), []
    brain = head.level(Region.BRAINSTEM, Region.CEREBELLUM)
    for side, sign in atlas.SIDES.items():
        crop = crop_of(image, head, side, EAR, True, run)
        voxels = np.argwhere(crop.maps["cochlea"] > 0.5)[:, ::-1]
        cochlea = geometry.apply(crop.grid.to_patient, voxels).mean(0)
        axes = head.pose[:3, :3] * (sign, 1, 1)
        pose = geometry.affine(axes, cochlea - axes @ atlas.COCHLEA)
        grid = Grid(_STORED.size, pose @ _STORED.to_patient)
        values = np.nan_to_num((values_on(image, grid) - head.air_level) / brain).clip(0)
        tumour = np.nan_to_num(values_on(sitk.Cast(mask != 0, sitk.sitkFloat32), grid))
        records.append(
            {
                "volumes": np.stack([values, tumour]).astype(np.float16),
                "atlas_to_index": np.linalg.inv(_STORED.to_patient),
                "fluid": np.quantile(values, 0.985),
                "has_tumour": np.array(tumour[..., 45:].any()),
            }
        )
    return records
