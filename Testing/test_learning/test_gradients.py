"""The gradients that are written out, against autograd's of the plain formulas."""

import torch
from torch.nn import functional

from brainseg.learning.training.recipes.losses import judged, overlap_loss
from brainseg.networks.unet import UNet


def test_the_overlap_loss():
    torch.manual_seed(0)
    logits = (8 * torch.randn(2, 3, 4, 5, 6, dtype=torch.float64)).requires_grad_()
    target = (2 * torch.rand_like(logits) - 0.5).clamp(0, 1)
    target[0, 1] = target[1, :, 0] = torch.nan
    seen, true = judged(logits, target)
    drawn, axes = seen.sigmoid(), (2, 3, 4)
    dice = (drawn - true).square().sum(axes) / ((drawn.square() + true.square()).sum(axes) + 10)
    plain = dice.mean() + 3 * functional.binary_cross_entropy_with_logits(seen, true)
    ours = overlap_loss(logits, target, 10)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (ours, plain)))


def test_the_unets_skips_and_head():
    torch.manual_seed(0)
    network = UNet(2, 3, (4, 6)).double().eval()
    image = torch.randn(2, 2, 4, 6, 8, dtype=torch.float64)
    skip = network.stem(image)
    coarse = functional.interpolate(network.narrow[0](network.down[0](skip)), scale_factor=2)
    plain, ours = network.head(network.up[0](skip + coarse)), network(image)
    torch.testing.assert_close(ours, plain)
    with torch.no_grad():
        torch.testing.assert_close(network(image), plain)
    weights = list(network.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad(x.sin().sum(), weights) for x in (ours, plain))
    )
