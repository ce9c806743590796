"""Where the internal auditory canals lie in a head."""

import numpy as np

from brainseg.anatomy import atlas
from brainseg.anatomy.regions import Anatomy
from brainseg.core import geometry
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid

_MARGIN_MM = 4.0


def canal_line(head: Anatomy, side: str) -> Matrix:
    """Points from the canal's opening to its far end."""
    line = np.linspace(atlas.CANAL_OPENING, atlas.CANAL_FUNDUS, 5) * (atlas.SIDES[side], 1, 1)
    return geometry.apply(head.atlas_to_patient, line)


def shows_canal(head: Anatomy, grid: Grid, side: str) -> bool:
    around = canal_line(head, side).mean(0) + _MARGIN_MM * np.vstack([np.eye(3), -np.eye(3)])
    return bool(grid.contains(around).all())
