"""What lies around one internal auditory canal. With it, an edited tumour is measured anew."""

import base64
import math
import zlib
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from brainseg.core.errors import BrainSegError
from brainseg.core.geometry import Matrix

BRAINSTEM, COCHLEA = 1, 2
_MOST_VOXELS = 2_000_000


@dataclass(frozen=True)
class Surroundings:
    size: tuple[int, ...]
    to_patient: list[list[float]]
    packed_labels: str
    opening: list[float]
    """A plane, whose product with (x, y, z, 1) in LPS is the millimetres into the bone."""

    @staticmethod
    def of(labels: NDArray[np.uint8], to_patient: Matrix, opening: Matrix) -> "Surroundings":
        packed = base64.b64encode(zlib.compress(labels.tobytes(), 9)).decode()
        return Surroundings(
            labels.shape[::-1], to_patient.round(5).tolist(), packed, opening.round(5).tolist()
        )

    @property
    def labels(self) -> NDArray[np.uint8]:
        try:
            most = min(math.prod(self.size) + 1, _MOST_VOXELS)
            content = zlib.decompressobj().decompress(base64.b64decode(self.packed_labels), most)
            return np.frombuffer(content, np.uint8).reshape(self.size[::-1])
        except (ValueError, zlib.error) as error:
            raise BrainSegError("The result's record of a canal is damaged.") from error

    def depth_in_bone(self, points: Matrix) -> Matrix:
        return np.asarray(points @ self.opening[:3] + self.opening[3])

    def moved(self, motion: Matrix) -> "Surroundings":
        return replace(
            self,
            to_patient=(motion @ self.to_patient).tolist(),
            opening=(self.opening @ np.linalg.inv(motion)).tolist(),
        )
