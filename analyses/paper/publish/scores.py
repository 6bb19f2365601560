"""Tables 3 and 5 and Figures 3 and 4: test scores, and the size of the networks."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullLocator

from analyses.paper.publish.claims import Claim, as_good, better, by_split
from analyses.paper.publish.page import Frames, Page, Picture, panels, summary, with_spread
from analyses.paper.quoted import (
    DEEP_RIVALS,
    QUOTED,
    QUOTED_MODELS,
    TABSURVEY,
    TABULAR_BENCHMARK,
    tables_of,
)
from gandalf_explain.plots.style import BLUE, FAINT, GREY, INK, ORANGE

_MODELS = {
    "gandalf": "GANDALF, defaults",
    "gandalf_tuned": "GANDALF, tuned",
    "gandalf_single": "GANDALF, one member",
    "gandalf_paper": "GANDALF, paper's settings",
    "xgboost": "XGBoost, defaults",
    "xgboost_tuned": "XGBoost, tuned",
    "mlp": "MLP",
}
_QUOTED = {model: f"{model}, quoted" for model in QUOTED_MODELS}
# How far below the paper's score ours may lie. TabSurvey's are validation scores, so get more.
_ALLOWANCE = QUOTED["benchmark"].map({TABULAR_BENCHMARK: 0.5, TABSURVEY: 1.0})
_MIN_SPLITS_SHARE = 1 / 3
_METHOD = """\
Scores are accuracy or R² on test rows, out of 100, with the standard deviation over splits. The \
Tabular Benchmark's tables use its own splits. TabSurvey's are split 70/30 here too, but the \
paper tunes on the 30% that it reports and bins two of california_housing's columns, so that \
comparison is approximate. "Paper's settings" is one member with the values of Tables 6 and 7 \
and this toolkit's training loop, whose masks learn at a rate of their own. Verdicts use the \
tuned models where there are any, and defaults elsewhere; both have four members, where the \
paper has one network. Quoted scores come from the paper and were not rerun. They are means over \
all of the paper's splits, and one split can lie far from that mean. So a table with under a \
third of those splits is left out of the figures and of the verdicts on quoted scores."""
_CAPTION = """\
A dot is a table. Distance to the minimum is 0 for a table's worst model and 1 for its best, \
quoted models included. The paper's has more models and tables, so the two cannot be compared. \
"Tuned" falls back to the defaults on tables that were not tuned."""


def page(frames: Frames) -> Page:
    rows = frames["scores"]
    points = _points(rows)
    parts: list[str | pd.DataFrame | Picture] = [
        _METHOD,
        "## Defaults and tuned, beside the paper",
        "The target is the paper's score less half a point, or less one point on TabSurvey.",
        _targets(points),
    ]
    for benchmark, figure in ((TABULAR_BENCHMARK, "figure3"), (TABSURVEY, "figure4")):
        own = _within(points, benchmark)
        distances = _distances(_comparable(own))
        sizes = rows[rows["table"].isin(distances.index)]
        parts += [
            f"## {benchmark}",
            summary(own.rename(columns=_MODELS)[[*_MODELS.values()]]),
            summary(own[[*_QUOTED.values()]].groupby(level="table", sort=False).mean()),
            Picture(figure, _CAPTION, partial(_draw, benchmark, sizes), distances),
            _overview(distances, sizes),
        ]
    errors = by_split(rows[rows["table"].isin(_in_mse())], "model", "test_mse", [*_MODELS])
    errors[_QUOTED["GANDALF"]] = errors.index.get_level_values("table").map(QUOTED["GANDALF"])
    parts += [
        "The paper gives mean squared error here; above, it is turned into R² on our test rows.",
        summary(errors.dropna(axis=1, how="all").rename(columns=_MODELS), 3),
    ]
    return Page([*_claims(points)], parts)


def _in_mse() -> pd.Index:
    return QUOTED.index[QUOTED["unit"] == "mse"]


