"""What the head finder's network is given, in training and in use."""

from torch import Tensor

_BRIGHTEST = 5.0


def head_input(image: Tensor) -> Tensor:
    """Scale a whole head without knowing where the brain is: air to 0, soft tissue near 1."""
    sample = image[::2, ::2, ::2].flatten()
    floor = sample.kthvalue(1 + len(sample) // 50).values
    sample = sample - floor
    level = sample.mean()
    for share in (1.0, 0.4, 0.4):  # settles on the tissue, however much air surrounds it
        level = sample[sample >= share * level].mean()
    return ((image - floor) / level.clamp_min(1e-30)).clamp(0, _BRIGHTEST)[None]
