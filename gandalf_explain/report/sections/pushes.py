"""How the leading columns push the prediction, row by row."""

from functools import partial

import numpy as np
import pandas as pd

from gandalf_explain.core.errors import counted
from gandalf_explain.plots.text import number
from gandalf_explain.report import charts
from gandalf_explain.report.charts import (
    SIGNED,
    Cell,
    Field,
    Figure,
    Key,
    Scale,
    Series,
)
from gandalf_explain.report.results import (
    DRAWN_ROWS,
    spaced,
)
from gandalf_explain.report.sections.effect_curves import TOP, subject
from gandalf_explain.report.view import View
from gandalf_explain.report.words import quoted, signed
from gandalf_explain.results.effects import EMPTY

_LAYERS, _SWARMS = 4, 10


def _pushes(view: View) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """Some rows' cells, and the chosen model's and class's pushes by leading column."""
    sample = view.choices.results.sample_of(view.model)
    if sample is None or (sample.classes and view.class_name is None):
        return pd.DataFrame(), {}
    rows = spaced(len(sample), DRAWN_ROWS)
    values = sample.values[rows].astype(float)
    if view.class_name is not None:
        values = values[:, :, sample.classes.index(view.class_name)]
    leading = list(view.results.standings[view.results.primary.ranking])[:_SWARMS]
    pushes = {n: values[:, sample.columns.index(n)] for n in leading if n in sample.columns}
    return sample.data.iloc[rows], pushes


def _cell_texts(cells: pd.Series) -> list[str]:
    write = partial(number, digits=6) if cells.dtype.kind == "f" else str
    return [EMPTY if gap else write(cell) for cell, gap in zip(cells, cells.isna(), strict=True)]


def beeswarm(view: View) -> Figure | None:
    from gandalf_explain.plots.attributions import swarm  # The answer is printed before this loads.

    cells, pushes = _pushes(view)
    if not pushes:
        return None
    scale, rows = Scale.over("", [*pushes.values()]), []
    for name, own in pushes.items():
        across = 10 * scale.percent(own)
        down, tones = 500 + swarm(across, 1000, 380), _value_tones(cells[name])
        # In layers, so that no colour lies on top of all the others.
        layers = np.arange(len(own)) % _LAYERS
        dots = [(t, (tones == t) & (layers == n)) for n in range(_LAYERS) for t in np.unique(tones)]
        paths = [(f"{t} dots", charts.path(across[at], down[at], True)) for t, at in dots]
        track = Cell(look="track", style=f"--zero:{scale.percent(0):.1f}%", paths=paths)
        ends = (Cell(signed(end)) for end in (own.min(), own.max()))
        rows.append([Cell(name, link=view.link(name)), track, *ends])
    fields = [
        Field("Column", np.repeat(list(pushes), len(cells))),
        Field("Value", [text for name in pushes for text in _cell_texts(cells[name])]),
        Field("Push", np.concatenate(list(pushes.values())), SIGNED),
    ]
    head = [Cell("Column"), Cell(look="track"), Cell("Lowest"), Cell("Highest")]
    looks = {
        "Low value": "down",
        "Middle": "middle",
        "High value": "up",
        "Category or empty": "grey",
    }
    keys = [Key(label, f"{look} dots") for label, look in looks.items()]
    name, first = next(iter(pushes.items()))
    return Figure(
        "beeswarm",
        f"How the top columns push {subject(view, view.class_name, False)}, row by row",
        f"In {view.label}, {quoted(name)} pushes hardest on average: from {signed(first.min())} to "
        f"{signed(first.max())} in these rows.",
        f"Each dot is one of {counted(len(cells), 'held-out row')}. Right of the line, the column "
        "pushes that row's prediction up; left of it, down.",
        charts.Grid("bars swarm", head, rows, fields, keys),
    )


def _value_tones(cells: pd.Series) -> np.ndarray:
    """By rank, so that a long tail does not leave all other rows one colour."""
    if cells.dtype.kind not in "iufM":
        return np.full(len(cells), "grey")
    ranks = cells.rank().to_numpy(dtype=float, na_value=np.nan)
    low, high = np.fmin.reduce(ranks), np.fmax.reduce(ranks)
    thirds = 3 * (ranks - low) / (high - low) if high > low else 0 * ranks + 1.5
    return np.select([thirds < 1, thirds < 2, thirds >= 2], ["down", "middle", "up"], "grey")


def by_value(view: View) -> Figure | None:
    """A leading numeric column's pushes against its values."""
    if (view.results.standings[view.results.primary.ranking][view.column][1] or np.inf) > TOP:
        return None
    table, pushes = _pushes(view)
    if view.column not in pushes or table[view.column].dtype.kind not in "iuf":
        return None
    cells = table[view.column].to_numpy(dtype=float, na_value=np.nan)
    order = np.argsort(cells, kind="stable")[: np.isfinite(cells).sum()]
    points, at = np.unique(cells[order], return_inverse=True)
    if len(points) <= 2:
        return None
    labels = np.array([number(point, 4) for point in points])
    x, places = charts.value_scale(view.column, points, list(labels), dated=False, empty=False)
    own, moved = pushes[view.column][order], subject(view, view.class_name, False)
    series = [Series("", f"{view.tone(view.model)} dots cloud", places[at], own)]
    fields = [Field(view.column, labels[at]), Field("Push", own, SIGNED)]
    return Figure(
        "pushes_by_value",
        f"How {quoted(view.column)} pushes {moved}, row by row",
        f"In {view.label}, its push runs from {signed(own.min())} to {signed(own.max())}.",
        f"Each dot is one of {counted(len(own), 'held-out row')} with a value. Dots at one value "
        "differ where other columns change the effect, and through sampling error.",
        charts.plot(x, Scale.over("", own, SIGNED), series, fields, places[at], own),
    )
