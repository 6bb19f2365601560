"""Accumulated local effects: how a column moves the output among rows that have such values.

A row is only ever moved between two neighbouring points, or between its level and the commonest
one, so correlated columns do not send the model far from the rows it knows.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy.optimize import isotonic_regression
from torch import Tensor

from gandalf_explain.core.progress import track
from gandalf_explain.data.target import Target
from gandalf_explain.explainers.probing import (
    encoded_points,
    leading_columns,
    probe_axis,
    shuffled_positions,
    swapped,
)
from gandalf_explain.model import Predictor, predict_raw
from gandalf_explain.results.effects import Axis, Effect

MAX_POINTS = 21
MIN_POINTS = 5
MIN_ROWS_A_POINT = 20
ROWS_A_COLUMN = 2_000
MAX_ROWS_A_STEP = 400
MAX_ROWS_READ = 100_000
ROWS_FOR_SPREAD = 1_000
FLAT_SHARE = 0.01
MIN_COHERENCE = 0.4
MIN_FIT = 0.85
MIN_LEVEL_SHARE = 0.01


@dataclass(frozen=True)
class _Step:
    """Rows to move between two points. The point after the axis's last is the empty cell."""

    start: int
    end: int
    rows: np.ndarray


@dataclass(frozen=True)
class Curve:
    """One model's effect, points × outputs.

    `coherence` is, for each output, 1 when all rows move the same way at each step, and near 0
    when their moves cancel.
    """

    values: np.ndarray
    missing: np.ndarray | None
    missing_rows: int
    coherence: np.ndarray


def column_effects(
    predictors: Mapping[str, Predictor],
    values: Tensor,
    importance: pd.Series,
    *,
    seed: int,
    top: int = 12,
) -> tuple[Effect, ...]:
    """The effects of the `top` columns by `importance`, leaving out any that never varies."""
    first = next(iter(predictors.values()))
    sample = shuffled_positions(values, MAX_ROWS_READ, seed)
    spread = predict_raw(first, values[sample[:ROWS_FOR_SPREAD]]).std(dim=0, correction=0)
    columns = track(leading_columns(first.codebook, importance, top), "Effects")
    effects = (_effect(predictors, values, sample, at, float(spread.mean())) for at in columns)
    return tuple(effect for effect in effects if effect is not None)


