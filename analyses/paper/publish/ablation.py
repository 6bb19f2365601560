"""Figures 7c and d, 9 and 10: scores as columns are replaced by Gaussian noise."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from analyses.paper.publish.claims import NOT_IN_PAPER, Claim, as_good, better, by_split
from analyses.paper.publish.explained import EXPLAINED_MODELS, GAINS, in_paper
from analyses.paper.publish.page import Frames, Page, Picture, legend_below, panels, summary
from analyses.paper.quoted import QUOTED, is_numeric
from gandalf_explain.plots.style import BLUE, GREEN, INK, MUTED, ORANGE, RED, Pen

_RANDOM = "single random"
_LINES = {
    "single mask": ("Masks, one network", Pen(GREEN, "none")),
    "gates mask": ("Masks, four members", Pen(GREEN, "none", "--")),
    "single gradient_shap": ("GradientSHAP, one network", Pen(BLUE, "none", ":")),
    "xgboost xgboost_gain": ("XGBoost's mean gain", Pen(RED, "none", "--")),
    "xgboost xgboost_total_gain": ("XGBoost's total gain", Pen(ORANGE, "none", "--")),
    "xgboost xgboost_shap": ("XGBoost's TreeSHAP", Pen(INK, "none", ":")),
    _RANDOM: ("Random orders, one network", Pen(MUTED, "none")),
}
_ORDERS = {"morf": "Most relevant first (MoRF)", "lerf": "Least relevant first (LeRF)"}
_SHARES = np.linspace(0, 1, 101)
_COMPARABLE_POINTS = 10
_METHOD = """\
Each ranking is tested on its own model, with default settings and without retraining. A \
*normalised* curve is 1 with no column replaced and 0 with all replaced; noise in some columns \
can score below that. Its *height* is its mean over the share replaced. A good ranking has a low \
MoRF and a high LeRF, and a random order has the same expected height in both. Verdicts use the \
tables without categories, as in the paper, whose claims are judged on one network. XGBoost's \
importance may be its mean gain, the default, or its total gain; the paper does not say."""


def page(frames: Frames) -> Page:
    curves = frames["curves"]
    curves = curves.assign(line=curves["model"].astype(str) + " " + curves["ranking"].astype(str))
    normalised = _normalised(curves)
    numeric = normalised[normalised["table"].map(is_numeric).astype(bool)]
    heights = {order: _heights(normalised, order) for order in _ORDERS}
    gaps = (heights["lerf"] - heights["morf"]).drop(columns=_RANDOM)
    claims = [claim for model in EXPLAINED_MODELS for claim in _claims(numeric, model)]
    caption = (
        "Each table's test score, as the mean over splits. The band holds 90% of random orders."
    )
    return Page(
        claims,
        [
            _METHOD,
            Picture("figure7cd", "Medians over the tables without categories.", _medians, numeric),
            Picture("figure9", caption, partial(_by_table, "morf"), curves),
            Picture("figure10", caption, partial(_by_table, "lerf"), curves),
            "LeRF's height minus MoRF's, in points, with the standard deviation over splits:",
            summary(gaps.rename(columns=lambda line: _LINES[line][0]), 1),
        ],
    )


def _normalised(curves: pd.DataFrame) -> pd.DataFrame:
    """Each curve on one grid of shares."""
    keys = ["table", "split", "line"]
    parts = []
    for names, own in curves.groupby(keys, sort=False):
        whole, none = own["morf"].iloc[[0, -1]]
        shares = own["removed"] / own["removed"].max()
        scaled = (own[[*_ORDERS]] - none) / (whole - none if whole > none else math.nan)
        lines = {order: np.interp(_SHARES, shares, scaled[order]) for order in _ORDERS}
        parts.append(
            pd.DataFrame({**dict(zip(keys, names, strict=True)), "share": _SHARES, **lines})
        )
    return pd.concat(parts, ignore_index=True) if parts else curves.assign(share=0.0)


def _heights(normalised: pd.DataFrame, order: str) -> pd.DataFrame:
    return 100 * by_split(normalised, "line", order, [*_LINES])


def _claims(normalised: pd.DataFrame, model: str) -> Iterator[Claim]:
    morf, lerf = _heights(normalised, "morf"), _heights(normalised, "lerf")
    name, masks = EXPLAINED_MODELS[model], f"{model} mask"
    yield better(
        f"{name}: in the masks' order, MoRF falls faster than LeRF",
        in_paper(model, "Figs. 7 and 10: a sharp fall, against a slower one"),
        lerf[masks] - morf[masks],
    )
    for kind, gain in GAINS.items():
        yield as_good(
            f"{name}: MoRF falls as fast as XGBoost's by {gain}, "
            f"within {_COMPARABLE_POINTS} points",
            in_paper(model, "Fig. 9: comparable to XGBoost's importance"),
            morf[f"xgboost {kind}"] - morf[masks],
            _COMPARABLE_POINTS,
        )
    yield as_good(
        f"{name}: LeRF stays as high as XGBoost's by total gain, "
        f"within {_COMPARABLE_POINTS} points",
        NOT_IN_PAPER,
        lerf[masks] - lerf["xgboost xgboost_total_gain"],
        _COMPARABLE_POINTS,
    )


def _medians(normalised: pd.DataFrame) -> Figure:
    title = "Median normalised score on " + ", ".join(normalised["table"].unique())
    figure, axes = panels(title, 1, 2, 3.8, sharey=True)
    for ax, (order, name) in zip(axes, _ORDERS.items(), strict=True):
        for line, (label, pen) in _LINES.items():
            by_table = normalised[normalised["line"] == line].groupby(["share", "table"])[order]
            ax.plot(by_table.mean().groupby("share").median(), label=label, **pen.line())
        ax.set(title=name, xlabel="Share of columns replaced")
    axes[0].set_ylabel("Normalised score")
    legend_below(figure)
    return figure


def _by_table(order: str, curves: pd.DataFrame) -> Figure:
    """Tables with categories start a row of their own."""
    places: list[str | None] = []
    for numeric in (True, False):
        tables = [table for table in curves["table"].unique() if is_numeric(table) == numeric]
        places += [*tables, *[None] * (-len(tables) % 4)]
    figure, axes = panels(_ORDERS[order], len(places) // 4, 4, 0.8 + 0.6 * len(places))
    for ax, table in zip(axes, places, strict=True):
        if table is None:
            ax.remove()
            continue
        for line, (label, pen) in _LINES.items():
            own = curves[(curves["table"] == table) & (curves["line"] == line)]
            ax.plot(own.groupby("removed")[order].mean(), label=label, **pen.line(linewidth=1.5))
        random = curves[(curves["table"] == table) & (curves["line"] == _RANDOM)]
        band = random.groupby("removed")[["low", "high"]].mean()
        ax.fill_between(band.index, band["low"], band["high"], color=MUTED, alpha=0.15, linewidth=0)
        metric = "Accuracy" if QUOTED.at[table, "task"] == "classification" else "R²"
        title = table if is_numeric(table) else f"{table}\n(has categories)"
        ax.set(title=title, xlabel="Columns replaced", ylabel=metric)
    legend_below(figure)
    return figure
