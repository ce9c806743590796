"""What the numbers in the public label maps mean."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg.core import geometry
from brainseg.core.geometry import Matrix
from brainseg.core.grids import index_to_patient
from brainseg.learning.simulation.tissues import Tissue

# Centroids in the standard frame: brainstem, fourth ventricle, then the left and right
# cerebellum, thalamus, hippocampus, amygdala and putamen.
_PAIRED = [
    (22.4, 27.4, -9.2),
    (11.3, -4.9, 35.5),
    (24.0, -5.1, 18.2),
    (21.1, -22.7, 16.9),
    (24.2, -24.6, 34.4),
]
LANDMARKS = np.array(
    [(0, 0, 0), (0, 13.2, -3.2), *((side * x, y, z) for x, y, z in _PAIRED for side in (1, -1))]
)
# The posterior fossa counts most, since the canals are found from it.
LANDMARK_WEIGHTS = np.array([3.0, 3, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1])


@dataclass(frozen=True)
class LabelScheme:
    tissues: dict[Tissue, Sequence[int]]
    landmarks: Sequence[Sequence[int]]
    left: Sequence[int]
    right: Sequence[int]
    """Of the cerebrum. Labels in neither go to the nearer side."""
    commissural: Sequence[int]
    diencephalon: Sequence[int]
    chiasm: Sequence[int]
    hippocampi: Sequence[int]

    def tissue_table(self) -> NDArray[np.uint8]:
        """Numbers that are not listed are the small nuclei."""
        table = np.full(1000, Tissue.DEEP_GREY, np.uint8)
        for tissue, numbers in self.tissues.items():
            table[list(numbers)] = tissue
        return table


def pose_of(labels: sitk.Image, scheme: LabelScheme) -> Matrix:
    """From the standard frame to a label map's patient."""
    numbers = sitk.GetArrayViewFromImage(labels).astype(int)
    indices, values = np.argwhere(numbers)[:, ::-1], numbers[numbers != 0]
    centroids = np.array([indices[np.isin(values, group)].mean(0) for group in scheme.landmarks])
    places = geometry.apply(index_to_patient(labels), centroids)
    return geometry.fit_similarity(LANDMARKS, places, LANDMARK_WEIGHTS)


SYNTHSEG = LabelScheme(
    {
        Tissue.AIR: [0],
        Tissue.SKIN: [511],
        Tissue.SOFT: [507, 508],
        Tissue.MUCOSA: [509],
        Tissue.EYE: [506],
        Tissue.NERVE: [530],
        Tissue.BONE: [515],
        Tissue.MARROW: [516],
        Tissue.CORD: [512],
        Tissue.ARTERY: [502],
        Tissue.VEIN: [514],
        Tissue.CSF: [24],
        Tissue.VENTRICLE: [4, 5, 14, 15, 43, 44, 72],
        Tissue.CHOROID: [136, 137, 163, 164],
        Tissue.CORTEX: [3, 17, 18, 42, 53, 54],
        Tissue.WHITE: [2, 41, 85],
        Tissue.CEREBELLAR_CORTEX: [8, 47],
        Tissue.CEREBELLAR_WHITE: [7, 46],
        Tissue.BRAINSTEM: [16],
    },
    [[16], [15], [7, 8], [46, 47], [10], [49], [17], [53], [18], [54], [12], [51]],
    left=[2, 3, 10, 11, 12, 13, 17, 18, 26, 28],
    right=[41, 42, 49, 50, 51, 52, 53, 54, 58, 60],
    commissural=[2, 41],
    diencephalon=[28, 60],
    chiasm=[85],
    hippocampi=[17, 53],
)

MUSE = LabelScheme(
    {
        Tissue.AIR: [0],
        Tissue.CSF: [1, 46],
        Tissue.VENTRICLE: [4, 11, 49, 50, 51, 52],
        Tissue.CORTEX: [31, 32, 47, 48, *range(100, 208)],
        Tissue.WHITE: range(81, 96),
        Tissue.CEREBELLAR_CORTEX: [38, 39, 71, 72, 73],
        Tissue.CEREBELLAR_WHITE: [40, 41],
        Tissue.BRAINSTEM: [35],
    },
    [[35], [11], [39, 41], [38, 40], [60], [59], [48], [47], [32], [31], [58], [57]],
    left=[30, 32, 37, 48, 56, 58, 60, 62, 75, 82, 84, 86, 88, 90, 92, 94, *range(101, 208, 2)],
    right=[23, 31, 36, 47, 55, 57, 59, 61, 76, 81, 83, 85, 87, 89, 91, 93, *range(100, 208, 2)],
    commissural=[95],
    diencephalon=[61, 62],
    chiasm=[69],
    hippocampi=[48, 47],
)
