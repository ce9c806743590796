"""What the network that tells an image's weighting is given, in training and in use."""

from torch import Tensor

WEIGHTINGS = ("t1", "t2", "flair", "other")


def weighting_input(above_air: Tensor, inside: Tensor) -> Tensor:
    """Only the inside of the skull, since few training scans of some weightings have one."""
    level = above_air[inside].median().clamp_min(1e-20) if inside.any() else 1
    return (2 * ((above_air / level).clamp(0, 4).sqrt() - 1) + 0.5)[None] * inside
