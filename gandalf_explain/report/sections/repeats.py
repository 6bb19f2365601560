"""Whether another split would say the same."""

from functools import partial
from typing import Any

from gandalf_explain import plots
from gandalf_explain.report.results import Results
from gandalf_explain.report.sections.section import Exhibit, Section, Table
from gandalf_explain.report.words import named, score
from gandalf_explain.results.labels import capitalised, metric_label
from gandalf_explain.results.refits import TOP, Repeats

_LISTED_COLUMNS = 15


def what_holds(repeats: Repeats) -> str:
    runs, held = len(repeats), repeats.held
    if (shown := repeats.with_signal) < runs:
        return f"The model beats a simple guess in {shown} of {runs} runs, so no column is named."
    if held.empty:
        return f"No column is in the top {TOP} in all {runs} runs."
    return f"{named(held.index)} {'leads' if len(held) == 1 else 'lead'} in all {runs} runs."


def score_range(repeats: Repeats, metric: str) -> str:
    scores = repeats.score(metric)
    return (
        f"{capitalised(metric_label(metric))} ranges from {score(metric, scores.min())} to "
        f"{score(metric, scores.max())} over {len(repeats)} runs."
    )


def _exhibits(results: Results) -> dict[str, list[Exhibit]]:
    if (repeats := results.repeats) is None:
        return {}
    metric = results.scores.decision_metric
    importance = Exhibit(
        name="repeats_importance",
        title="Each column's weight in each run",
        reading="Each dot is one run. Where two columns' dots overlap, their order is luck.",
        finding=what_holds(repeats),
        tables=("repeats_columns", "repeats_importance"),
        draw=partial(plots.repeat_importance, repeats),
        option="Columns",
    )
    scores = Exhibit(
        name="repeats_scores",
        title="Each model's score in each run",
        reading="The models of one run share their rows, so their scores rise and fall together. "
        "A model is better if it is so in every run.",
        finding=score_range(repeats, metric),
        tables=("repeats_scores",),
        draw=partial(plots.repeat_scores, repeats, metric=metric),
        option="Scores",
    )
    return {"figures": [importance, scores]}


def _values(results: Results) -> dict[str, Any]:
    assert results.repeats is not None
    spread = results.repeats.frame()
    return {"repeats": results.repeats, "columns": list(spread[:_LISTED_COLUMNS].itertuples())}


def _tables(results: Results) -> list[Table]:
    if (repeats := results.repeats) is None:
        return []
    return [
        Table("repeats", "Each run's seed and verdict", repeats.runs),
        Table("repeats_columns", "The spread of each column's share and rank", repeats.frame()),
        Table("repeats_importance", "Every model's importances in each run", repeats.importance),
        Table("repeats_scores", "Every model's scores in each run", repeats.scores),
    ]


SECTION = Section("repeats", "Other splits", _exhibits, _tables, _values, optional=True)
