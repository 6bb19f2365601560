"""Whether another split would say the same."""

from functools import partial

from gandalf_explain import plots
from gandalf_explain.report import charts
from gandalf_explain.report.charts import SHARE, Bars, Field, Figure
from gandalf_explain.report.results import Results
from gandalf_explain.report.sections.section import Plots, Section, Table
from gandalf_explain.report.view import View
from gandalf_explain.report.words import named, quoted
from gandalf_explain.results.refits import TOP, Repeats

_LISTED_COLUMNS = 15


def what_holds(repeats: Repeats) -> str:
    runs, held = len(repeats), repeats.held
    if (shown := repeats.with_signal) < runs:
        return f"The model beats a simple guess in {shown} of {runs} runs, so no column is named."
    if held.empty:
        return f"No column is in the top {TOP} in all {runs} runs."
    return f"{named(held.index)} {'leads' if len(held) == 1 else 'lead'} in all {runs} runs."


def _figures(view: View) -> list[Figure]:
    repeats = view.choices.results.repeats
    if repeats is None or (shares := repeats.shares(view.model).head(_LISTED_COLUMNS)).empty:
        return []
    names, runs = list(shares.index), shares.to_numpy()
    firsts = int((shares.idxmax() == names[0]).sum())
    finding = f"{quoted(names[0])} is first in {firsts} of {len(repeats)} runs."
    mean = Field("Mean weight", runs.mean(axis=1), SHARE)
    series = Bars(
        mean, view.tone(view.model), low=runs.min(axis=1), high=runs.max(axis=1), dots=True
    )
    return [
        Figure(
            "repeats_importance",
            f"Each column's weight in {view.label}, over the runs",
            what_holds(repeats) if view.model == repeats.primary else finding,
            "A line runs from the lowest weight to the highest. Where two columns' lines overlap, "
            "their order may be luck.",
            charts.bars(Field("Column", names), [series], links=list(map(view.link, names))),
        )
    ]


def _plots(results: Results) -> Plots:
    if (repeats := results.repeats) is None:
        return {}
    metric = results.scores.decision_metric
    return {
        "repeats_importance": partial(plots.repeat_importance, repeats),
        "repeats_scores": partial(plots.repeat_scores, repeats, metric=metric),
    }


def _tables(results: Results) -> list[Table]:
    if (repeats := results.repeats) is None:
        return []
    return [
        Table("repeats", "Each run's seed and verdict", repeats.runs),
        Table("repeats_columns", "The spread of each column's share and rank", repeats.frame()),
        Table("repeats_importance", "Every model's importances in each run", repeats.importance),
        Table("repeats_scores", "Every model's scores in each run", repeats.scores),
    ]


SECTION = Section(
    "repeats",
    "Other splits",
    _figures,
    _tables,
    _plots,
    helpers={"listed": _LISTED_COLUMNS},
    applies=lambda results: results.repeats is not None,
)
