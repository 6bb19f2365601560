"""The training loss and its slope: log loss for class codes, and squared error for a quantity.

Outputs are members × outputs × rows, and targets members × rows. Unlike the usual forms, these
round alike wherever a member lies in the tensor.
"""

import torch
from torch import Tensor, nn


def losses_and_slopes(outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's loss, and its derivative by the outputs."""
    y = y[:, None]
    if y.is_floating_point():
        error = outputs - y
        return error.square()[:, 0], 2 * error
    if outputs.shape[1] == 1:
        sign = 2 * y - 1
        log_chance = nn.functional.logsigmoid(outputs * sign)
        return -log_chance[:, 0], log_chance.expm1().mul_(sign)
    log_chances = outputs.log_softmax(dim=1)
    is_true = y == torch.arange(outputs.shape[1], device=y.device)[:, None]
    return -log_chances.gather(1, y)[:, 0], log_chances.exp().sub_(is_true.to(outputs.dtype))
