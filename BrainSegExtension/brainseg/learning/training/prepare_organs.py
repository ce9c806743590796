"""A label map's organs, and the passages through which a glioma can leave one for another."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg.anatomy.atlas import Organ
from brainseg.core import geometry
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, image_of
from brainseg.learning.simulation.heads import STORED_PASSAGE
from brainseg.learning.simulation.tissues import Tissue
from brainseg.learning.training.label_schemes import LabelScheme

_PASSAGE_REACH_MM = 3.2
# In the standard frame: the midbrain's top, its half width, and where the hypothalamus begins.
_MIDBRAIN_TOP_MM, _MIDBRAIN_SIDE_MM, _MIDBRAIN_FRONT_MM = 25.0, 20.0, -17.0
_ORGAN_OF_TISSUE = {
    Tissue.EYE: Organ.EYE,
    Tissue.NERVE: Organ.OPTIC_NERVE,
    Tissue.CSF: Organ.FLUID,
    Tissue.VENTRICLE: Organ.VENTRICLE,
    Tissue.CHOROID: Organ.VENTRICLE,
    Tissue.CORTEX: Organ.LEFT,
    Tissue.DEEP_GREY: Organ.LEFT,
    Tissue.WHITE: Organ.LEFT,
    Tissue.CEREBELLAR_CORTEX: Organ.CEREBELLUM,
    Tissue.CEREBELLAR_WHITE: Organ.CEREBELLUM,
    Tissue.BRAINSTEM: Organ.BRAINSTEM,
}


def organ_labels(labels: sitk.Image, scheme: LabelScheme, pose: Matrix) -> NDArray[np.uint8]:
    """`Organ` values, plus STORED_PASSAGE where white matter joins two of them."""
    grid, numbers = Grid.of(labels), sitk.GetArrayFromImage(labels).astype(int)
    tissues = scheme.tissue_table()[numbers]
    organs = np.array([_ORGAN_OF_TISSUE.get(t, Organ.OUTSIDE) for t in Tissue], np.uint8)[tissues]
    organs[np.isin(numbers, scheme.chiasm)] = Organ.CHIASM

    def distance_to(mask: NDArray[np.bool_]) -> NDArray[np.float32]:
        image = image_of(mask.astype(np.uint8), grid.to_patient)
        return sitk.GetArrayFromImage(sitk.SignedMaurerDistanceMap(image, False, False, True))

    def numbered(group: Sequence[int]) -> NDArray[np.bool_]:
        return np.isin(numbers, group)

    left, right = numbered(scheme.left), numbered(scheme.right)
    if geometry.apply(np.linalg.inv(pose), grid.points()[left].mean(0))[0] < 0:
        raise ValueError("a label map's left hemisphere lies on its right")
    organs[(organs == Organ.LEFT) & (distance_to(right) < distance_to(left))] = Organ.RIGHT

    # The label maps count the peduncles as diencephalon. In radiotherapy they are brainstem.
    diencephalon = numbered(scheme.diencephalon)
    across, back, up = geometry.apply(np.linalg.inv(pose), grid.points()[diencephalon]).T
    midbrain = (up < _MIDBRAIN_TOP_MM) & (abs(across) < _MIDBRAIN_SIDE_MM)
    midbrain &= back > _MIDBRAIN_FRONT_MM
    organs[diencephalon] = np.where(midbrain, Organ.BRAINSTEM, organs[diencephalon])

    white, brainstem = numbered(scheme.commissural), organs == Organ.BRAINSTEM
    passage = np.zeros_like(white)
    for first, second in (
        (white & (organs == Organ.LEFT), white & (organs == Organ.RIGHT)),
        ((diencephalon & ~brainstem) | (tissues == Tissue.CEREBELLAR_WHITE), brainstem),
    ):
        to_first, to_second = distance_to(first), distance_to(second)
        touching = first & (to_second < 1.1 * max(grid.spacing))
        touching |= second & (to_first < 1.1 * max(grid.spacing))
        passage |= (first | second) & (distance_to(touching) < _PASSAGE_REACH_MM)
    return organs + STORED_PASSAGE * passage.astype(np.uint8)