def _points(rows: pd.DataFrame) -> pd.DataFrame:
    """(table, split) × our models and the quoted ones."""
    ours = by_split(rows, "model", "test", [*_MODELS])
    quoted = QUOTED.loc[ours.index.get_level_values("table"), QUOTED_MODELS].set_axis(ours.index)
    errors = by_split(rows, "model", "test_mse", [*_MODELS])
    mse_per_point = (errors / (100 - ours)).mean(axis=1)
    in_mse = ours.index.get_level_values("table").isin(_in_mse())
    quoted.loc[in_mse] = 100 - quoted[in_mse].div(mse_per_point[in_mse], axis=0)
    return ours.join(quoted.rename(columns=_QUOTED))


def _within(points: pd.DataFrame, benchmark: str) -> pd.DataFrame:
    return points[points.index.get_level_values("table").isin(tables_of(benchmark))]


def _comparable(points: pd.DataFrame) -> pd.DataFrame:
    """The tables with enough splits to stand beside a quoted mean over all of them."""
    tables = points.index.get_level_values("table")
    share = tables.value_counts() / QUOTED["splits"]
    return points[tables.isin(share.index[share >= _MIN_SPLITS_SHARE])]


def _tuned_or_default(points: pd.DataFrame) -> pd.DataFrame:
    models = ("gandalf", "xgboost")
    return points.fillna({f"{model}_tuned": points[model] for model in models})


def _claims(measured: pd.DataFrame) -> Iterator[Claim]:
    points = _tuned_or_default(measured)
    yield from _benchmark_claims(_within(points, TABULAR_BENCHMARK))
    yield from _survey_claims(_within(points, TABSURVEY))
    own = _comparable(measured)
    was_tuned = own["gandalf_tuned"].notna().groupby(level="table").transform("any").astype(bool)
    within = "within half a point (one on TabSurvey)"
    for claim, scores in (
        (f"Tuned GANDALF reaches the paper's scores, {within}", own["gandalf_tuned"]),
        ("On the other tables, the defaults reach them", own["gandalf"].where(~was_tuned)),
        ("The settings of Tables 6 and 7 reach them", own["gandalf_paper"]),
    ):
        yield as_good(claim, "Tables 3 and 5", scores - own[_QUOTED["GANDALF"]], _ALLOWANCE)
    yield from _size_claims()


def _benchmark_claims(points: pd.DataFrame) -> Iterator[Claim]:
    deep = [_QUOTED[model] for model in DEEP_RIVALS]
    for claim, own, model, rivals, quoted in (
        ("GANDALF beats XGBoost", points, "gandalf_tuned", ["xgboost_tuned"], ["XGBoost"]),
        ("One untuned network beats an untuned MLP", points, "gandalf_single", ["mlp"], ["MLP"]),
        (
            "GANDALF beats the best quoted score of FT-Transformer, ResNet and SAINT",
            _comparable(points),
            "gandalf_tuned",
            deep,
            DEEP_RIVALS,
        ),
    ):
        lead = own[model] - own[rivals].max(axis=1)
        yield better(f"{claim} on the Tabular Benchmark", _papers_lead(own, quoted), lead)


def _survey_claims(points: pd.DataFrame) -> Iterator[Claim]:
    yield as_good(
        "GANDALF is as good as XGBoost on TabSurvey, within 1 point",
        "Table 5: adult 86.7 against 87.3; california_housing MSE 0.160 against 0.206",
        points["gandalf_tuned"] - points["xgboost_tuned"],
        1.0,
    )
    yield better(
        "GANDALF beats SAINT's quoted score on TabSurvey",
        "Table 5: adult 86.7 against 86.1; california_housing MSE 0.160 against 0.226",
        points["gandalf_tuned"] - points[_QUOTED["SAINT"]],
    )


def _size_claims() -> Iterator[Claim]:
    counted = "Counted for GANDALF and the MLP"
    yield Claim(
        "GANDALF needs fewer parameters and operations than other deep models",
        "Fig. 3: box plots only",
        counted,
        "not tested: the other deep models are not trained here, and the paper lists no counts",
    )
    yield Claim(
        "Its computing cost is comparable to an MLP's",
        "Section 5: no figure",
        counted,
        "not tested: the MLP's size is chosen here, not tuned",
    )


