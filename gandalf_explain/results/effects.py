"""How columns move a model's output: alone, in pairs and in single rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Axis:
    """The points at which a column is probed, and how many rows lie nearest to each.

    `kind` is numeric, date or categorical. `points` are numbers in the column's own units, days
    since 1970, or 0, 1, 2... for levels. `labels` spells each point out for the reader.
    Levels that are `ordered` stand in an order of their own.
    """

    column: str
    kind: str
    points: np.ndarray
    labels: tuple[str, ...]
    rows: np.ndarray
    ordered: bool = False


@dataclass(frozen=True)
class Effect:
    """A column's accumulated local effect on each model's raw output.

    Attributes
    ----------
    axis : Axis
        The `points` probed, their `labels`, and the `rows` nearest to each.
    units : str
    classes : tuple of str
        There is one output, or one for each of these.
    values : dict of ndarray by model, points × outputs
        They average zero over the rows that have a value.
    missing : dict of ndarray by model, outputs
        The effect of an empty cell, on the same scale; no entries when `missing_rows` is 0.
    direction, summary : str
        Of the first model: rises, falls, peak, valley, mixed, levels or flat, and the same in a
        clause such as "higher values raise price".
    """

    axis: Axis
    units: str
    classes: tuple[str, ...]
    values: dict[str, np.ndarray]
    missing: dict[str, np.ndarray]
    missing_rows: int
    direction: str
    summary: str

    @property
    def column(self) -> str:
        return self.axis.column

    def frame(self) -> pd.DataFrame:
        """Columns: column, model, class, value, rows, effect. An empty cell's value is None."""
        points = list(zip(self.axis.labels, self.axis.rows, strict=True))
        records = []
        for model, curve in self.values.items():
            steps = list(zip(points, curve, strict=True))
            empty = [((None, self.missing_rows), self.missing[model])] if self.missing else []
            records += [
                (self.column, model, name, label, rows, effect)
                for (label, rows), effects in [*steps, *empty]
                for name, effect in zip(self.classes or (None,), effects, strict=True)
            ]
        return pd.DataFrame(
            records, columns=["column", "model", "class", "value", "rows", "effect"]
        )


@dataclass(frozen=True)
class Surface:
    """What two columns do together beyond the sum of their own effects, in `units`.

    `values[model]` is first's points × second's points × outputs. `rows` counts the rows nearest
    to each pair of points: where it is 0 the surface is an extrapolation.
    """

    first: Axis
    second: Axis
    units: str
    classes: tuple[str, ...]
    values: dict[str, np.ndarray]
    rows: np.ndarray

    def frame(self) -> pd.DataFrame:
        axes = [list(self.values), self.first.labels, self.second.labels, self.classes or (None,)]
        names = ["model", "first_value", "second_value", "class"]
        effects = np.stack(list(self.values.values()))
        table = pd.MultiIndex.from_product(axes, names=names).to_frame(index=False)
        return table.assign(
            first=self.first.column,
            second=self.second.column,
            rows=np.broadcast_to(self.rows[..., None], effects.shape).ravel(),
            effect=effects.ravel(),
        )


@dataclass(frozen=True)
class Interactions:
    """How strongly pairs of columns act together.

    Attributes
    ----------
    columns : tuple of str
        Those among which pairs were tried.
    pairs : DataFrame of model, first, second, strength, share
        Strongest first, by the first model. `strength` is the standard deviation of the pair's
        joint term in `units`, and `share` its variance over the output's.
    surface : Surface or None
        The strongest pair's joint term.
    """

    columns: tuple[str, ...]
    units: str
    pairs: pd.DataFrame
    surface: Surface | None

    def frame(self) -> pd.DataFrame:
        return self.pairs.copy()


@dataclass(frozen=True)
class Waterfall:
    """One model's path from its mean output to one row's.

    `base + contributions.sum() + unexplained` equals `output`; `unexplained` is what the
    method misses. `prediction` is the answer in the user's terms, such as "Yes (83%)".
    """

    method: str
    base: float
    contributions: np.ndarray
    unexplained: float
    output: float
    prediction: str


@dataclass(frozen=True)
class RowExplanation:
    """One row, explained for each model. This is row-level data.

    Attributes
    ----------
    row, title, actual : str
    reason : str
        Why it was chosen: typical, worst or named.
    units : str
        From three classes up it names the one explained, which the first model predicts.
    columns, cells : tuple of str
        The largest contributors, largest first, and their values as text.
    others : int
        Columns left over. If there are any, their sum is each waterfall's last contribution.
    waterfalls : dict of Waterfall by model
    """

    row: str
    reason: str
    title: str
    actual: str
    units: str
    columns: tuple[str, ...]
    cells: tuple[str, ...]
    others: int
    waterfalls: dict[str, Waterfall]

    def frame(self) -> pd.DataFrame:
        rest = [(f"{self.others:,} other columns", "")] if self.others else []
        steps = [*zip(self.columns, self.cells, strict=True), *rest]
        records = [
            (self.row, self.reason, model, column, cell, contribution, path.base, path.output)
            for model, path in self.waterfalls.items()
            for (column, cell), contribution in zip(steps, path.contributions, strict=True)
        ]
        names = ["row", "reason", "model", "column", "value", "contribution", "base", "output"]
        return pd.DataFrame(records, columns=names)
