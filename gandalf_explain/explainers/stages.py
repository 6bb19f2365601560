"""What each stage reads: its mask, its curves, and its exact part of an attribution."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gandalf_explain.core.devices import Seed, plain_torch
from gandalf_explain.core.errors import InputError
from gandalf_explain.explainers.blocks import RowBlocks, as_table
from gandalf_explain.explainers.gradients import Method
from gandalf_explain.explainers.pair_sums import pair_means
from gandalf_explain.gandalf.curves import KnotEncoder
from gandalf_explain.gandalf.predictor import gandalf_predictor
from gandalf_explain.results.curves import StageCurve, StageCurves
from gandalf_explain.results.stages import StageMasks, StageSplit

# By a cycle's length in days: its name, the number of its start, and its units in a day.
_CYCLES = {
    365: ("day of the year", 1, 1),
    7: ("day of the week, Monday is 1", 1, 1),
    1: ("hour of the day", 0, 24),
}


@plain_torch()
def stage_masks(model: Any) -> StageMasks:
    """Read each stage's mask over the columns.

    Parameters
    ----------
    model : GandalfClassifier or GandalfRegressor
        A fitted estimator.

    Returns
    -------
    StageMasks
        Members × stages × columns, computed with the learned t, and the stages' shares. Its
        `mean()` is the model's heatmap, and `stages()` says where each column enters.

    Examples
    --------
    >>> import gandalf_explain as ge
    >>> X, y, _ = ge.make_synthetic("linear", n_rows=300, random_state=0)
    >>> model = ge.GandalfRegressor(n_members=2, max_epochs=5, random_state=0).fit(X, y)
    >>> ge.stage_masks(model).shape
    (2, 6, 8)
    >>> ge.stage_masks(model).mean().shape
    (6, 8)
    """
    predictor = gandalf_predictor(model)
    masks = predictor.column_masks().cpu().numpy()
    gflu = predictor.network.gflu
    shares = None if gflu.budget is None else predictor.stage_shares().cpu().numpy()
    return StageMasks(masks, predictor.codebook.names, gflu.masking, shares, predictor.entering)


def has_curves(model: Any) -> bool:
    return gandalf_predictor(model).network.curves is not None


@plain_torch()
def stage_curves(model: Any) -> StageCurves:
    """Read what each stage sees of each column, in the column's own units.

    Parameters
    ----------
    model : GandalfClassifier or GandalfRegressor
        A fitted estimator, with the default `masking="all"`.

    Returns
    -------
    StageCurves
        A curve for each member, stage and column, already multiplied by its mask.

    Examples
    --------
    >>> import gandalf_explain as ge
    >>> X, y, _ = ge.make_synthetic("linear", n_rows=300, random_state=0)
    >>> model = ge.GandalfRegressor(n_members=2, max_epochs=5, random_state=0).fit(X, y)
    >>> list(ge.stage_curves(model).frame().columns)
    ['member', 'stage', 'column', 'part', 'value', 'level', 'reading']
    """
    predictor = gandalf_predictor(model).to(torch.device("cpu"))
    network, encoder, codebook = predictor.network, predictor.encoder, predictor.codebook
    if network.curves is None or not isinstance(encoder, KnotEncoder):
        raise InputError(
            "This model's stages read the columns without curves: it has masking='gates', or "
            "comes from a file of format 1. Train one with masking='all', the default."
        )
    tables = network.curves.heights.detach().split(encoder.sizes(), dim=2)
    gains = network.gflu.gains().detach()
    counts = torch.tensor([len(codebook.levels.get(name, ())) for name in codebook.names])
    # Row n holds each category's level n, and the last row holds missing cells.
    levels = torch.arange(int(counts.max()) + 1, dtype=torch.float64)[:, None].minimum(counts)
    levels[-1] = torch.nan
    by_level = predictor.encode(levels).T
    curves: list[StageCurve] = []
    cycles = encoder.cycle_days.tolist()
    for at, column in enumerate(encoder.input_columns.tolist()):
        name, heights = codebook.names[column], tables[at] * gains[..., at, None]
        kind, part, labels = codebook.schema[name].kind, "", codebook.levels.get(name, ())
        if labels:
            positions = torch.cat([by_level[at, : len(labels)], by_level[at, -1:]])
            low, high = heights[..., positions.long()], heights[..., positions.ceil().long()]
            heights = torch.lerp(low, high, positions.frac())
            kind, points = "categorical", np.arange(len(labels), dtype=float)
            if encoder.level_scores.shape[1] > 1:
                part = predictor.target.output_classes[sum(c.column == name for c in curves)]
        else:
            points = encoder.knots[at, : int(encoder.n_knots[at])].numpy()
            if at >= len(encoder.number_columns):
                part, first, per_day = _CYCLES[round(cycles.pop(0))]
                kind, points = "numeric", first + per_day * points
        values, missing = heights[..., :-1].numpy(), heights[..., -1].numpy()
        gaps = missing if codebook.schema[name].missing else None
        kind = kind if kind in ("date", "categorical") else "numeric"
        curves.append(StageCurve(name, part, kind, points, tuple(labels), values, gaps))
    strengths = (gains / gains.sum(dim=(1, 2), keepdim=True)).numpy()
    order = np.argsort(encoder.input_columns.numpy(), kind="stable")
    return StageCurves(tuple(curves[at] for at in order), strengths[..., order], predictor.entering)


@plain_torch()
def stage_split(
    model: Any,
    X: Any,
    background: Any = None,
    *,
    method: str = "deep_lift",
    n_samples: int = 64,
    random_state: Seed = 0,
    keep_values: bool = True,
) -> StageSplit:
    """Split `deep_lift` or `gradient_shap` exactly, by stage and path.

    Parameters
    ----------
    model : GandalfClassifier or GandalfRegressor
        A fitted estimator.
    X : DataFrame or array
        The rows to explain.
    background : DataFrame or array, optional
        Training rows; by default the model's stored summary.
    method : {"deep_lift", "gradient_shap"}, default "deep_lift"
        The attribution to split. With the same arguments, the parts add up to it.
    n_samples : int, default 64
        GradientSHAP's draws for each row.
    random_state : int or generator, default 0
        The method's seed.
    keep_values : bool, default True
        If false, keep only mean magnitudes, so that memory does not grow with the rows.

    Returns
    -------
    StageSplit
        The parts, and the share of them that passes through a mask.
    """
    settled = Method.of(model, method, background, n_samples, random_state)
    predictor, gflu = settled.predictor, settled.predictor.network.gflu
    explained = RowBlocks(predictor.codebook, as_table(model, X), predictor.device)
    by_entry = by_stage = predictor.background.new_zeros(())
    kept = []
    for _, values in explained.blocks():
        for split in split_chunks(settled, values):
            stages = split[:, 0::2].clone()
            stages[:, 1:] += split[:, 1::2]
            by_entry, by_stage = by_entry + _magnitude(split), by_stage + _magnitude(stages)
            if keep_values:
                kept.append(split.permute(4, 0, 1, 2, 3).squeeze(4).cpu().numpy())
    entries = by_entry.cpu().numpy() / len(explained)
    masked = entries[:, 1::2] if gflu.masking == "gates" else entries[:, 1:]
    return StageSplit(
        method=method,
        columns=predictor.codebook.names,
        stages=tuple((entry + 1) // 2 for entry in range(2 * gflu.n_stages + 1)),
        paths=("start", *("gates", "candidate") * gflu.n_stages),
        by_entry=entries,
        by_stage=by_stage.cpu().numpy() / len(explained),
        masked_share=min(1.0, float(masked.sum() / (entries.sum() or 1.0))),
        values=np.concatenate(kept) if keep_values else None,
        entering=predictor.entering,
    )


def split_chunks(method: Method, values: Tensor) -> Iterator[Tensor]:
    """Members × entries × columns × outputs × rows for each chunk of rows, on the device."""
    chunks = pair_means(method.predictor, method.pairs(), values, split=True)
    return (found.parts.mul_(method.predictor.network.output_scale) for _, found in chunks)


def _magnitude(split: Tensor) -> Tensor:
    return split.abs().mean(dim=3).sum(dim=3).double()
