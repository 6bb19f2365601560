"""The figure of fANOVA shares beside histograms of the settings that were tried."""

import math

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from analyses.paper.publish.page import panels
from gandalf_explain.plots.style import BLUE, FAINT, GREY

BINS: dict[str, list[float]] = {
    "n_stages": [2, 3, 4, 6, 9, 13, 20, 31],
    "dropout": [0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5],
    "init_sparsity": [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9],
    "learning_rate": [1e-6, 1e-4, 1e-3, 2e-3, 5e-3, 1e-2, 2e-2, 5e-2],
    "weight_decay": [1e-8, 1e-4, 1e-3, 1e-2, 0.03, 0.1, 0.3, 1],
}


def ranked(trials: pd.DataFrame, merit: pd.Series) -> pd.DataFrame:
    """Adds each trial's percentile among those of its table and split."""
    by_run = merit.astype(float).groupby([trials["table"], trials["split"]])
    return trials.assign(rank=100 * by_run.rank(pct=True))


def draw_settings(title: str, shares: pd.DataFrame, trials: pd.DataFrame) -> Figure:
    """One histogram for each column of `shares`."""
    figure, axes = panels(title, 2, math.ceil((1 + shares.shape[1]) / 2), 6)
    if len(shares):
        sns.boxplot(shares, orient="h", ax=axes[0], color=FAINT, linecolor=GREY, whis=(0, 100))
        sns.stripplot(shares, orient="h", ax=axes[0], color=BLUE, jitter=False, size=4)
    axes[0].set(xlabel="fANOVA share", ylabel=None)
    colours = ScalarMappable(Normalize(20, 80), "PiYG")
    for ax, name in zip(axes[1:], shares, strict=True):
        _histogram(ax, trials, name, colours)
    figure.colorbar(
        colours, ax=axes, shrink=0.6, extend="both", label="Mean rank (higher is better)"
    )
    return figure


def _histogram(ax: Axes, trials: pd.DataFrame, name: str, colours: ScalarMappable) -> None:
    edges = BINS[name]
    ranks = trials["rank"].groupby(np.digitize(trials[name], edges[1:-1])).agg(["size", "mean"])
    shades = colours.to_rgba(ranks["mean"].to_numpy())
    ax.bar(ranks.index, ranks["size"], 1, align="edge", color=shades, edgecolor=GREY)
    ax.set_xticks(range(len(edges)), [f"{edge:g}" for edge in edges], rotation=45)
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.set(xlabel=name, ylabel="Trials")
