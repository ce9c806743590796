"""What every architecture offers."""

from collections.abc import Callable

from torch import Tensor, nn

Run = Callable[[nn.Module, Tensor], Tensor]


class Network(nn.Module):
    """Takes (batch, input, z, y, x), and gives a logit for each output.

    While training it may give a list of logits, each of which is held against the truth.
    """

    size_multiple = 1
    """Each side of the input must be a multiple of this."""

    def logits_of(self, view: Tensor, run: Run) -> Tensor:
        """For a whole (input, z, y, x) view, in as many passes as the method takes."""
        return run(self, view)


def two_class_logits(scores: Tensor) -> Tensor:
    """A softmax over each output's background and foreground is the sigmoid of this."""
    return scores[:, 1::2] - scores[:, ::2]
