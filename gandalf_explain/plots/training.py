"""How training and tuning went."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gandalf_explain.core.errors import InputError, counted
from gandalf_explain.plots.axes import (
    ROW_HEIGHT,
    dot_key,
    line_key,
    log_y_axis,
    name_rows,
    number_axis,
    value_label,
)
from gandalf_explain.plots.sheet import Panels, Sheet
from gandalf_explain.plots.style import BLUE, GREY, INK, MUTED, Pen, pens_of, themed
from gandalf_explain.plots.text import percent, short_names
from gandalf_explain.results.labels import capitalised, metric_label, model_label
from gandalf_explain.results.run import TrainingHistory, TuningResult

_TRAIN, _VALIDATION, _KEPT = Pen(GREY, "none", "--"), Pen(BLUE, "none"), Pen(INK, "o", "none")


@themed
def training_curve(history: TrainingHistory, ax: Axes | None = None) -> Axes:
    """Each member's loss by epoch, and the epoch whose weights it keeps.

    Parameters
    ----------
    history : TrainingHistory
        A fitted estimator's `history_`.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    members, epochs = history.train.shape
    validated = not np.isnan(history.validation).all()
    curves = {"Training rows": (history.train, _TRAIN)}
    if validated:
        curves["Validation rows"] = (history.validation, _VALIDATION)
    sheet = Sheet(ax, 2.8)
    keys: dict[str, Artist] = {}
    for label, (losses, pen) in curves.items():
        sheet.ax.plot(np.arange(1, epochs + 1), losses.T, **pen.line(linewidth=1.2))
        keys[label] = line_key(pen)
    best = np.array(history.best_epochs)
    judged = history.validation if validated else history.train
    sheet.ax.plot(best, judged[np.arange(members), best - 1], **_KEPT.line(markeredgecolor="white"))
    keys["Epoch that is kept"] = dot_key(_KEPT)
    number_axis(sheet.ax.xaxis, "Epoch", whole=True, grid=False)
    _loss_axis(sheet.ax, history)
    note = f"One line for each of the {members} members." if members > 1 else ""
    sheet.finish("How GANDALF's training went", "Lower is better.", note, keys=keys)
    return sheet.ax


@themed
def tuning_convergence(tuning: TuningResult, ax: Axes | None = None) -> Axes:
    """Each complete trial's validation score, and the best so far.

    Parameters
    ----------
    tuning : TuningResult
        From `tune`, or `report.results.tuning`.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    pens = pens_of(list(tuning.trials))
    trials = tuning.frame().reindex(columns=["model", "trial", "state", "score", "best_so_far"])
    complete = trials[trials["state"] == "complete"]
    sheet = Sheet(ax, 2.9)
    keys: dict[str, Artist] = {}
    for model, pen in pens.items():
        own, done = trials[trials["model"] == model], complete[complete["model"] == model]
        sheet.ax.plot(done["trial"], done["score"], **pen.line(linestyle="none", alpha=0.5))
        sheet.ax.step(own["trial"], own["best_so_far"], where="post", **pen.line(marker="none"))
        keys[f"{model_label(model)}, best so far"] = line_key(pen, marker="none")
    keys["One trial"] = dot_key(Pen(MUTED), alpha=0.5)
    number_axis(sheet.ax.xaxis, "Trial", whole=True, grid=False)
    number_axis(sheet.ax.yaxis, f"Validation {metric_label(tuning.metric)}")
    beyond = _zoom_on_good_trials(sheet.ax, *complete[["score", "best_so_far"]].to_numpy().T)
    hidden = {"pruned or failed trial": len(trials) - len(complete), "far worse trial": beyond}
    omitted = " and ".join(counted(count, what) for what, count in hidden.items() if count)
    sheet.finish(
        "How the search for settings went",
        f"{'Higher' if tuning.higher_is_better else 'Lower'} is better. Trial 1 is the defaults.",
        f"Not shown: {omitted}." if omitted else "",
        keys=keys,
    )
    return sheet.ax


@themed
def tuning_importance(tuning: TuningResult, ax: Panels = None) -> Figure:
    """Each setting's share of the variation in the trials' scores; a panel a model.

    Parameters
    ----------
    tuning : TuningResult
        From `tune`, or `report.results.tuning`.
    ax : Axes or a sequence of Axes, optional

    Returns
    -------
    Figure
    """
    importance = {model: shares for model, shares in tuning.importance.items() if shares}
    if not importance:
        raise InputError("Too few trials were completed to rank the settings. Run more trials.")
    rows = max(map(len, importance.values()))
    reach = max(max(shares.values()) for shares in importance.values()) or 1
    sheet = Sheet(ax, ROW_HEIGHT * rows + 0.45, len(importance))
    for panel, (model, pen) in zip(sheet.axes, pens_of(list(importance)).items(), strict=True):
        names, shares = zip(*sorted(importance[model].items(), key=lambda s: -s[1]), strict=True)
        panel.barh(range(len(names)), shares, 0.72, color=pen.color, linewidth=0)
        for row, share in enumerate(shares):
            value_label(panel, share, row, percent(share))
        name_rows(panel, short_names(names, 22))
        panel.set(xlim=(0, 1.25 * reach), ylim=(rows - 0.4, -0.6), xticks=[], frame_on=False)
        panel.set_title(model_label(model), loc="left")
    sheet.finish("Which settings matter", "Bars are shares of the variation in the trials' scores.")
    return sheet.figure


def _loss_axis(ax: Axes, history: TrainingHistory) -> None:
    label = capitalised(metric_label(history.loss))
    losses = np.concatenate([history.train, history.validation])
    if 0 < 10 * np.nanmin(losses) < np.nanmax(losses):
        log_y_axis(ax, label)
    else:
        number_axis(ax.yaxis, label)


def _zoom_on_good_trials(ax: Axes, scores: np.ndarray, best_so_far: np.ndarray) -> int:
    """Keep a few wild trials from flattening the rest. Returns how many fall outside."""
    if len(scores) < 8:
        return 0
    lower, upper = np.quantile(scores, [0.25, 0.75])
    near = np.abs(scores - np.median(scores)) <= 5 * (upper - lower)
    shown = np.concatenate([scores[near], best_so_far])
    if near.all() or not np.ptp(shown):
        return 0
    low, high = shown.min() - 0.05 * np.ptp(shown), shown.max() + 0.05 * np.ptp(shown)
    ax.set_ylim(low, high)
    return int(((scores < low) | (scores > high)).sum())
