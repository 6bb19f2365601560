"""Figure 5: which of the architecture's settings matter, and where their good values lie."""

from functools import partial

import pandas as pd
from scipy import stats

from analyses.paper.publish.claims import CHANCE, HOLDS_FROM, Claim, better, by_share, by_split
from analyses.paper.publish.page import Frames, Page, Picture, summary, with_spread
from analyses.paper.publish.trial_figure import draw_settings, ranked

_ARCHITECTURE = ["n_stages", "dropout", "init_sparsity"]
_METHOD = """\
As in the paper, the learning rate and the weight decay are held, here at their defaults. Each \
trial is one network, trained to the end, whose stages, dropout and initial sparsity are drawn at \
random from the tuning ranges. Each table has its own draws. Everything \
is measured by the validation loss. A trial's *rank* is its percentile within its table, so 100 \
is the best. A range is ahead or behind by a two-sample t-test on the ranks."""


def page(frames: Frames) -> Page:
    trials = ranked(frames["sweep"], -frames["sweep"]["loss"])
    shares = by_split(frames["shares"], "setting", "importance", _ARCHITECTURE)
    draw = partial(draw_settings, "The architecture's settings, drawn at random", shares)
    caption = "Top left: a dot is a table. The histograms hold all tables' trials."
    return Page(
        [
            _stages_claim(100 * shares.dropna()),
            _range_claim(trials, "dropout", "Dropout", 0.05),
            _range_claim(trials, "init_sparsity", "Initial sparsity", 0.5),
        ],
        [_METHOD, Picture("figure5", caption, draw, trials), "fANOVA shares:", summary(shares)],
    )


def _stages_claim(shares: pd.DataFrame) -> Claim:
    leaders = shares.groupby(level="table").mean().to_numpy().argmax(axis=1)
    first = int((leaders == 0).sum())
    figures = ", ".join(f"{name} {with_spread(shares[name], 0)}" for name in shares)
    return Claim(
        "The number of stages matters more than dropout and initial sparsity",
        "Fig. 5a: the highest fANOVA share",
        f"First on {first} of {len(leaders)} tables; shares in %: {figures}" * bool(len(shares)),
        by_share(first, len(leaders), part=HOLDS_FROM),
    )


def _range_claim(trials: pd.DataFrame, name: str, label: str, limit: float) -> Claim:
    gaps, margins = {}, {}
    for table, own in trials.groupby("table", sort=False):
        within, beyond = own["rank"][own[name] <= limit], own["rank"][own[name] > limit]
        if min(len(within), len(beyond)) > 1:
            gaps[table] = within.mean() - beyond.mean()
            interval = stats.ttest_ind(within, beyond).confidence_interval(1 - 2 * CHANCE)
            margins[table] = (interval.high - interval.low) / 2
    return better(
        f"{label} up to {limit} does better than more (a point is one of rank)",
        "Fig. 5: coloured histograms",
        pd.Series(gaps, dtype=float).rename_axis("table"),
        pd.Series(margins, dtype=float),
    )
