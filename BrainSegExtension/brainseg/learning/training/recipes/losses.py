"""The losses that several recipes share."""

from typing import Any

import torch
from torch import Tensor


def judged(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """A target of NaN means "not drawn": there the pair is made to agree, with no gradient."""
    return logits.masked_fill(target.isnan(), -30), target.nan_to_num()


def overlap_loss(logits: Tensor, target: Tensor, smallest_voxels: float) -> Tensor:
    """Dice an example at a time, so that the smallest lesions weigh as much as the largest.

    The squared form is least where the output equals the share of the voxel inside the lesion,
    which keeps boundaries finer than the grid.
    """
    return _one_by_one(*overlap_terms(logits, target), smallest_voxels)


def pooled_overlap_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Dice over the whole batch, since most patches of a brain lack some structure."""
    return _pooled(*overlap_terms(logits, target))


def mixed_overlap_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Half of each. Pooled alone, it would overlook small cavities and cores beside large ones."""
    terms = overlap_terms(logits, target)
    return (_pooled(*terms) + _one_by_one(*terms, 250)) / 2


def _one_by_one(difference: Tensor, size: Tensor, crossed: Tensor, smallest: float) -> Tensor:
    return (difference / (size + smallest)).mean() + 3 * crossed


def _pooled(difference: Tensor, size: Tensor, crossed: Tensor) -> Tensor:
    return _one_by_one(difference.sum(0), size.sum(0), crossed, 1500)


def overlap_terms(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The squared error and size of each example's structures, and the mean cross-entropy."""
    terms: tuple[Tensor, Tensor, Tensor] = _OverlapTerms.apply(logits, target)  # type: ignore[no-untyped-call]
    return terms


class _OverlapTerms(torch.autograd.Function):
    """With its gradient written out, since autograd's many passes would take a third of a step."""

    @staticmethod
    def forward(context: Any, logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        context.shape = logits.shape
        logits, target = (each.contiguous().flatten(2) for each in judged(logits, target))
        probability = logits.sigmoid()
        error = probability - target
        context.save_for_backward(probability, error)
        difference, drawn, true = (
            torch.linalg.vecdot(each, each) for each in (error, probability, target)
        )
        # The larger of the two probabilities is at least a half, so its logarithm is safe.
        likelier = (probability - 0.5).abs_().add_(0.5).log_().mean()
        crossed = logits.relu().addcmul_(logits, target, value=-1).mean() - likelier
        return difference, drawn + true, crossed

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (probability, error), (of_difference, of_size, of_crossed) = (
            context.saved_tensors,
            gradients,
        )
        slope = (error * (2 * of_difference[..., None])).addcmul_(
            probability, 2 * of_size[..., None]
        )
        slope.mul_(probability).addcmul_(slope, probability, value=-1)
        return slope.addcmul_(error, of_crossed / error.numel()).view(context.shape), None
