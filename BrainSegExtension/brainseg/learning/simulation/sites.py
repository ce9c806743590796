"""Where in the standard frame a tumour or an operation may lie."""

import numpy as np

from brainseg.core.geometry import Matrix
from brainseg.learning.simulation.randomness import RandomSource

CEREBRUM_CENTRE = np.array([0.0, -5.0, 38.0])
_CEREBRUM_RADII = np.array([66.0, 84.0, 58.0])


def outward_from(site: Matrix) -> Matrix:
    """The unit vector from the middle of the cerebrum through a site."""
    return np.asarray((site - CEREBRUM_CENTRE) / np.linalg.norm(site - CEREBRUM_CENTRE))


def random_site(random: RandomSource) -> Matrix:
    """Somewhere in the outer cerebrum, often the temporal lobe."""
    if random.happens(0.25):
        return random.near((random.pick((-45, 45)), -20, 11), (7, 16, 7))
    direction = random.rotation(120)[:, 0]
    direction[2] = max(direction[2], -0.3)
    site = CEREBRUM_CENTRE + _CEREBRUM_RADII * direction * random.uniform(0.55, 0.95)
    site[0] = np.copysign(max(abs(site[0]), 9), site[0])
    return np.asarray(site)


def random_pole(random: RandomSource) -> Matrix:
    """Where a lobe can be taken off: mostly the temporal pole, else the frontal or any surface."""
    side = random.pick((-1, 1))
    if random.happens(0.5):
        return random.near((40 * side, -36, 2), (5, 9, 5))
    if random.happens(0.4):
        return random.near((22 * side, -76, 48), (6, 5, 12))
    return CEREBRUM_CENTRE + 1.2 * (random_site(random) - CEREBRUM_CENTRE)


def random_cerebellar_site(random: RandomSource) -> Matrix:
    return random.near((random.pick((-22, 22)), 38, -8), (9, 6, 5))


def random_decoy_site(random: RandomSource) -> Matrix:
    """Where fluid or dark bone can pass for a cavity: ventricles, cisterns and the skull base."""
    side = random.pick((-1, 1))
    places = [(22 * side, 15, 35), (12 * side, -35, 45), (38 * side, -15, -8), (0, 40, -20)]
    places += [(38 * side, -40, 15), (0, 10, 20), (15 * side, -70, 20), (15 * side, 0, 90)]
    return random.near(random.pick(places), 8)