def _effect(
    predictors: Mapping[str, Predictor], values: Tensor, sample: Tensor, column: int, spread: float
) -> Effect | None:
    first = next(iter(predictors.values()))
    cells = values[sample, column].cpu().numpy()
    empty = int(np.isnan(cells).sum())
    most = int(np.clip((len(cells) - empty) // MIN_ROWS_A_POINT, MIN_POINTS, MAX_POINTS))
    axis, points = probe_axis(first.codebook, column, cells, most)
    if len(points) + bool(empty) < 2:
        return None
    steps = _steps(axis, points, cells)
    probed = values.new_tensor(np.append(points, np.nan))
    moved = values[sample[torch.from_numpy(np.concatenate([step.rows for step in steps]))]]
    curves = {
        name: _accumulate(axis, steps, _changes(model, moved, column, probed, steps), empty)
        for name, model in predictors.items()
    }
    direction, summary = describe(axis, next(iter(curves.values())), first.target, spread)
    return Effect(
        axis,
        first.target.units,
        first.target.output_classes,
        {name: curve.values for name, curve in curves.items()},
        {name: curve.missing for name, curve in curves.items() if curve.missing is not None},
        empty,
        direction,
        summary,
    )


def _steps(axis: Axis, points: np.ndarray, cells: np.ndarray) -> list[_Step]:
    """Steps in an order in which each starts from a point that is already reached."""
    if axis.kind == "categorical":
        home = int(axis.rows.argmax())
        others = (at for at in range(len(points)) if at != home)
        moves = [(home, at, np.isin(cells, points[[home, at]])) for at in others]
    else:
        home = int(np.searchsorted(axis.rows.cumsum(), axis.rows.sum() / 2))
        moves = [
            (at, at + 1, (cells >= points[at]) & (cells <= points[at + 1]))
            for at in range(len(points) - 1)
        ]
    if np.isnan(cells).any():
        moves.append((home, len(points), np.isnan(cells)))
    most = min(MAX_ROWS_A_STEP, ROWS_A_COLUMN // len(moves))
    return [_Step(start, end, np.flatnonzero(rows)[:most]) for start, end, rows in moves]


def _changes(
    predictor: Predictor, moved: Tensor, column: int, points: Tensor, steps: list[_Step]
) -> list[np.ndarray]:
    """For each step, the change of each of its rows: rows × outputs."""
    sizes = [len(step.rows) for step in steps]
    encoded = predictor.encode(moved)
    donors = encoded_points(predictor, moved[0], column, points)

    def raw_at(positions: list[int]) -> Tensor:
        chosen = donors[torch.from_numpy(np.repeat(positions, sizes))]
        return predictor.raw(swapped(predictor, encoded, chosen, [column]))

    change = raw_at([step.end for step in steps]) - raw_at([step.start for step in steps])
    return np.split(change.cpu().numpy(), np.cumsum(sizes)[:-1])


def _accumulate(axis: Axis, steps: list[_Step], changes: list[np.ndarray], empty: int) -> Curve:
    effects = np.zeros((len(axis.points) + 1, changes[0].shape[1]))
    for step, change in zip(steps, changes, strict=True):
        effects[step.end] = effects[step.start] + change.mean(axis=0)
    effects -= np.average(effects[:-1], axis=0, weights=axis.rows)
    net = np.sum([np.abs(change.mean(axis=0)) for change in changes], axis=0)
    gross = np.sum([np.abs(change).mean(axis=0) for change in changes], axis=0)
    coherence = np.divide(net, gross, out=np.ones_like(net), where=gross > 0)
    return Curve(effects[:-1], effects[-1] if empty else None, empty, coherence)


def describe(axis: Axis, curve: Curve, target: Target, spread: float) -> tuple[str, str]:
    """A direction and a clause for the output that moves most. `spread` is the output's own."""
    rows = axis.rows.sum()
    by_value = axis.rows @ curve.values**2
    gap = np.zeros_like(by_value) if curve.missing is None else curve.missing
    by_gap = gap**2 * rows * curve.missing_rows / (rows + curve.missing_rows)
    size = np.sqrt((by_value + by_gap) / (rows + curve.missing_rows))
    output = int(size.argmax())
    subject = _subject(target, output)
    if curve.coherence[output] < MIN_COHERENCE:
        return "mixed", f"its direction for {subject} depends on the other columns"
    if size[output] <= FLAT_SHARE * spread:
        return "flat", f"on average it barely moves {subject}"
    if by_gap[output] > by_value[output]:
        return "levels", f"an empty cell {'raises' if gap[output] > 0 else 'lowers'} {subject}"
    if axis.kind == "categorical":
        return _contrast(axis, curve.values[:, output], subject)
    return _shape(axis, curve.values[:, output], subject)


def _subject(target: Target, output: int) -> str:
    if not target.is_classification:
        return target.name
    label = target.classes[output if target.n_outputs > 1 else -1]
    return f"the chance of {target.name} = {label}"


def _contrast(axis: Axis, effect: np.ndarray, subject: str) -> tuple[str, str]:
    common = np.flatnonzero(axis.rows >= MIN_LEVEL_SHARE * axis.rows.sum())
    shown = common if len(common) > 1 and np.ptp(effect[common]) > 0 else np.arange(len(effect))
    high, low = (axis.labels[shown[pick(effect[shown])]] for pick in (np.argmax, np.argmin))
    if len(effect) == 2:
        return "levels", f"“{high}” rather than “{low}” raises {subject}"
    return "levels", f"“{high}” raises {subject} most, and “{low}” lowers it most"


def _shape(axis: Axis, effect: np.ndarray, subject: str) -> tuple[str, str]:
    if len(effect) == 2:
        direction, verb = ("rises", "raises") if effect[1] > effect[0] else ("falls", "lowers")
        return direction, f"{axis.labels[1]} rather than {axis.labels[0]} {verb} {subject}"
    more = "later dates" if axis.kind == "date" else "higher values"
    limit = (1 - MIN_FIT) * float(axis.rows @ effect**2)
    for sign, direction, verb in ((1, "rises", "raise"), (-1, "falls", "lower")):
        if _misfit(sign * effect, axis.rows) <= limit:
            return direction, f"{more} {verb} {subject}"
    for sign, direction, extreme in ((1, "peak", "highest"), (-1, "valley", "lowest")):
        turn = int((sign * effect).argmax())
        before = _misfit(sign * effect[: turn + 1], axis.rows[: turn + 1])
        after = _misfit(-sign * effect[turn:], axis.rows[turn:])
        if 0 < turn < len(effect) - 1 and before + after <= limit:
            return direction, f"{subject} is {extreme} near {axis.labels[turn]}"
    return "mixed", f"{subject} rises and falls along its range"


def _misfit(effect: np.ndarray, rows: np.ndarray) -> float:
    """The squared error left by the best curve that never falls."""
    return float(rows @ (effect - isotonic_regression(effect, weights=rows).x) ** 2)