def _papers_lead(points: pd.DataFrame, rivals: list[str]) -> str:
    quoted = QUOTED.loc[[*tables_of(TABULAR_BENCHMARK)]]
    leads = quoted["GANDALF"] - quoted[rivals].max(axis=1)
    were_run = leads.index.isin(points.index.get_level_values("table"))
    same, others = leads[were_run], leads[~were_run]
    if same.empty:
        return "Table 3"
    ahead = f"ahead on {(same > 0).sum()} of {len(same)}"
    rest = f"; its other {len(others)} tables: {others.mean():+.2f}" if len(others) else ""
    return f"Table 3, same tables: {same.mean():+.2f} points, {ahead}{rest}"


def _targets(points: pd.DataFrame) -> pd.DataFrame:
    """A tuned table shows its tuned splits only, so that its columns share their test rows."""
    tuned = points["gandalf_tuned"].notna()
    points = points[tuned | ~tuned.groupby(level="table").transform("any").astype(bool)]
    points = points.dropna(subset="gandalf")
    table = summary(
        points[["gandalf", "gandalf_tuned", "xgboost", "xgboost_tuned"]].rename(columns=_MODELS)
    )
    means = points.groupby(level="table", sort=False).mean()
    paper = means[_QUOTED["GANDALF"]]
    target = paper - _ALLOWANCE[means.index]
    table["Paper's GANDALF"], table["Target"] = ([f"{v:.2f}" for v in s] for s in (paper, target))
    done = points.groupby(level="table", sort=False).size()
    table["Splits"] = [f"{count} of {QUOTED.at[name, 'splits']}" for name, count in done.items()]
    for name, model in (("Defaults meet it", "gandalf"), ("Tuned meets it", "gandalf_tuned")):
        table[name] = [_meets(gap) for gap in means[model] - target]
    return table


def _meets(gap: float) -> str:
    return "not tuned" if pd.isna(gap) else "yes" if gap >= 0 else f"no, by {-gap:.2f}"


def _distances(points: pd.DataFrame) -> pd.DataFrame:
    """Tables × models, from the splits on which all our models have run."""
    whole = _tuned_or_default(points).dropna(subset=[*_MODELS])
    means = whole.groupby(level="table").mean().dropna(axis=1, how="all").rename(columns=_MODELS)
    above_worst = means.sub(means.min(axis=1), axis=0)
    return above_worst.div(above_worst.max(axis=1), axis=0)


def _sizes(rows: pd.DataFrame, count: str) -> pd.DataFrame:
    sizes = _tuned_or_default(by_split(rows, "model", count, [*_MODELS]))
    return sizes.groupby(level="table").mean().rename(columns=_MODELS)


def _overview(distances: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame(index=distances.columns.rename("Model"))
    table["Average distance to the minimum"] = [with_spread(distances[m]) for m in distances]
    for count, name in (("parameters", "Median parameters"), ("macs", "Median MACs a row")):
        table[name] = _sizes(rows, count).median().dropna().map("{:,.0f}".format)
    return table.reset_index()


def _draw(benchmark: str, rows: pd.DataFrame, distances: pd.DataFrame) -> Figure:
    title = f"{benchmark}: scores and sizes on {len(distances)} of its tables"
    figure, axes = panels(title, 1, 3, 4.6, sharey=True, width_ratios=[3, 2, 2])
    _boxes(axes[0], distances, "Distance to the minimum (higher is better)")
    for ax, count, label in zip(
        axes[1:], ("parameters", "macs"), ("Parameters", "Multiply-accumulates a row"), strict=True
    ):
        ax.set_xscale("log")
        _boxes(ax, _sizes(rows, count).reindex(columns=distances.columns), label)
        ax.xaxis.set(major_locator=LogLocator(subs=(1, 3)), minor_locator=NullLocator())
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def _boxes(ax: Axes, by_table: pd.DataFrame, label: str) -> None:
    colours = {"GANDALF": BLUE, "XGBoost": ORANGE, "MLP": INK}
    palette = [GREY if "quoted" in m else colours[m.split(",")[0]] for m in by_table]
    sns.boxplot(by_table, orient="h", ax=ax, color=FAINT, linecolor=GREY, whis=(0, 100), width=0.6)
    sns.stripplot(by_table, orient="h", ax=ax, palette=palette, jitter=False, size=4.5)
    ax.set(xlabel=label, ylabel=None)
