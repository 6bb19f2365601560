"""Showing how a file was read, without training."""

from pathlib import Path
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gandalf_explain.core.errors import counted, printable
from gandalf_explain.data.columns import Column
from gandalf_explain.data.table import ReadOptions, load_table
from gandalf_explain.data.target import Target, count_hint, has_label

_UNWATCHED_WIDTH = 200
_LONGEST_EXAMPLE = 24


def inspect_table(
    path: Path,
    target: str | None,
    task: str | None,
    kinds: dict[str, str],
    drop: list[str],
    reading: dict[str, Any],
) -> None:
    table = load_table(path, ReadOptions(**reading), kinds, drop, target=target)
    frame, columns = table.frame, table.schema.columns
    lines = [f"{path.name}: {counted(len(frame), 'row')}, {counted(len(columns), 'column')}"]
    lines += [*table.notes, *([_about_target(frame[target], task)] if target else [])]
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("Column", "Kind", "Used", "Missing", "Values", "Note"):
        grid.add_column(
            heading, overflow="fold", justify="right" if heading == "Missing" else "left"
        )
    for column in columns:
        use = "target" if column.name == target else "yes" if column.used else "no"
        values = _values(frame[column.name], column)
        cells = (column.name, column.kind, use, f"{column.missing:,}", values, column.note)
        grid.add_row(*(Text(printable(cell)) for cell in cells))
    print(printable("\n".join(lines)))
    console = Console()
    if not console.is_terminal:
        console.width = _UNWATCHED_WIDTH
    console.print(grid)


def _about_target(cells: pd.Series, task: str | None) -> str:
    unlabelled = int((~has_label(cells)).sum())
    text = Target.fit(cells, task).description + (
        f". Left out: {counted(unlabelled, 'row')} without one." if unlabelled else "."
    )
    return text if task else f"{text} {count_hint(cells)}".rstrip()


def _values(cells: pd.Series, column: Column) -> str:
    known = cells.dropna()
    if known.empty:
        return ""
    if known.dtype.kind in "iuf":
        return f"{known.min():.6g} to {known.max():.6g}"
    if known.dtype.kind == "M":
        return f"{known.min():%Y-%m-%d} to {known.max():%Y-%m-%d}"
    counts = known.value_counts()
    if column.order:
        counts = known.value_counts(sort=False)
    examples = [str(level)[:_LONGEST_EXAMPLE] for level in counts.index[:3]]
    noun = "value" if column.kind in ("identifier", "text") else "level"
    return f"{counted(len(counts), noun)}: {', '.join(examples)}{', …' * (len(counts) > 3)}"
