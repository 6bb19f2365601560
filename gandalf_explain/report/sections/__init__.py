"""The page's content: figures, tables and sentences. `SECTIONS` lists its parts in order."""

from collections.abc import Callable, Iterator
from typing import Any

from gandalf_explain.report.results import Results
from gandalf_explain.report.sections import (
    answer,
    columns,
    effects,
    repeats,
    scores,
    segments,
    stages,
    trust,
    waterfalls,
)
from gandalf_explain.report.sections.section import Section, Table

SECTIONS = [
    answer.SECTION,
    stages.SECTION,
    columns.SECTION,
    effects.SECTION,
    waterfalls.SECTION,
    segments.SECTION,
    trust.DRIFT_SECTION,
    trust.SECTION,
    repeats.SECTION,
    scores.SECTION,
    scores.MODELS_SECTION,
    columns.DATA_SECTION,
    Section("settings", "Settings"),
    Section("downloads", "Downloads"),
    Section("terms", "Terms"),
]


def report_plots(results: Results) -> Iterator[tuple[str, Callable[..., Any]]]:
    """The stem of each file in `figures/`, and what draws it."""
    for section in SECTIONS:
        yield from section.plots(results).items()


def report_tables(results: Results) -> list[Table]:
    """The tables that these results have, in the order of the page."""
    tables = (table for section in SECTIONS for table in section.tables(results))
    return [table for table in tables if table.frame is not None and len(table.frame)]
