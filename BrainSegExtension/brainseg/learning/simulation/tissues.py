"""The tissues of a label map, and how bright each may be."""

from enum import IntEnum

import torch
from torch import Tensor

from brainseg.learning.simulation.randomness import RandomSource


class Tissue(IntEnum):
    """Ordered from the outside in, so that `>=` selects what lies within a layer."""

    AIR = 0
    # Real scans are labelled only inside the skull; these three say what is known of the rest.
    UNLABELLED_FAR = 1
    UNLABELLED_ORBIT = 2
    UNLABELLED_NEAR = 3
    SKIN = 4
    SOFT = 5
    MUCOSA = 6
    EYE = 7
    NERVE = 8
    BONE = 9
    MARROW = 10
    CORD = 11
    ARTERY = 12
    VEIN = 13
    CSF = 14
    VENTRICLE = 15
    CHOROID = 16
    CORTEX = 17
    DEEP_GREY = 18
    WHITE = 19
    CEREBELLAR_CORTEX = 20
    CEREBELLAR_WHITE = 21
    BRAINSTEM = 22


def t1_brightness(random: RandomSource, enhanced: bool) -> Tensor:
    """A brightness for each tissue on T1, with the hindbrain near 1."""
    draw = random.uniform
    grey, fluid = draw(0.72, 1.0), draw(0.1, 0.55)
    white = draw(1.0, 1.2)
    blood = draw(1.4, 3.2) if enhanced and random.happens(0.9) else draw(0.2, 1.1)
    return _table(random, grey, white, fluid, {
        Tissue.VEIN: blood,
        Tissue.ARTERY: draw(1.2, 3.5) if random.happens(0.7) else draw(0.05, 1.0),
        Tissue.CHOROID: draw(1.1, 2.4) if enhanced else draw(0.5, 0.9),
        Tissue.MUCOSA: draw(1.0, 2.5) if enhanced else draw(0.5, 1.0),
    })  # fmt: skip


def any_brightness(random: RandomSource) -> Tensor:
    """Brightness as on T2, FLAIR or no real sequence, so that shape matters more than contrast."""
    draw = random.uniform
    fluid = draw(1.5, 3.0) if random.happens(0.6) else draw(0.05, 0.5)
    others = (Tissue.VEIN, Tissue.ARTERY, Tissue.CHOROID, Tissue.MUCOSA)
    return _table(random, draw(0.9, 1.4), draw(0.6, 1.0), fluid, {t: draw(0, 2) for t in others})


def t2_brightness(random: RandomSource, fluid_suppressed: bool) -> Tensor:
    """A brightness for each tissue on T2, or on FLAIR."""
    draw = random.uniform
    fluid = draw(0.15, 0.5) if fluid_suppressed else draw(2.0, 3.0)
    rest = {
        Tissue.VEIN: draw(0.1, 0.9),
        Tissue.ARTERY: 0.1,
        Tissue.CHOROID: draw(0.9, 1.5),
        Tissue.MUCOSA: 1.5,
    }
    return _table(random, draw(1.05, 1.3), draw(0.75, 0.95), fluid, rest)


def thin_t2_brightness(random: RandomSource) -> Tensor:
    """As on CISS, FIESTA or a thin spin echo: fluid outshines a brain with little contrast."""
    draw = random.uniform
    fluid = draw(2.0, 4.6)
    return _table(random, draw(0.98, 1.25), draw(0.8, 1.0), fluid, {
        Tissue.VEIN: random.log_uniform(0.15, 2.8),
        Tissue.ARTERY: draw(0.05, 0.6) if random.happens(0.8) else draw(1, 2.5),
        Tissue.CHOROID: draw(1.1, 0.8 * fluid),
        Tissue.MUCOSA: draw(0.8, 2),
    })  # fmt: skip


def _table(
    random: RandomSource, grey: float, white: float, fluid: float, rest: dict[Tissue, float]
) -> Tensor:
    draw = random.uniform
    values = rest | {
        Tissue.SKIN: draw(0.5, 2.2),
        Tissue.SOFT: draw(0.5, 1.2),
        Tissue.EYE: fluid * draw(0.8, 1.3),
        Tissue.NERVE: draw(0.7, 1.1),
        Tissue.BONE: draw(0.03, 0.35),
        Tissue.MARROW: random.log_uniform(0.4, 2.8),
        Tissue.CORD: white * draw(0.85, 1.0),
        Tissue.CSF: fluid * draw(0.9, 1.25),
        Tissue.VENTRICLE: fluid,
        Tissue.CORTEX: grey * draw(0.85, 1.0),
        Tissue.DEEP_GREY: (grey + white) / 2 * draw(0.9, 1.05),
        Tissue.WHITE: white * draw(0.95, 1.08),
        Tissue.CEREBELLAR_CORTEX: grey * draw(0.97, 1.08),
        Tissue.CEREBELLAR_WHITE: white,
        Tissue.BRAINSTEM: white * draw(0.92, 1.02),
    }
    return torch.tensor([values.get(tissue, 0.0) for tissue in Tissue], device=random.device)
