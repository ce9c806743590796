"""Whole simulated heads with known organs. Every other one has a tumour or a cavity beside them."""

from collections.abc import Iterator

import numpy as np
import SimpleITK as sitk

from brainseg.core import geometry
from brainseg.core.grids import image_of
from brainseg.learning.simulation.canvas import Canvas
from brainseg.learning.simulation.pack import Pack
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.simulation.scanner import acquire
from brainseg.learning.simulation.small_organs import paint_small_organs

_SIZE = (168, 216, 168)
_PAIRED = ("eye", "lens", "optic_nerve", "hippocampus", "cochlea")


def simulated_exams(pack: Pack) -> Iterator[tuple[sitk.Image, dict[str, sitk.Image]]]:
    """Five of each of the pack's label maps, in 1 mm pixels and slices of 1 to 2 mm."""
    for seed, head in enumerate(5 * pack.label_maps):
        random = RandomSource((5, seed), pack.device)
        canvas = Canvas.centred(
            _SIZE, (1, 1, 1), geometry.affine(random.rotation(6), (0, -12, 28)), random
        )
        site = random.near((random.pick((-45, 45)), -30, 14), 5) if seed % 4 < 2 else None
        ideal, shares = paint_small_organs(head, head, [], canvas, lesion_at=site)
        image = acquire(ideal, canvas, random.uniform(1, 2), most_noise=0.08).numpy()
        left = (canvas.points[0] > 0).numpy()
        masks = {key: (share > 0.5).numpy() for key, share in shares.items()}
        truths = {f"{key}_l": masks[key] & left for key in _PAIRED}
        truths |= {f"{key}_r": masks[key] & ~left for key in _PAIRED} | {"chiasm": masks["chiasm"]}
        yield (
            image_of(image, np.eye(4)),
            {key: image_of(m.astype(np.uint8), np.eye(4)) for key, m in truths.items() if m.any()},
        )
