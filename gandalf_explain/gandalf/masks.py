"""The functions that turn a stage's scores into its feature mask."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

MASK_FUNCTIONS = ("t-softmax", "softmax", "entmax", "sparsemax")
MASK_INITS = ("beta", "normal")
SMALLEST_T = 1e-4
# Every mask function gives exactly zero here. Minus infinity would make entmax return NaN.
_CLOSED_SCORE = -1e4


def t_softmax(scores: Tensor, t: Tensor | float) -> Tensor:
    """Compute a softmax that is exactly zero from `t` below the top score down.

    Parameters
    ----------
    scores : Tensor
        The softmax is over the last axis.
    t : Tensor or float
        Above zero. The smaller it is, the fewer entries stay.

    Returns
    -------
    Tensor
        Shaped like `scores`, and adding up to one along the last axis.

    Examples
    --------
    >>> import torch
    >>> t_softmax(torch.tensor([0.0, 2.0, 2.0]), 1.0).tolist()
    [0.0, 0.5, 0.5]
    """
    below_top = scores - scores.amax(dim=-1, keepdim=True)
    weights = (below_top + t).relu() * below_top.exp()
    return weights / weights.sum(dim=-1, keepdim=True)


def _softmax(scores: Tensor) -> Tensor:
    """PyTorch's own softmax rounds differently with each number of threads."""
    weights = (scores - scores.detach().amax(dim=-1, keepdim=True)).exp()
    return weights / weights.sum(dim=-1, keepdim=True)


def t_for_sparsity(scores: Tensor, sparsity: float) -> Tensor:
    """The t at which this share of the last axis is masked out."""
    t = scores.amax(dim=-1, keepdim=True) - scores.quantile(sparsity, dim=-1, keepdim=True)
    # At exactly the full range the lowest score would still be cut.
    return t.clamp_min(SMALLEST_T) * (1.05 if sparsity == 0 else 1.0)


def draw_scores(rng: np.random.Generator, stages: int, inputs: int, init: str) -> np.ndarray:
    """Starting scores. Each stage has a Beta distribution of its own, so stages start unalike."""
    if init == "normal":
        return rng.standard_normal((stages, inputs))
    alpha, beta = rng.uniform(0.5, 10.0, (2, stages, 1))
    return rng.beta(alpha, beta, (stages, inputs))


class Masks(nn.Module):
    """Learnable masks, as members × stages × inputs. Each stage's add up to one.

    With `shared_budget`, the stages also learn their shares of the whole. `entering` holds, for
    each stage, the inputs that no earlier stage may select.
    """

    closed: Tensor | None

    def __init__(
        self,
        scores: Tensor,
        t: Tensor,
        function: str,
        learn_t: bool,
        shared_budget: bool,
        entering: Sequence[Sequence[int]] | None = None,
    ) -> None:
        super().__init__()
        self.function = function
        self.scores = nn.Parameter(scores)
        self.t = nn.Parameter(t, requires_grad=learn_t and function == "t-softmax")
        self.stage_scores = nn.Parameter(torch.zeros_like(t[..., 0])) if shared_budget else None
        closed = None
        if entering is not None:
            closed = torch.ones_like(scores[0], dtype=torch.bool)
            for stage, inputs in enumerate(entering):
                closed[stage:, list(inputs)] = False
        if closed is not None and self.stage_scores is not None:
            # Every open mask starts alike, or the first columns would start as the most important.
            self.stage_scores.data += (~closed).sum(dim=1).log()
        self.register_buffer("closed", closed, persistent=False)

    def shares(self) -> Tensor:
        """Members × stages. Each member's add up to one."""
        scores = self.stage_scores
        return _softmax(torch.zeros_like(self.t[..., 0]) if scores is None else scores)

    def forward(self) -> Tensor:
        scores: Tensor = self.scores
        if self.closed is not None:
            scores = scores.masked_fill(self.closed, _CLOSED_SCORE)
        if self.function == "t-softmax":
            return t_softmax(scores, self.t.clamp_min(SMALLEST_T))
        if self.function == "softmax":
            return _softmax(scores)
        import entmax

        sparse = entmax.entmax15 if self.function == "entmax" else entmax.sparsemax
        return sparse(scores, dim=-1)
