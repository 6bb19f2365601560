"""A matrix product and its activation, written into a buffer in the way that suits the device."""

import math

import torch
from torch import Tensor

from gandalf_explain.model.threads import THREAD_SHARE

_MINUS_ONE = torch.tensor(-1.0, device="cpu")
# PyTorch's element-wise loops take up to this many numbers in one vector step.
_VECTOR_STEP = 64


class Activations:
    """A members × features × rows buffer, `values`, that each call refills.

    PyTorch's CPU sigmoid rounds in another way the numbers left over after a thread's last vector
    step, and training magnifies that. The buffer is padded so that none are left over: a number
    then rounds alike wherever it lies.
    """

    def __init__(self, like: Tensor, *shape: int) -> None:
        count = math.prod(shape)
        self._padded = like.new_empty(_without_leftovers(count))
        self._padded[count:] = 0.0
        self.values = self._padded[:count].view(shape)

    def sigmoid(self, weights: Tensor, x: Tensor, gain: int = 1) -> None:
        """σ(gain · weights @ x)."""
        self.values.baddbmm_(weights, x, beta=0, alpha=gain)
        self._padded.sigmoid_()

    def tanh(self, weights: Tensor, x: Tensor) -> None:
        """tanh(weights @ x). As 2σ(2a) − 1 it can take a CPU less than half the time."""
        if self.values.is_cpu and self.values.itemsize >= 4:
            self.sigmoid(weights, x, gain=2)
            torch.add(_MINUS_ONE, self.values, alpha=2, out=self.values)
        else:  # A GPU pays for each extra pass, and half precision for each extra rounding.
            torch.bmm(weights, x, out=self.values).tanh_()


def _without_leftovers(count: int) -> int:
    while True:
        threads = max(1, min(torch.get_num_threads(), math.ceil(count / THREAD_SHARE)))
        if not (missing := -count % (threads * _VECTOR_STEP)):
            return count
        count += missing
