"""The rules that turn numbers into verdicts."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

HOLDS, IN_PART, FAILS = "holds", "holds in part", "does not hold"
NOT_IN_PAPER = "Not in the paper"
NOT_RUN = "not tested: no finished run measures it"
LONE_SPLIT_MARGIN = 0.3
CHANCE = 0.1
HOLDS_FROM = 2 / 3

RULES = f"""\
A claim is judged table by table, on the mean difference over splits. A table is *ahead* or \
*behind* when that mean passes a margin, and *level* otherwise. Unless the row names another, the \
margin is that of a one-sided t-test over the splits, which a table without a real difference \
passes {CHANCE:.0%} of the time. A table with one split has a margin of {LONE_SPLIT_MARGIN} \
points, though a difference of about a point can then be chance.

"Better" needs tables ahead, and "as good" needs tables not behind. A claim **holds** when two \
thirds of the tables meet it, and "consistently" also needs none behind. "Better" **holds in \
part** from one third, if more are ahead than behind, and "as good" from half. A recovery rate \
holds from 90% and in part from 50%. **Does not hold** means that these runs do not show the \
claim; with few splits, they could miss a small effect.

A figure after ± is a standard deviation over tables. A point is 0.01 of accuracy, R², NDCG or a \
normalised score."""


@dataclass(frozen=True)
class Claim:
    claim: str
    paper: str
    ours: str
    verdict: str


def standings(differences: pd.Series, margin: float | pd.Series | None = None) -> pd.DataFrame:
    """Differences by (table, split) -> each table's mean, and 1 ahead, 0 level or -1 behind."""
    by_table = differences.dropna().astype(float).groupby(level="table", sort=False)
    found = by_table.agg(["mean", "sem", "size"])
    if margin is None:
        by_test = found["sem"] * stats.t.isf(CHANCE, found["size"] - 1)
        margin = by_test.fillna(LONE_SPLIT_MARGIN)
    found["margin"] = margin
    found["standing"] = np.sign(found["mean"]) * (found["mean"].abs() > found["margin"])
    return found


def better(
    claim: str,
    paper: str,
    differences: pd.Series,
    margin: float | pd.Series | None = None,
    *,
    consistently: bool = False,
) -> Claim:
    found = standings(differences, margin)
    if found.empty:
        return Claim(claim, paper, "", NOT_RUN)
    ahead, behind = (found["standing"] > 0).sum(), (found["standing"] < 0).sum()
    verdict = by_share(ahead, len(found)) if ahead > behind else FAILS
    if verdict == HOLDS and consistently and behind:
        verdict = IN_PART
    return Claim(claim, paper, _described(found), verdict)


def as_good(claim: str, paper: str, differences: pd.Series, margin: float | pd.Series) -> Claim:
    """The margin is a stated tolerance, since a test's would reward noise."""
    found = standings(differences, margin)
    if found.empty:
        return Claim(claim, paper, "", NOT_RUN)
    verdict = by_share((found["standing"] >= 0).sum(), len(found), part=1 / 2)
    return Claim(claim, paper, _described(found), verdict)


def by_share(met: int, cases: int, full: float = HOLDS_FROM, part: float = 1 / 3) -> str:
    if not cases:
        return NOT_RUN
    return HOLDS if met / cases >= full else IN_PART if met / cases >= part else FAILS


def by_split(rows: pd.DataFrame, across: str, value: str, names: list[str]) -> pd.DataFrame:
    """(table, split) × names. A name without rows gets an empty column."""
    means = (
        rows.astype({value: float}).groupby(["table", "split", across], sort=False)[value].mean()
    )
    # pandas 2.2 puts values under the wrong labels in `unstack(sort=False)`.
    return means.unstack().reindex(index=means.index.droplevel(across).unique(), columns=names)


def _described(found: pd.DataFrame) -> str:
    spread = f" ± {found['mean'].std():.2f}" if len(found) > 1 else ""
    words = {1: "ahead", 0: "level", -1: "behind"}
    counts = ", ".join(f"{(found['standing'] == at).sum()} {word}" for at, word in words.items())
    positive = f"above zero on {(found['mean'] > 0).sum()} of {len(found)} tables"
    return f"{found['mean'].mean():+.2f}{spread} points, {positive}; {counts}"
