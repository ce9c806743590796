"""A label map's hippocampi, and the landmarks along which its visual pathway is painted."""

import numpy as np
import SimpleITK as sitk

from brainseg.core import geometry
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, image_of
from brainseg.learning.simulation.pack import Record
from brainseg.learning.simulation.tissues import Tissue
from brainseg.learning.training.label_schemes import LabelScheme

_LEAST_HIPPOCAMPUS_CM3 = 2.4
_USUAL_CHIASM = np.array([0.0, -29.0, 19.5])
# How far in front of the chiasm the optic canal ends and begins.
_CANAL_ENDS_MM = np.array([20.0, 11.0])


def small_organ_fields(labels: sitk.Image, scheme: LabelScheme, pose: Matrix) -> Record:
    grid, numbers = Grid.of(labels), sitk.GetArrayFromImage(labels).astype(int)
    fields: Record = {}
    smallest = min(np.count_nonzero(numbers == n) for n in scheme.hippocampi)
    if smallest * np.prod(grid.spacing) / 1000 > _LEAST_HIPPOCAMPUS_CM3:  # some labels have failed
        mask = image_of(np.isin(numbers, scheme.hippocampi).astype(np.float32), grid.to_patient)
        share = sitk.GetArrayFromImage(sitk.SmoothingRecursiveGaussian(mask, 1.0))
        fields["hippocampi"] = (255 * share.clip(0, 1)).astype(np.uint8)
    if Tissue.EYE not in scheme.tissues:
        return fields
    tissues, chiasm = scheme.tissue_table()[numbers], np.isin(numbers, scheme.chiasm)
    eyes, nerves, crossing = (
        geometry.apply(np.linalg.inv(pose) @ grid.to_patient, np.argwhere(mask)[:, ::-1])
        for mask in (tissues == Tissue.EYE, tissues == Tissue.NERVE, chiasm)
    )
    centre = crossing.mean(0) if len(crossing) > 50 else _USUAL_CHIASM
    landmarks = [centre]
    for side in (1, -1):
        own = nerves[(side * nerves[:, 0] > 0) & (nerves[:, 1] < centre[1] - 6)]
        line = np.vstack([own, np.tile(centre + (5 * side, -5, -1.5), (len(own) // 5, 1))])
        course = np.polynomial.polynomial.polyfit(line[:, 1], line, 2)
        canal = np.polynomial.polynomial.polyval(centre[1] - _CANAL_ENDS_MM, course).T
        landmarks += [np.median(eyes[side * eyes[:, 0] > 0], 0), *canal]
    in_orbit = nerves[:, 1] < centre[1] - _CANAL_ENDS_MM.mean()
    tissues[tissues == Tissue.NERVE] = np.where(in_orbit, Tissue.SOFT, Tissue.CSF)
    tissues[tissues == Tissue.EYE], tissues[chiasm] = Tissue.SOFT, Tissue.CSF
    return fields | {"bare_tissues": tissues, "pathway_landmarks": np.array(landmarks)}
