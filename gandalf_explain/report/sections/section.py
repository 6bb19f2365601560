"""What a section of the page is made of."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from gandalf_explain.report.results import Results


@dataclass(frozen=True)
class Exhibit:
    """`reading` says how to read the figure, and `finding` what it shows for these results.

    `name` is the stem of its files, so it never holds a user's text. `tables` names the tables
    with its numbers. `option` labels it in a picker among figures of the same kind.
    """

    name: str
    title: str
    reading: str
    finding: str
    tables: tuple[str, ...]
    draw: Callable[..., Any]
    option: str = ""


class Table(NamedTuple):
    """Numbers for `tables/NAME.csv` and the page's downloads. An empty table is left out."""

    name: str
    description: str
    frame: pd.DataFrame | None


@dataclass(frozen=True)
class Section:
    """One entry of the page and its navigation, with the figures and tables that it adds.

    It is drawn by `templates/ID.html`, which gets `results`, its `exhibits` by group, and its
    `values`. Without such a file it is its figures, in order. One that is `optional` appears only
    when it has a figure.
    """

    id: str
    title: str
    exhibits: Callable[[Results], Mapping[str, list[Exhibit]]] = lambda _: {}
    tables: Callable[[Results], list[Table]] = lambda _: []
    values: Callable[[Results], Mapping[str, Any]] = lambda _: {}
    optional: bool = False


def stacked(parts: Iterable[Any]) -> pd.DataFrame | None:
    """The frames of those results that are there, one below the other."""
    frames = [part.frame() for part in parts if part is not None]
    return pd.concat(frames) if frames else None


def attributes(parts: Iterable[Any], *names: str) -> pd.DataFrame:
    """One row for each result."""
    rows = [[getattr(part, name) for name in names] for part in parts]
    return pd.DataFrame(rows, columns=list(names))
