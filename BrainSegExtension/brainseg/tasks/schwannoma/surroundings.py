"""Find the canal's opening, the brainstem and the cochlea on one side."""

import numpy as np

from brainseg.anatomy import atlas
from brainseg.core import geometry
from brainseg.core.geometry import Matrix
from brainseg.core.surroundings import BRAINSTEM, COCHLEA, Surroundings
from brainseg.networks.device import Runner
from brainseg.planning.organs import largest_solid
from brainseg.planning.small_organs import EAR, Crop, crop_of, whole_cochlea
from brainseg.tasks.exam import AlignedExam

_FACE_REACH_MM = 10.0
_LEAST_FACE_VOXELS = 60


def surroundings_of(exam: AlignedExam, side: str, run: Runner) -> Surroundings | None:
    """None if the face of the petrous bone cannot be made out."""
    head = exam.anatomy
    crop = crop_of(exam.images[exam.reference], head, side, EAR, exam.reference == "t2", run)
    cochlea = whole_cochlea(crop.maps["cochlea"], crop.grid) > 0.5
    labels = (BRAINSTEM * (largest_solid(crop.maps["pons"]) > 0.5)).astype(np.uint8)
    labels[cochlea] = COCHLEA
    mirrored = np.multiply([atlas.CANAL_OPENING, atlas.COCHLEA], (atlas.SIDES[side], 1, 1))
    opening, usual_cochlea = geometry.apply(head.atlas_to_patient, mirrored)
    points = crop.grid.points()
    if cochlea.any():  # it places the canal better than the head's pose does
        opening = opening + points[cochlea].mean(0) - usual_cochlea
    plane = _face_of_bone(crop, points, opening)
    return None if plane is None else Surroundings.of(labels, crop.grid.to_patient, plane)


def _face_of_bone(crop: Crop, points: Matrix, opening: Matrix) -> Matrix | None:
    """The network's output rises evenly across the face, so a linear fit gives its plane."""
    bone = crop.maps["petrous_bone"]
    face = (np.abs(bone - 0.5) < 0.4) & (np.linalg.norm(points - opening, axis=-1) < _FACE_REACH_MM)
    if face.sum() < _LEAST_FACE_VOXELS:
        return None
    places = np.column_stack([points[face], np.ones(face.sum())])
    plane = np.linalg.lstsq(places, bone[face] - 0.5, rcond=None)[0]
    return np.asarray(plane / np.linalg.norm(plane[:3]))
