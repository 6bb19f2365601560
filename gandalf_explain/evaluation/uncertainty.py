"""How importances and ranks vary over held-out rows and over members."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gandalf_explain.core.devices import ran_on
from gandalf_explain.evaluation.scores import LEVEL
from gandalf_explain.results.attributions import Attributions
from gandalf_explain.results.faithfulness import ImportanceUncertainty
from gandalf_explain.results.stages import StageMasks

TOP_K = 5
RESAMPLES = 500
MAX_BLOCKS = 500
_TAILS = ((1 - LEVEL) / 2, (1 + LEVEL) / 2)


def importance_uncertainty(
    masks: StageMasks | None,
    attributions: Mapping[str, Attributions],
    *,
    seed: int,
    mask: str = "mask",
    device: torch.device | str = "cpu",
) -> dict[str, ImportanceUncertainty]:
    """The uncertainty of the masks' ranking, under `mask`, and of each attribution's."""
    measured = {n: _of_attributions(n, one, seed, device) for n, one in attributions.items()}
    return measured if masks is None else {mask: _of_masks(mask, masks), **measured}


def member_agreement(members: np.ndarray) -> float | None:
    """The mean correlation between two rows of members × columns; a flat row counts as 0."""
    if min(members.shape) < 2:
        return None
    centred = members - members.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(centred, axis=1, keepdims=True)
    flat = lengths <= 1e-6 * np.linalg.norm(members, axis=1, keepdims=True)
    unit = centred / np.where(flat, np.inf, lengths)
    return float((unit @ unit.T)[np.triu_indices(len(members), k=1)].mean())


def _of_masks(name: str, masks: StageMasks) -> ImportanceUncertainty:
    top_k = min(TOP_K, len(masks.columns))
    importance = masks.importance().to_numpy()
    return ImportanceUncertainty(name, masks.columns, importance, top_k, **_spread(masks.totals))


def _of_attributions(
    name: str, attributions: Attributions, seed: int, device: torch.device | str
) -> ImportanceUncertainty:
    top_k = min(TOP_K, len(attributions.columns))
    means = _resampled_means(attributions, np.random.default_rng(seed), device)
    ran_on(means.device, "Bootstrap")
    # Tied columns, such as unused ones, could each stand at any of the ranks they share.
    falling = means.neg()
    ordered = falling.sort(dim=1).values
    best = torch.searchsorted(ordered, falling).double() + 1
    worst = torch.searchsorted(ordered, falling, right=True).double()
    figures = [
        *means.quantile(means.new_tensor(_TAILS), dim=0),
        best.quantile(_TAILS[0], dim=0, interpolation="lower"),
        worst.quantile(_TAILS[1], dim=0, interpolation="higher"),
        ((top_k - best + 1) / (worst - best + 1)).clamp(0, 1).mean(dim=0),
    ]
    low, high, best_rank, worst_rank, top_share = torch.stack(figures).cpu().numpy()
    return ImportanceUncertainty(
        name,
        attributions.columns,
        attributions.importance().to_numpy(),
        top_k,
        low=low,
        high=high,
        best_rank=best_rank.astype(int),
        worst_rank=worst_rank.astype(int),
        top_share=top_share,
        **_spread(attributions.member_importance),
    )


def _spread(members: np.ndarray | None) -> dict[str, Any]:
    if members is None or len(members) < 2:
        return {}
    return {"members": members, "member_agreement": member_agreement(members)}


def _resampled_means(
    attributions: Attributions, random: np.random.Generator, device: torch.device | str
) -> Tensor:
    """Bootstrap means, resamples × columns. Rows are dealt into random blocks to bound the cost.

    The draws are the host's, so that every device gives the same intervals.
    """
    rows, blocks = len(attributions), min(MAX_BLOCKS, len(attributions))
    lengths = rows // blocks + (np.arange(blocks) < rows % blocks)
    owners = np.empty(rows, dtype=np.int64)
    owners[random.permutation(rows)] = np.repeat(np.arange(blocks), lengths)
    drawn = random.multinomial(blocks, np.full(blocks, 1 / blocks), RESAMPLES)
    given = np.ones(rows) if attributions.weights is None else attributions.weights
    magnitudes, weights, counts = (
        torch.tensor(each, dtype=torch.float64, device=device)
        for each in (attributions.magnitudes(), given, drawn)
    )
    # Unlike `index_add_`, this adds in a fixed order on a GPU too, so equal columns stay tied.
    block = (torch.as_tensor(owners, device=device),)
    sums = magnitudes.new_zeros(blocks, magnitudes.shape[1])
    sums.index_put_(block, magnitudes.mul_(weights[:, None]), accumulate=True)
    sizes = weights.new_zeros(blocks).index_put_(block, weights, accumulate=True)
    return (counts @ sums) / (counts @ sizes)[:, None]
