"""Attributions as SHAP's own result, so that SHAP's plots draw them."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import shap

if TYPE_CHECKING:
    from gandalf_explain.attribution.results import Attributions

_EPOCH, _YEAR = pd.Timestamp("1970-01-01"), pd.Timedelta(days=365.2425)


class _Date(float):
    """A year that prints as its date. Were it text, SHAP's scatter would give each date a tick."""

    text = ""

    def __str__(self) -> str:
        return self.text


def to_explanation(attributions: "Attributions") -> shap.Explanation:
    """`data` is numeric: categories as codes, dates in years. `display_data` is as written."""
    table = attributions.data.reindex(columns=list(attributions.columns))
    numbers, shown = zip(*(_column(table[name]) for name in table), strict=True)
    all_numeric = all(dtype.kind in "iuf" for dtype in table.dtypes)
    return shap.Explanation(
        values=attributions.values,
        base_values=attributions.base_values,
        data=np.column_stack(numbers),
        display_data=None if all_numeric else np.column_stack(shown),
        feature_names=list(attributions.columns),
        output_names=list(attributions.classes) or None,
    )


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
