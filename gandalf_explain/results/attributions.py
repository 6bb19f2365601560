"""What the attribution methods return, and its export to SHAP."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

PATHS = ("start", "gates", "candidate")

_EPOCH, _YEAR = pd.Timestamp("1970-01-01"), pd.Timedelta(days=365.2425)


@dataclass(frozen=True)
class StageMasks:
    """The masks a model uses, as members × stages × columns; each stage's add up to one.

    Stage n of one member has nothing to do with stage n of another, so only totals are averaged.
    The result also acts as its array: `np.asarray(masks)`, `masks.shape`, `masks[0]`.
    """

    values: np.ndarray
    columns: tuple[str, ...]
    masking: str

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype, copy=True if copy else None)

    def __getitem__(self, key: Any) -> np.ndarray:
        return self.values[key]

    def __len__(self) -> int:
        return len(self.values)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def totals(self) -> np.ndarray:
        """Each member's normalised sum over stages: members × columns."""
        return self.values.mean(axis=1)

    def importance(self) -> pd.Series:
        return pd.Series(self.totals.mean(axis=0), index=list(self.columns), name="mask")

    def frame(self) -> pd.DataFrame:
        members, stages, _ = self.shape
        axes = [range(1, members + 1), range(1, stages + 1), self.columns]
        index = pd.MultiIndex.from_product(axes, names=["member", "stage", "column"])
        return pd.DataFrame({"mask": self.values.ravel()}, index=index).reset_index()


@dataclass(frozen=True)
class StageSplit:
    """An attribution split by where the columns enter the network.

    The entries are the start state, then each stage's gates and candidate: `stages` and `paths`
    name them, with stage 0 for the start. Magnitudes are taken row by row and then averaged.
    `by_entry` is members × entries × columns and `by_stage` members × (1 + stages) × columns.
    `masked_share` is the share of `by_entry` that passes through a mask. The signed `values` are
    rows × members × entries × columns (× classes): summed over entries and averaged over members,
    they are the whole attribution.
    """

    method: str
    columns: tuple[str, ...]
    stages: tuple[int, ...]
    paths: tuple[str, ...]
    by_entry: np.ndarray
    by_stage: np.ndarray
    masked_share: float
    values: np.ndarray | None = None

    def frame(self) -> pd.DataFrame:
        member, entry, column = np.indices(self.by_entry.shape).reshape(3, -1)
        stage = np.array(self.stages)[entry]
        return pd.DataFrame(
            {
                "member": member + 1,
                "stage": stage,
                "path": np.array(self.paths)[entry],
                "column": np.array(self.columns, dtype=object)[column],
                "magnitude": self.by_entry.ravel(),
                "stage_magnitude": self.by_stage[member, stage, column],
            }
        )


@dataclass(frozen=True)
class Attributions:
    """Each column's signed contribution to each row's raw output, in `units`.

    `values` is rows × columns, and × classes from three classes up, when `classes` names that
    axis. `base_values` and `outputs` lack the column axis. `data` holds the explained rows.
    A sampling method gives `standard_errors`, shaped like `values`. GANDALF's own engine gives
    `member_importance`, members × columns.
    """

    method: str
    values: np.ndarray
    base_values: np.ndarray
    outputs: np.ndarray
    columns: tuple[str, ...]
    classes: tuple[str, ...]
    units: str
    data: pd.DataFrame
    settings: dict[str, Any]
    standard_errors: np.ndarray | None = None
    member_importance: np.ndarray | None = None

    def magnitudes(self) -> np.ndarray:
        """|values| as rows × columns, averaged over classes."""
        return np.abs(self.values).mean(axis=2) if self.classes else np.abs(self.values)

    def importance(self) -> pd.Series:
        """Mean magnitude of each column, in the table's column order."""
        mean = self.magnitudes().mean(axis=0, dtype=np.float64)
        return pd.Series(mean, index=list(self.columns), name=self.method)

    def completeness_error(self) -> float:
        """The mean gap between the values' sum and output − base, relative to the latter's."""
        change = self.outputs - self.base_values
        gap = np.abs(self.values.sum(axis=1, dtype=np.float64) - change).mean()
        return float(gap / max(np.abs(change).mean(), np.finfo(float).tiny))

    def frame(self) -> pd.DataFrame:
        """Rows × columns under the user's names; with classes, one row per row and class."""
        if not self.classes:
            return pd.DataFrame(self.values, index=self.data.index, columns=list(self.columns))
        index = pd.MultiIndex.from_product(
            [self.data.index.to_flat_index(), self.classes],
            names=[self.data.index.name or "row", "class"],
        )
        stacked = self.values.transpose(0, 2, 1).reshape(-1, len(self.columns))
        return pd.DataFrame(stacked, index=index, columns=list(self.columns))

    def to_shap(self) -> Any:
        """The same numbers as a `shap.Explanation`, for SHAP's plots.

        Its `data` is numeric: categories as codes, dates in years. `display_data` is as written.
        """
        import shap

        table = self.data.reindex(columns=list(self.columns))
        numbers, shown = zip(*(_column(table[name]) for name in table), strict=True)
        all_numeric = all(dtype.kind in "iuf" for dtype in table.dtypes)

        return shap.Explanation(
            values=self.values,
            base_values=self.base_values,
            data=np.column_stack(numbers),
            display_data=None if all_numeric else np.column_stack(shown),
            feature_names=list(self.columns),
            output_names=list(self.classes) or None,
        )

    def _repr_html_(self) -> str:
        top = self.importance().sort_values(ascending=False).head(20)
        title = f"mean |{self.method}| over {len(self.values):,} rows"
        return str(top.rename(title).to_frame().to_html())


class _Date(float):
    """A year that prints as its date. Were it text, SHAP's scatter would give each date a tick."""

    text = ""

    def __str__(self) -> str:
        return self.text


def _column(cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    if cells.dtype.kind in "iuf":
        return cells.to_numpy(dtype=float), cells.to_numpy(dtype=object)
    texts = cells.astype(str).where(cells.notna(), "(missing)").to_numpy(dtype=object)
    if cells.dtype.kind != "M":
        # A gap gets a code too, or SHAP's scatter would leave its rows without a label or colour.
        return pd.factorize(texts, sort=True)[0].astype(float), texts
    years = (1970 + (cells.dt.as_unit("us") - _EPOCH) / _YEAR).to_numpy(dtype=float)
    return years, np.array(list(map(_date, years, texts)), dtype=object)


def _date(year: float, text: str) -> _Date:
    date = _Date(year)
    date.text = text
    return date
