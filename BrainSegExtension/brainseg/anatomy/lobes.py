"""A place in the head, in words."""

import numpy as np

from brainseg.anatomy import atlas
from brainseg.core import geometry
from brainseg.core.geometry import Matrix, Vector

# Cluster centres of each region in the 30 IXI training heads, on the left of the standard frame.
# The nearest one names the region of 90% of the brain's voxels in the six IXI test heads.
_CENTRES: dict[str, list[Vector]] = {
    "frontal lobe": [
        (12, -75, 35), (12, -54, 67), (14, -48, 28), (14, -30, 83), (14, 5, 80), (15, -19, 63),
        (16, -77, 58), (35, -46, 66), (35, -36, 41), (35, -12, 74), (37, -63, 41), (46, -24, 53),
    ],
    "occipital lobe": [(12, 47, 23), (12, 65, 39), (13, 67, 12), (34, 54, 14), (34, 55, 42)],
    "parietal lobe": [
        (12, 19, 56), (12, 47, 58), (15, 32, 78), (28, 1, 48), (36, 15, 72), (36, 40, 59),
        (49, 21, 55), (51, -2, 53),
    ],
    "temporal lobe": [
        (16, 30, 32), (26, -18, 10), (30, 7, 22), (37, -38, 9), (43, 28, 13), (44, 34, 35),
        (50, -16, 19), (54, 8, 28),
    ],
    "cerebellum": [(10, 27, 5), (15, 24, -21), (18, 47, -10), (23, 8, -5), (39, 27, -10)],
    "brainstem": [(4, 2, -12), (7, -6, 16)],
    "deep grey matter": [(14, -7, 36), (16, -29, 39)],
    "insula": [(33, -37, 34), (35, -13, 36)],
    "cerebellopontine angle": [atlas.CANAL_OPENING, atlas.CANAL_FUNDUS],
}  # fmt: skip


def side_at(standard_to_patient: Matrix, point: Vector) -> str:
    return "left" if geometry.apply(np.linalg.inv(standard_to_patient), point)[0] > 0 else "right"


def place_at(standard_to_patient: Matrix, point: Vector) -> str:
    """The side and the nearest region, as in "left frontal lobe"."""
    x, y, z = geometry.apply(np.linalg.inv(standard_to_patient), point)
    distances = {
        region: np.linalg.norm(np.subtract(centres, (abs(x), y, z)), axis=1).min()
        for region, centres in _CENTRES.items()
    }
    return f"{side_at(standard_to_patient, point)} {min(distances, key=distances.__getitem__)}"
