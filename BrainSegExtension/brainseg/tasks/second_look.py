"""A network looks again at what it found, in the mirror. Its chance errors then partly cancel."""

import numpy as np
from torch import Tensor

from brainseg.core.checksums import box_around
from brainseg.core.grids import Mask
from brainseg.networks.network import Network, Run

# In voxels. The smallest box is that of the smallest patches in training.
_MARGIN, _LEAST_SIDE = 5, 48
_POSSIBLE_LOGIT = -1.0


def with_second_look(
    logits: Tensor, inputs: Tensor, judged: Mask, network: Network, run: Run
) -> Tensor:
    """The mean of both looks, in the box around all that may be a structure."""
    possible = (logits.amax(0) > _POSSIBLE_LOGIT).numpy() & judged
    if not possible.any():
        return logits
    spans = zip(box_around(possible), possible.shape, strict=True)
    box = (slice(None), *(_widened(span, whole, network.size_multiple) for span, whole in spans))
    logits[box].lerp_(run(network, inputs[box].flip(-1)).flip(-1), 0.5)
    return logits


def _widened(span: slice, whole: int, multiple: int) -> slice:
    needed = max(span.stop - span.start + 2 * _MARGIN, _LEAST_SIDE)
    size = min(-(-needed // multiple) * multiple, whole)
    start = int(np.clip((span.start + span.stop - size) // 2, 0, whole - size))
    return slice(start, start + size)
