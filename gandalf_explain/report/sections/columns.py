"""Which columns matter: the table with a row for every column, and the figures."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from gandalf_explain import plots
from gandalf_explain.core.errors import counted
from gandalf_explain.report.results import Results
from gandalf_explain.report.sections.section import Exhibit, Section, Table, attributes, stacked
from gandalf_explain.report.words import joined, named, percent, quoted
from gandalf_explain.results.checks import ColumnGroups, ColumnTests
from gandalf_explain.results.labels import method_label, ranking_label
from gandalf_explain.results.run import ColumnSummary

MAX_LISTED = 2_000

_KINDS = {"numeric": "number", "categorical": "category", "boolean": "yes/no", "text": "free text"}
_RANKINGS_A_FIGURE = 4


@dataclass(frozen=True)
class ColumnRow:
    """`shares` holds the column's share of each shown ranking; it is empty if it was set aside."""

    column: ColumnSummary
    kind: str
    rank: int | None
    rank_range: str
    shares: dict[str, float]
    direction: str

    @property
    def remark(self) -> str:
        missing = self.column.missing
        return self.column.note or (f"{counted(missing, 'empty cell')}." if missing else "")


def shown_rankings(results: Results) -> dict[str, str]:
    headings = {model.ranking: model.label for model in (results.primary, *results.others)}
    if results.masked:
        headings[results.masked.mask] = "Masks"
    return {name: heading for name, heading in headings.items() if name in results.importance}


def column_rows(results: Results) -> list[ColumnRow]:
    """Used columns by rank, then the others."""
    ranks = results.ranked().rank(ascending=False, method="min").dropna().astype(int).to_dict()
    shares = {name: results.shares(name).to_dict() for name in shown_rankings(results)}
    directions = {effect.column: effect.summary for effect in results.effects if results.has_signal}
    ranges = _rank_ranges(results)
    rows = [
        ColumnRow(
            column=column,
            kind=_KINDS.get(column.kind, column.kind),
            rank=ranks.get(column.name),
            rank_range=ranges.get(column.name, ""),
            shares={name: of[column.name] for name, of in shares.items() if column.name in of},
            direction=directions.get(column.name, ""),
        )
        for column in results.data.columns
    ]
    return sorted(rows, key=lambda row: row.rank or len(rows) + 1)


def _rank_ranges(results: Results) -> dict[str, str]:
    spread = results.uncertainty.get(results.primary.ranking)
    if spread is None or spread.best_rank is None or spread.worst_rank is None:
        return {}
    ranges = zip(spread.columns, spread.best_rank, spread.worst_rank, strict=True)
    return {name: f"{best:.0f}–{worst:.0f}" for name, best, worst in ranges if best != worst}


def largest_share(rows: list[ColumnRow]) -> float:
    return max((share for row in rows for share in row.shares.values()), default=0.0)


def importance(results: Results) -> list[Exhibit]:
    pair = (results.primary, *results.others[:1])
    leading = [name for model in pair for name in (model.ranking, *model.built_in[:1])]
    first = [name for name in leading if name in results.importance]
    rest = [name for name in results.importance if name not in first]
    step = _RANKINGS_A_FIGURE
    sets = [first, *(rest[at : at + step] for at in range(0, len(rest), step))]
    return [_importance(results, rankings, at) for at, rankings in enumerate(sets)]


def _importance(results: Results, rankings: list[str], at: int) -> Exhibit:
    return Exhibit(
        name=f"importance_more_{at}" if at else "importance",
        title="Each column's importance, measured in several ways",
        reading="A longer bar means that the model leans more on the column. Where the methods "
        "agree, the order does not depend on how it was measured. A thin line, where there is "
        "one, shows how uncertain a bar is.",
        finding=leaders(results, rankings),
        tables=("importance", "uncertainty"),
        draw=partial(
            plots.importance_bars,
            results.importance,
            uncertainty=results.uncertainty or None,
            rankings=rankings,
        ),
        option=", ".join(map(method_label, rankings)),
    )


