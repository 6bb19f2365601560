"""Figure 8: how fast tuning converges, and what its searches tried."""

import math
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from analyses.paper.publish.claims import Claim, better, by_split
from analyses.paper.publish.page import Frames, Page, Picture, legend_below, panels
from analyses.paper.publish.trial_figure import BINS, draw_settings, ranked
from gandalf_explain.plots.style import pens_of
from gandalf_explain.results.labels import metric_label, model_label

_EARLY_TRIAL = 5
_METHOD = """\
Every split of a table has its own search, and everything here is measured on validation rows. The \
first trial is each model's defaults, and a GANDALF trial has four members."""
_CAPTION = """\
Top left: a dot is a search. The histograms hold all searches' trials, and a trial's rank is its \
percentile within its search. Pruned trials count with their last score. Searches with the same \
split number share their random trials, so tables are not independent evidence here. \
[Figure 5](../settings/README.md) holds the learning rate and weight decay still."""


def page(frames: Frames) -> Page:
    trials = frames["trials"].reindex(columns=frames["trials"].columns.union([*BINS], sort=False))
    sign = np.where(trials["metric"] == "r2", 1.0, -1.0)
    trials = trials.assign(merit=sign * trials["score"], best_merit=sign * trials["best_so_far"])
    own = trials[trials["model"] == "gandalf"].astype({"merit": float})
    own = ranked(own, own["merit"])
    shares = frames["importance"].query("model == 'gandalf'")
    shares = by_split(shares, "setting", "importance", [*BINS])
    draw = partial(draw_settings, "GANDALF's settings across the searches", shares)
    return Page(
        [_early_lead_claim(trials)],
        [
            _METHOD,
            Picture("figure8", "Lines are means over a table's splits.", _convergence, trials),
            Picture("trials", _CAPTION, draw, own),
            "GANDALF's best trial in each search:",
            _best_trials(own),
        ],
    )


def _early_lead_claim(trials: pd.DataFrame) -> Claim:
    early = trials[trials["trial"] == _EARLY_TRIAL]
    best = 100 * by_split(early, "model", "best_merit", ["gandalf", "xgboost"])
    return better(
        f"GANDALF leads XGBoost after {_EARLY_TRIAL} trials (in validation log loss or R²)",
        "Fig. 8: best of all models on 13 of 18 tables",
        best["gandalf"] - best["xgboost"],
    )


def _best_trials(trials: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (table, split), own in trials.groupby(["table", "split"], sort=False):
        complete = own[own["state"] == "complete"]
        best, metric = complete.loc[complete["merit"].idxmax()], metric_label(own["metric"].iloc[0])
        rows.append(
            {"Table": table, "Split": split, "Pruned": (own["state"] == "pruned").sum()}
            | {"Best trial": best["trial"]}
            | {f"`{name}`": f"{best[name]:g}" for name in BINS}
            | {"Defaults → best": f"{metric} {own['score'].iloc[0]:.4f} → {best['score']:.4f}"}
        )
    return pd.DataFrame(rows)


def _convergence(trials: pd.DataFrame) -> Figure:
    tables = trials.groupby("table", sort=False)
    rows = math.ceil(len(tables) / 4)
    figure, axes = panels("The best validation score so far", rows, 4, 0.8 + 2.4 * rows)
    for ax, (table, own) in zip(axes, tables, strict=False):
        for model, pen in pens_of(["gandalf", "xgboost"]).items():
            best = own[own["model"] == model].groupby("trial")["best_so_far"].mean()
            line = pen.line(marker="none", drawstyle="steps-post")
            ax.plot(best, label=model_label(model), **line)
        metric = own["metric"].iloc[0]
        direction = "higher" if metric == "r2" else "lower"
        ax.set(
            title=table, xlabel="Trial", ylabel=f"{metric_label(metric)} ({direction} is better)"
        )
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    for ax in axes[len(tables) :]:
        ax.remove()
    legend_below(figure)
    return figure
