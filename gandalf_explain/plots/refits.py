"""What training again shows: on fewer columns, and on other splits."""

import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gandalf_explain.core.errors import InputError, unknown_name
from gandalf_explain.plots.axes import (
    ROW_HEIGHT,
    area_key,
    dot_key,
    largest,
    line_key,
    name_rows,
    number_axis,
    share_axis,
)
from gandalf_explain.plots.sheet import Panels, Sheet
from gandalf_explain.plots.style import FAINT, GREY, INK, MUTED, Pen, pens_of, themed
from gandalf_explain.plots.text import left_out, short_names
from gandalf_explain.results.labels import capitalised, metric_label, model_label, ranking_label
from gandalf_explain.results.refits import Repeats, Selection
from gandalf_explain.results.scores import LOWER_IS_BETTER

_ALL_COLUMNS = Pen(MUTED, "none", ":")
_RING = {"markersize": 12, "markerfacecolor": "none", "markeredgewidth": 1.3}


@themed
def selection_curves(selection: Selection, ax: Panels = None) -> Figure:
    """The score of each ranking's top columns, on the validation rows and on the held-out ones.

    Parameters
    ----------
    selection : Selection
        From `select_columns`.
    ax : Axes or a sequence of two, optional

    Returns
    -------
    Figure
    """
    curves, metric = selection.curves, selection.scores.decision_metric
    whole = curves[curves["k"] == selection.n_columns].iloc[0]
    if selection.n_columns > 1:
        curves = curves[curves["k"] < selection.n_columns]
    pens = pens_of(list(selection.rankings))
    sheet = Sheet(ax, 3.0, 2, sharey=True)
    keys: dict[str, Artist] = {ranking_label(name): line_key(pen) for name, pen in pens.items()}
    keys[f"All {selection.n_columns:,} columns"] = line_key(_ALL_COLUMNS)
    chosen = curves[
        (curves["ranking"] == selection.ranking) & (curves["k"] == len(selection.columns))
    ]
    titles = {"validation": "Validation rows, which choose", "held_out": "Held-out rows"}
    for panel, (rows, title) in zip(sheet.axes, titles.items(), strict=True):
        # Where rankings coincide, each line is narrower than the one below it.
        for under, (name, pen) in enumerate(pens.items(), start=1 - len(pens)):
            own = curves[curves["ranking"] == name]
            sizes = {"linewidth": 1.3 - 0.8 * under, "markersize": 3.5 - 1.6 * under}
            panel.plot(own["k"], own[rows], **pen.line(**sizes))
        panel.axhline(whole[rows], **_ALL_COLUMNS.line(linewidth=1.2))
        panel.plot(chosen["k"], chosen[rows], **Pen(INK).line(linestyle="none", **_RING))
        panel.set_title(title)
        panel.set_xscale("log")
        panel.set_xticks(*_ticks(curves["k"].unique()))
        panel.xaxis.set_minor_locator(ticker.NullLocator())
        panel.set_xlabel("Columns kept")
        number_axis(panel.yaxis, capitalised(metric_label(metric)) * (panel is sheet.ax))
    sheet.axes[1].axhspan(whole["low"], whole["high"], color=FAINT, linewidth=0, zorder=0)
    keys["Its 95% interval"] = area_key(FAINT)
    if len(chosen):
        keys["Recommended"] = dot_key(Pen(INK), **_RING | {"markersize": 8})
    sheet.finish(
        f"{model_label(selection.model)} refitted on each ranking's top columns",
        f"{'Lower' if metric in LOWER_IS_BETTER else 'Higher'} is better. The better ranking "
        "reaches the dotted line with fewer columns.",
        keys=keys,
    )
    return sheet.figure


def _ticks(sizes: np.ndarray) -> tuple[list[int], list[str]]:
    """The sizes that stand far enough apart on a logarithmic axis."""
    step, kept = (sizes.max() / sizes.min()) ** (1 / 12), [int(sizes.min())]
    for size in sorted(sizes):
        if size > step * kept[-1]:
            kept.append(int(size))
    return kept, list(map(str, kept))


@themed
def repeat_importance(repeats: Repeats, ax: Axes | None = None, *, top: int = 12) -> Axes:
    """Each leading column's share of the primary model's importance, a dot for each run.

    Parameters
    ----------
    repeats : Repeats
        `report.results.repeats` of a report with `repeats=`.
    ax : Axes, optional
    top : int
        The most columns to show.

    Returns
    -------
    Axes
    """
    every = _given(repeats).shares()
    shares, held = every.iloc[largest(every.mean(axis=1).to_numpy(), top)], repeats.held
    sheet = Sheet(ax, 0.6 + ROW_HEIGHT * len(shares))
    pens = {True: pens_of([repeats.primary])[repeats.primary], False: Pen(GREY)}
    for row, (name, own) in enumerate(shares.iterrows()):
        _spread(sheet.ax, own.to_numpy(), row, pens[name in held.index])
    name_rows(sheet.ax, short_names(shares.index))
    share_axis(sheet.ax.xaxis, "Share of Shapley importance")
    sheet.ax.set_xlim(left=-0.02 * sheet.ax.get_xlim()[1])
    sheet.finish(
        f"{model_label(repeats.primary)}'s leading columns in {len(repeats)} runs",
        left_out(len(shares), len(every), "leading columns"),
        keys={"Leads in every run": dot_key(pens[True]), "Does not": dot_key(pens[False])},
    )
    return sheet.ax


@themed
def repeat_scores(repeats: Repeats, ax: Axes | None = None, *, metric: str | None = None) -> Axes:
    """Each model's held-out score in each run.

    Parameters
    ----------
    repeats : Repeats
        `report.results.repeats` of a report with `repeats=`.
    ax : Axes, optional
    metric : str, optional
        By default the log loss, or R².

    Returns
    -------
    Axes
    """
    known = list(_given(repeats).scores["metric"].unique())
    metric = metric or ("r2" if "r2" in known else "log_loss")
    if metric not in known:
        raise unknown_name("metric", metric, known)
    pens = pens_of([model for model in repeats.scores["model"].unique() if model != "naive"])
    sheet = Sheet(ax, 2.2)
    for model, pen in pens.items():
        scores = repeats.score(metric, model)
        sheet.ax.plot(scores.index, scores, **pen.line(linestyle="none", markersize=6, alpha=0.85))
    number_axis(sheet.ax.xaxis, "Run", ticks=12, whole=True, grid=False)
    number_axis(sheet.ax.yaxis, capitalised(metric_label(metric)), ticks=5)
    sheet.finish(
        f"Held-out {metric_label(metric)} in {len(repeats)} runs",
        f"{'Lower' if metric in LOWER_IS_BETTER else 'Higher'} is better. Within a run, the "
        "models share their rows.",
        keys={model_label(model): dot_key(pen) for model, pen in pens.items()},
    )
    return sheet.ax


def _spread(ax: Axes, values: np.ndarray, row: int, pen: Pen) -> None:
    ax.hlines(row, values.min(), values.max(), pen.color, linewidth=1.0)
    ax.plot(values, np.full(len(values), row), **pen.line(linestyle="none", alpha=0.7))


def _given(repeats: Repeats | None) -> Repeats:
    if repeats is None:
        raise InputError("The report has a single run. Make it with repeats=5, say.")
    return repeats
