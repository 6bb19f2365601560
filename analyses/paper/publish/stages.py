"""Figure 6: stage masks on tables whose informative columns are known."""

from functools import partial

import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import binomtest

import gandalf_explain as ge
from analyses.paper.publish.claims import Claim, by_share
from analyses.paper.publish.page import Frames, Page, Picture, panels

_RANKINGS = {
    "member": "One network's masks",
    "mask": "Masks, mean of members",
    "gradient_shap": "GradientSHAP",
}
_METHOD = """\
Each table has 10,000 rows and 8 columns, of which the first 4 are informative. The target is a \
weighted sum of those (linear) or of their squares (quadratic), plus noise; the paper gives no \
formulas. Models have 6 stages, and the epochs in [run.json](run.json). The \
initial sparsity is 0.1. A ranking *recovers* the truth \
when its top 4 columns are the informative ones, which a random order does once in 70 times. The \
paper trains one network, so the verdict counts single members. GradientSHAP shows whether the \
model itself uses the right columns."""


def page(frames: Frames) -> Page:
    rows = frames["recovery"].assign(
        ranking=lambda r: r["ranking"].astype(str).str.replace(r" \d+", "", regex=True),
        recovered=lambda r: r["precision"] == 1,
    )
    networks = rows[rows["ranking"] == "member"]
    caption = "The first seed's first member; the rates cover all seeds. White is exactly zero."
    return Page(
        [_claim(networks)],
        [
            _METHOD,
            Picture("figure6", caption, partial(_draw, networks), frames["masks"]),
            _table(rows),
        ],
    )


def _claim(own: pd.DataFrame) -> Claim:
    claim, paper = "The masks isolate the 4 informative of 8 columns", "Fig. 6: one picture a table"
    verdict = by_share(own["recovered"].sum(), len(own), full=0.9, part=0.5)
    if own.empty:
        return Claim(claim, paper, "", verdict)
    low, high = binomtest(int(own["recovered"].sum()), len(own)).proportion_ci()
    ours = f"{_rate(own)} networks (95% interval {low:.0%} to {high:.0%})"
    return Claim(claim, paper, ours, verdict)


def _rate(rows: pd.DataFrame) -> str:
    return f"{rows['recovered'].sum()} of {len(rows)}"


def _table(rows: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Target": kind,
            **{
                _RANKINGS[ranking]: f"{_rate(runs)}, AUC {runs['auc'].mean():.2f}"
                for ranking, runs in own.groupby("ranking")
            },
        }
        for kind, own in rows.groupby("table", sort=False)
    )


def _draw(networks: pd.DataFrame, masks: pd.DataFrame) -> Figure:
    figure, axes = panels("Stage masks; the informative columns are outlined", 1, 2, 3.4)
    cases = masks.groupby("table", sort=False)
    for ax, (kind, own) in zip(axes, cases, strict=False):
        grid = own.pivot(index="stage", columns="column", values="mask")
        found = ge.StageMasks(grid.to_numpy(float)[None], tuple(grid.columns), "gates")
        ge.plots.stage_heatmap(found, ax, informative=set(own["column"][own["informative"]]))
        ax.legend_ = None
        ax.texts[-1].remove()  # the footnote, which the caption replaces
        runs = networks[networks["table"] == kind]
        ax.set_title(f"{kind}\n{_rate(runs)} networks recover the truth")
    return figure