def leaders(results: Results, rankings: list[str]) -> str:
    """Which column each ranking puts first."""
    by_leader: dict[str, list[str]] = {}
    for ranking in rankings:
        by_leader.setdefault(_leader(results, ranking), []).append(ranking_label(ranking))
    if len(by_leader) == 1 and len(rankings) > 1:
        return f"All {len(rankings)} rankings put {next(iter(by_leader))} first."
    parts = (f"{leader} by {joined(labels)}" for leader, labels in by_leader.items())
    return f"First comes {'; '.join(parts)}."


def _leader(results: Results, ranking: str) -> str:
    ranked = results.ranked(ranking)
    tied = ranked.index[ranked == ranked.iloc[0]]
    if len(tied) == len(ranked) > 1 or not ranked.any():
        return "no column"
    return quoted(tied[0]) if len(tied) == 1 else f"{named(tied, 2)} jointly"


def groups(results: Results) -> list[Exhibit]:
    if results.groups is None or not results.groups.groups:
        return []
    return [
        Exhibit(
            name="correlated_groups",
            title="Columns that carry the same information",
            reading="A model can share the credit between such columns in any way it likes. "
            "Judge them by the bar for the whole group, not one by one.",
            finding=_groups_finding(results.groups),
            tables=("groups",),
            draw=partial(plots.correlated_groups, results.groups),
        )
    ]


def _groups_finding(found: ColumnGroups) -> str:
    group = found.groups[0]
    ranked = sorted(zip(group.columns, group.separate_importance, strict=True), key=lambda c: -c[1])
    first = named((name for name, _ in ranked), 3)
    if len(found.groups) == 1:
        return f"One group of columns moves together: {first}."
    return f"{len(found.groups):,} groups of columns move together. The leading one holds {first}."


def column_tests(results: Results) -> list[Exhibit]:
    if results.column_tests is None:
        return []
    return [
        Exhibit(
            name="column_tests",
            title="Which columns add something that the others lack",
            reading="Each mark shows how much worse the predictions get when one column is "
            "redrawn from what the other columns imply. A column can matter and still add "
            "nothing, if another says the same.",
            finding=_tests_finding(results.column_tests),
            tables=("column_tests",),
            draw=partial(plots.column_tests, results.column_tests),
        )
    ]


def _tests_finding(tests: ColumnTests) -> str:
    if not tests.selected:
        return "No column is shown to add predictive value, given the others."
    return (
        f"Shown to add predictive value: {named(tests.selected)} ({len(tests.selected):,} of "
        f"{counted(len(tests.columns), 'column')}). The test aims to keep false finds to "
        f"{percent(tests.fdr)} of such a list."
    )


def _tables(results: Results) -> list[Table]:
    summary = results.attribution_summaries.get(results.primary.ranking)
    classes = summary.by_class.items() if summary else ()
    by_class = [(name, *item) for name, series in classes for item in series.items()]
    return [
        Table(
            "importance",
            "Each column's importance by every ranking",
            results.importance_frame().reset_index(allow_duplicates=True),
        ),
        Table(
            "importance_by_class",
            "Each column's importance for each class",
            pd.DataFrame(by_class, columns=["class", "column", "importance"]),
        ),
        Table(
            "uncertainty",
            "Intervals for importances and ranks",
            stacked(results.uncertainty.values()),
        ),
        Table("groups", "Groups of correlated columns", stacked([results.groups])),
        Table(
            "column_tests",
            "Whether each column adds value, given the others",
            stacked([results.column_tests]),
        ),
        Table(
            "truth",
            "How well each ranking finds the columns known to matter",
            stacked([results.truth]),
        ),
    ]


def _values(results: Results) -> dict[str, Any]:
    rows = column_rows(results)
    shown = {"rankings": shown_rankings(results), "largest": largest_share(rows)}
    return {"column_rows": rows, "most_listed": MAX_LISTED, **shown}


def _data_tables(results: Results) -> list[Table]:
    read = attributes(results.data.columns, "name", "kind", "used", "missing", "note")
    return [Table("columns", "How each column was read", read)]


SECTION = Section(
    "columns",
    "Which columns matter",
    lambda r: {"importance": importance(r), "groups": groups(r), "column_tests": column_tests(r)},
    _tables,
    _values,
)
DATA_SECTION = Section("data", "The data", tables=_data_tables, values=_values)
