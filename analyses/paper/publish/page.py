"""What a study publishes, and the pieces that its figures and tables share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analyses.paper.publish.claims import Claim

Frames = Mapping[str, pd.DataFrame]


@dataclass(frozen=True)
class Picture:
    """`draw(rows)` gives the figure. Without rows it is left out."""

    name: str
    caption: str
    draw: Callable[[pd.DataFrame], Figure]
    rows: pd.DataFrame


@dataclass(frozen=True)
class Page:
    """`parts` are paragraphs, tables and pictures, in reading order."""

    claims: list[Claim]
    parts: list[str | pd.DataFrame | Picture]


def with_spread(values: pd.Series, digits: int = 2) -> str:
    """The mean, and the standard deviation where there is one."""
    values = values.dropna()
    if values.empty:
        return ""
    spread = f" ± {values.std():.{digits}f}" if len(values) > 1 else ""
    return f"{values.mean():.{digits}f}{spread}"


def summary(by_split: pd.DataFrame, digits: int = 2) -> pd.DataFrame:
    """A row a table, with each column's mean and spread over splits."""
    rows = [
        {"Table": table, **{name: with_spread(own[name], digits) for name in own}}
        for table, own in by_split.dropna(how="all").groupby(level="table", sort=False)
    ]
    return pd.DataFrame(rows)


def panels(
    title: str, rows: int, columns: int, height: float, **options: Any
) -> tuple[Figure, list[Axes]]:
    figure = Figure((10, height), layout="constrained", facecolor="white")
    figure.suptitle(title, x=0.01, ha="left", size=12, weight="bold")
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def legend_below(figure: Figure, columns: int = 4) -> None:
    keys: dict[str, Any] = {}
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        keys |= dict(zip(labels, handles, strict=True))
    figure.legend([*keys.values()], [*keys], loc="outside lower center", ncols=columns)
