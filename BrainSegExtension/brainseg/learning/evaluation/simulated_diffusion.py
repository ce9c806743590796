"""A painted glioblastoma whose p and q regions are known."""

import numpy as np
import SimpleITK as sitk
import torch

from brainseg.core import geometry
from brainseg.core.geometry import Vector
from brainseg.core.grids import image_of
from brainseg.learning.evaluation.simulated_cavities import head_canvas
from brainseg.learning.simulation.brains import healthy_brain
from brainseg.learning.simulation.glioma_scenes import Scene, scanned
from brainseg.learning.simulation.heads import Head
from brainseg.learning.simulation.randomness import RandomSource
from brainseg.learning.simulation.tissues import Tissue
from brainseg.networks.tensors import blur

# p and q in 10⁻³ mm²/s.
_FLUID, _GREY, _WHITE = (4.8, 0.25), (1.45, 0.2), (1.25, 0.55)
_OF_TISSUE = (
    dict.fromkeys((Tissue.CSF, Tissue.VENTRICLE, Tissue.CHOROID), _FLUID)
    | dict.fromkeys((Tissue.CORTEX, Tissue.DEEP_GREY, Tissue.CEREBELLAR_CORTEX), _GREY)
    | dict.fromkeys((Tissue.WHITE, Tissue.CEREBELLAR_WHITE, Tissue.BRAINSTEM), _WHITE)
)


def glioblastoma_exam(
    head: Head, random: RandomSource, centre: Vector
) -> tuple[dict[str, sitk.Image], dict[str, sitk.Image]]:
    """T1c, FLAIR, p and q in 3 mm slices, and the true masks.

    q is low to 3 mm past the core, and p is high to 5 mm past the FLAIR abnormality.
    """
    canvas = head_canvas(random)
    brain = healthy_brain(head, head, canvas)
    labels = head.labels(canvas)
    depth = canvas.warped(1.5, 14).ellipsoid_depth(centre, (16, 19, 17), random.rotation(30))
    oedema_depth = depth + 7 + 1.5 * canvas.field(16)
    tissue = (blur((labels >= Tissue.CORTEX).float(), (1, 1, 1)) > 0.5) * (
        1 - brain.ventricle - brain.hindbrain
    )
    core = canvas.filled(depth) * (labels >= Tissue.CSF)
    necrosis = canvas.filled(depth - 5 + 2 * canvas.field(5)) * core
    shares = {
        "flair": torch.maximum(canvas.filled(oedema_depth) * tissue, core),
        "core": core,
        "p": torch.maximum(canvas.filled(oedema_depth + 5) * tissue, core),
        "q": torch.maximum(canvas.filled(depth + 3) * tissue, core),
    }
    for share, colour in (
        (shares["flair"], [0.8, 0.8, 1.7, 1.7]),
        (core, [2, 0.8, 1.5, 1.5]),
        (necrosis, [0.8, 0.7, 2, 1.4]),
    ):
        brain = brain.painted(
            share, share.new_tensor(colour)[:, None, None, None] * (1 + 0.12 * canvas.field(4))
        )
    images = scanned(Scene(brain, 0 * core, canvas, False), [True, False, False, True], 3).images
    t1c, _, _, flair = images * canvas.filled(brain.depth_mm + 3)

    p, q = head.painted(
        canvas, torch.tensor([_OF_TISSUE.get(tissue, (0, 0)) for tissue in Tissue]).T
    )
    p = (
        p.lerp(p.new_tensor(1.85), shares["p"])
        .lerp(p.new_tensor(2.2), shares["flair"])
        .lerp(p.new_tensor(3), necrosis)
    )
    q = q.lerp(q.new_tensor(0.15), shares["q"])
    p, q = (
        blur(values, (0.7, 0.7, 0.7)) * (1 + 0.05 * random.noise(values.shape)) for values in (p, q)
    )

    def stored(values: torch.Tensor, kind: type) -> sitk.Image:
        return image_of(
            values[::2].numpy().round().astype(kind),
            geometry.affine(np.diag([1.5, 1.5, 3]), (-87, -105, -80)),
        )

    scans = {"t1c": 200 * t1c, "flair": 200 * flair, "p": 1000 * p, "q": 1000 * q}
    return {name: stored(values, np.int16) for name, values in scans.items()}, {
        name: stored(share, np.uint8) for name, share in shares.items()
    }
