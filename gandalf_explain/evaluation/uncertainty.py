"""How importances and ranks vary over held-out rows and over members."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.stats import rankdata

from gandalf_explain.evaluation.scores import LEVEL
from gandalf_explain.results.attributions import Attributions, StageMasks
from gandalf_explain.results.faithfulness import ImportanceUncertainty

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
) -> dict[str, ImportanceUncertainty]:
    """The uncertainty of the masks' ranking, under `mask`, and of each attribution's."""
    measured = {name: _of_attributions(name, one, seed) for name, one in attributions.items()}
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


def _of_attributions(name: str, attributions: Attributions, seed: int) -> ImportanceUncertainty:
    top_k = min(TOP_K, len(attributions.columns))
    means = _resampled_means(attributions, np.random.default_rng(seed))
    # Tied columns, such as unused ones, could each stand at any of the ranks they share.
    best, worst = (rankdata(-means, method, axis=1) for method in ("min", "max"))
    low, high = np.quantile(means, _TAILS, axis=0)
    return ImportanceUncertainty(
        name,
        attributions.columns,
        attributions.importance().to_numpy(),
        top_k,
        low=low,
        high=high,
        best_rank=np.quantile(best, _TAILS[0], axis=0, method="lower").astype(int),
        worst_rank=np.quantile(worst, _TAILS[1], axis=0, method="higher").astype(int),
        top_share=((top_k - best + 1) / (worst - best + 1)).clip(0, 1).mean(axis=0),
        **_spread(attributions.member_importance),
    )


def _spread(members: np.ndarray | None) -> dict[str, Any]:
    if members is None or len(members) < 2:
        return {}
    return {"members": members, "member_agreement": member_agreement(members)}


def _resampled_means(attributions: Attributions, random: np.random.Generator) -> np.ndarray:
    """Bootstrap means, resamples × columns. Rows are dealt into random blocks to bound the cost."""
    weights = np.ones(len(attributions)) if attributions.weights is None else attributions.weights
    magnitudes = attributions.magnitudes() * weights[:, None]
    blocks = np.array_split(random.permutation(len(magnitudes)), min(MAX_BLOCKS, len(magnitudes)))
    sums = np.stack([magnitudes[block].sum(axis=0, dtype=np.float64) for block in blocks])
    sizes = np.array([weights[block].sum() for block in blocks])
    counts = random.multinomial(len(blocks), np.full(len(blocks), 1 / len(blocks)), RESAMPLES)
    return (counts @ sums) / (counts @ sizes)[:, None]
