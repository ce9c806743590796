"""Heads to simulate in: label maps that get painted, and real scans."""

from dataclasses import dataclass

import torch
from torch import Tensor

from brainseg.core.geometry import Matrix
from brainseg.learning.simulation.canvas import Canvas, covering
from brainseg.learning.simulation.tissues import Tissue
from brainseg.networks.tensors import sample

# Real scans are stored in 8 bits, with the hindbrain at this value.
STORED_BRAIN_LEVEL = 64
# Added to an `Organ` label where white matter joins two organs.
STORED_PASSAGE = 16


@dataclass(frozen=True)
class Head:
    tissues: Tensor
    scan: Tensor | None
    atlas_to_index: Matrix
    voxel_mm: float
    organs: Tensor | None = None
    hippocampi: Tensor | None = None
    """Their share of each voxel, in 255ths."""
    bare_tissues: Tensor | None = None
    """Of a label map: its tissues without the visual pathway, which is painted finer."""
    pathway_landmarks: Matrix | None = None

    def labels(self, canvas: Canvas, stored: Tensor | None = None) -> Tensor:
        """The tissues, or any other labels that are stored on their grid."""
        box, indices = self._covering(canvas)
        stored = self.tissues if stored is None else stored
        return sample(stored[box].float(), indices, "nearest").long()

    def image(self, canvas: Canvas, brightness: Tensor) -> Tensor:
        """The real scan if there is one, else the label map painted with `brightness`."""
        if self.scan is None:
            return self.painted(canvas, brightness)
        box, indices = self._covering(canvas)
        return sample(self.scan[box] / STORED_BRAIN_LEVEL, indices)

    def share(self, canvas: Canvas, stored: Tensor) -> Tensor:
        box, indices = self._covering(canvas)
        return sample(stored[box] / 255, indices)

    def painted(self, canvas: Canvas, value_of_tissue: Tensor) -> Tensor:
        box, indices = self._covering(canvas)
        tissues = self.tissues[box]
        values = value_of_tissue.index_select(-1, tissues.flatten().int())
        return sample(values.view(*values.shape[:-1], *tissues.shape), indices)

    def _covering(self, canvas: Canvas) -> tuple[tuple[slice, ...], Tensor]:
        stride = max(1, int(min(canvas.spacing) / self.voxel_mm / 1.4))
        return covering(self.tissues, self.atlas_to_index, canvas, stride)


def add_fat_and_marrow(image: Tensor, labels: Tensor, canvas: Canvas) -> Tensor:
    """Break up the flat soft tissue and bone of a painted head."""
    draw = canvas.random.uniform
    patches = (2 * (canvas.field(draw(5, 14)) + 0.5 * canvas.field(4) - draw(0, 1))).clamp(0, 1)
    gain = torch.zeros(len(Tissue), device=image.device)
    gain[Tissue.SOFT], gain[Tissue.BONE] = draw(0, 1.8), draw(0, 1) ** 3
    gain[Tissue.MARROW] = draw(-0.3, 0.6)
    return image + gain[labels] * patches
