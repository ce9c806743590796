"""The large organs at risk, and the barriers to a CTV, in one pass over the head."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import SimpleITK as sitk
import torch
from numpy.typing import NDArray

from brainseg.anatomy.atlas import Organ, Region
from brainseg.anatomy.regions import Anatomy
from brainseg.core import geometry
from brainseg.core.checksums import box_around
from brainseg.core.grids import Grid, Volume, image_of, values_on
from brainseg.core.masks import without_holes
from brainseg.networks.device import Runner
from brainseg.networks.model import Model
from brainseg.networks.tensors import blur, grid_points
from brainseg.planning.barriers import Barriers
from brainseg.planning.organs_input import organs_input

# In the standard frame, this holds the brain and the eyes.
_BOX_CENTRE, _BOX_MM = (0.0, -10.0, 30.0), np.array([156, 204, 168])
_COMPARTMENTS = [Organ.LEFT, Organ.RIGHT, Organ.CEREBELLUM, Organ.BRAINSTEM]
_PASSAGE_FROM = 0.4
# Lower down, a temporal lobe only lies against the brainstem, and the hemispheres do not join.
_MIDBRAIN_FROM_MM, _CALLOSUM_FROM_MM = 18, 30
_TRACTS_MM = (-22, -24, 28), (22, 10, 48)
# Of a whole organ. Less than this is out of view, blanked with the face, or badly drawn.
_LEAST_CM3 = {"brain": 850.0, "brainstem": 12.0, "eye_l": 4.0, "eye_r": 4.0}


@dataclass(frozen=True)
class Organs:
    """`probabilities` has a leading `Organ` axis, and then the passages."""

    grid: Grid
    probabilities: Volume
    seen: Volume
    anatomy: Anatomy

    @cached_property
    def _inside(self) -> Volume:
        """What both networks put within the dura. A deep cavity stays in, as it is enclosed."""
        coarse = np.nan_to_num(values_on(self.anatomy.intracranial, self.grid))
        tissue = self.probabilities[Organ.VENTRICLE : len(Organ)].sum(0)
        fine = tissue + self.probabilities[Organ.FLUID] + self.probabilities[Organ.CHIASM]
        near = blur(torch.from_numpy(coarse), (2, 2, 2)).numpy() > 0.03
        inside = np.maximum(np.minimum(fine, coarse), tissue * near)
        return largest_solid(blur(torch.from_numpy(inside), (0.9,) * 3).numpy() * self.seen)

    @cached_property
    def barriers(self) -> Barriers:
        """Fluid goes to the nearest compartment. What the image does not show stays open."""
        tissue = torch.from_numpy(self.probabilities[_COMPARTMENTS])
        # A temporal cavity can look like cerebellum, which would let its CTV through the tentorium.
        coarse = np.nan_to_num(values_on(self.anatomy.probability(Region.CEREBELLUM), self.grid))
        cerebellum = tissue[_COMPARTMENTS.index(Organ.CEREBELLUM)].numpy()
        cerebellum[:] = cerebellum * (coarse > 0.02) + (2 * coarse - 0.6).clip(0)
        nearness = tissue + blur(tissue, (1.2,) * 3) + 0.01 * blur(tissue, (8,) * 3)
        compartments = np.array(_COMPARTMENTS, np.uint8)[nearness.max(0).indices.numpy()]
        white = self.probabilities[-1] > _PASSAGE_FROM
        to_standard = np.linalg.inv(self.anatomy.atlas_to_patient) @ self.grid.to_patient
        height = to_standard[2, 3] + to_standard[2, 2] * np.arange(len(white))[:, None, None]
        midbrain = white & (height > _MIDBRAIN_FROM_MM)
        passages: dict[frozenset[int], NDArray[np.bool_]] = {
            frozenset((Organ.LEFT, Organ.RIGHT)): white & (height > _CALLOSUM_FROM_MM),
            frozenset((Organ.LEFT, Organ.BRAINSTEM)): midbrain,
            frozenset((Organ.RIGHT, Organ.BRAINSTEM)): midbrain,
            frozenset((Organ.CEREBELLUM, Organ.BRAINSTEM)): white,
        }
        ventricles = self.probabilities[Organ.VENTRICLE] > 0.5
        ventricles &= values_on(self.anatomy.probability(Region.VENTRICLE), self.grid) > 0.1
        places = grid_points(white.shape, to_standard, torch.device("cpu")).numpy()
        low, high = np.reshape(_TRACTS_MM, (2, 3, 1, 1, 1))
        tracts = ((places > low) & (places < high)).all(0)
        inside = (self._inside > 0.5) | (self.seen == 0)
        return Barriers(self.grid, inside, compartments, passages, ventricles, tracts)

    def at_risk(self) -> dict[str, sitk.Image]:
        """The probability of each large organ of which enough shows."""
        eyes, left = self.probabilities[Organ.EYE], np.arange(self.grid.size[0])
        left = left >= left.mean()
        maps = {
            "brain": self._inside,
            "brainstem": largest_solid(self.probabilities[Organ.BRAINSTEM]),
            "eye_l": largest_solid(eyes * left),
            "eye_r": largest_solid(eyes * ~left),
        }
        voxel_cm3 = self.grid.spacing[0] ** 3 / 1000
        return {
            key: image_of(values, self.grid.to_patient)
            for key, values in maps.items()
            if (values > 0.5).sum() * voxel_cm3 >= _LEAST_CM3[key]
        }


def find_organs(image: sitk.Image, anatomy: Anatomy, model: Model, run: Runner) -> Organs:
    spacing, multiple = model.card.spacing_mm, model.network.size_multiple
    scale = np.cbrt(np.linalg.det(anatomy.atlas_to_patient))
    size = (np.ceil(_BOX_MM * scale / spacing / multiple) * multiple).astype(int).tolist()
    centre = geometry.affine(np.eye(3), scale * np.array(_BOX_CENTRE))
    grid = Grid.centred(size, spacing, anatomy.pose @ centre)
    brain = anatomy.level(Region.CEREBRUM, Region.CEREBELLUM, Region.BRAINSTEM)
    relative = (values_on(image, grid) - anatomy.air_level) / brain
    to_standard = np.linalg.inv(anatomy.atlas_to_patient) @ grid.to_patient
    positions = grid_points(relative.shape, to_standard, torch.device("cpu"))
    output = run(model.network, organs_input(torch.from_numpy(np.nan_to_num(relative)), positions))
    output = output.contiguous()
    seen = (~np.isnan(relative)).astype(np.float32)
    probabilities = torch.cat([output[:-1].softmax(0), output[-1:].sigmoid()])
    torch.threshold_(probabilities, 1e-4, 0)  # denormal numbers would stall the CPU later
    return Organs(grid, probabilities.numpy() * seen, seen, anatomy)


def largest_solid(probability: Volume) -> Volume:
    """The largest part above a half, with its holes filled and its soft edge kept."""
    box, result = box_around(probability > 0.5), probability.copy()
    marked = probability[box] > 0.5
    parts = sitk.ConnectedComponent(image_of(marked.astype(np.uint8), np.eye(4)))
    solid = sitk.GetArrayFromImage(without_holes(sitk.RelabelComponent(parts) == 1))
    result[box] = np.where(solid == marked, probability[box], solid)
    return result
