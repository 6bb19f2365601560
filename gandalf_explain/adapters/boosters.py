"""What XGBoost, LightGBM and CatBoost share, as scikit-learn wrappers and as bare boosters."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import expit

from gandalf_explain.adapters.base import Adapter, Labelled
from gandalf_explain.adapters.native_table import as_numbers
from gandalf_explain.adapters.sklearn import SklearnAdapter
from gandalf_explain.core.errors import InputError, counted, listed, unknown_name, warn

_INVERSE_LINKS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": np.positive,
    "log": np.exp,
    "logit": expit,
}


@dataclass(frozen=True)
class BoosterAdapter(SklearnAdapter):
    """`offset` names the column that holds the base margin. It follows the model's own columns."""

    offset: str | None = None

    # The parameters that ask for early stopping.
    stopping: ClassVar[tuple[str, ...]] = ("early_stopping_rounds",)

    @classmethod
    def accepts(cls, model: Any) -> bool:
        return super().accepts(model) and super(SklearnAdapter, cls).accepts(model)

    @cached_property
    def own_names(self) -> list[str]:
        """The library's names for the model's columns, even if it made them up."""
        raise NotImplementedError

    @property
    def link(self) -> str:
        """A key of `_INVERSE_LINKS`."""
        raise NotImplementedError

    def own_predict(self, table: Any) -> Any:
        raise NotImplementedError

    def own_margins(self, table: Any, offsets: np.ndarray | None) -> np.ndarray:
        raise NotImplementedError

    def categories(self, cells: pd.DataFrame) -> dict[str, pd.Series]:
        """The model's categorical columns, each in the type that it was trained on."""
        raise NotImplementedError

    @property
    def width(self) -> int | None:
        return len(self.own_names)

    @property
    def labels(self) -> Sequence[Any] | None:
        return super().labels if self.task == "classification" else None

    def columns(self, names: Sequence[str], spare: Sequence[Collection[str]] = ()) -> list[str]:
        if self.offset is None:
            return super().columns(names, spare)
        if self.offset not in names:
            raise unknown_name("column", self.offset, names)
        own = super().columns(names, [{self.offset, *left} for left in ((), *spare)])
        return list(dict.fromkeys([*own, self.offset]))

    def cast(self, cells: pd.DataFrame) -> pd.DataFrame:
        categories = self.categories(cells.iloc[:, : self.width])
        columns = {n: categories[n] if n in categories else self._numbers(cells[n]) for n in cells}
        return pd.DataFrame(columns, copy=False)

    def _numbers(self, cells: pd.Series) -> pd.Series:
        if (numbers := as_numbers(cells)) is None:
            raise InputError(
                f"The model {self.name!r} reads {cells.name!r} as a number, but it holds "
                f"{listed(cells.dropna().unique(), 3)}. Pass the numbers that it was trained on, "
                "or a Pipeline that includes their encoding."
            )
        return numbers

    def as_category(self, cells: pd.Series, levels: Sequence[Any]) -> pd.Series:
        """Cells as the model's own levels, which they equal or are spelled like."""
        seen, distinct = pd.factorize(cells)
        known = {str(level).strip(): at for at, level in enumerate(levels)}
        known |= {level: at for at, level in enumerate(levels)}
        codes = np.array([*(known.get(v, known.get(str(v).strip(), -1)) for v in distinct), -1])
        if unknown := [v for v, code in zip(distinct, codes, strict=False) if code < 0]:
            cause = (
                f"The model {self.name!r} was not trained on {listed(unknown, 3)} in "
                f"{cells.name!r}, whose levels it knows as {listed(levels, 3)}."
            )
            if len(unknown) == len(distinct):
                raise InputError(f"{cause} Spell the levels as it knows them.")
            count = int(((codes[seen] < 0) & (seen >= 0)).sum())
            warn(f"{cause} It reads {counted(count, 'such cell')} as missing.")
        return pd.Series(pd.Categorical.from_codes(codes[seen], levels), cells.index)

    def table(self, cells: pd.DataFrame, template: Any) -> Any:
        own = cells.iloc[:, : self.width].set_axis(self.own_names, axis=1)
        return own, None if self.offset is None else cells[self.offset].to_numpy(dtype=np.float64)

    def predict(self, table: Any) -> Any:
        own, offsets = table
        if offsets is None:
            return self.own_predict(own)
        return _INVERSE_LINKS[self.link](self.own_margins(own, offsets))

    def margins(self, table: Any) -> Any:
        return self.own_margins(*table)

    def choices(self, table: Any) -> Any:
        own, offsets = table
        wrapper = hasattr(self.model, "predict_proba")
        return self.model.predict(own) if wrapper and offsets is None else None

    @property
    def open_link(self) -> str | None:
        return self.link if self.offset is None and self.link in _INVERSE_LINKS else None

    def with_offset(self, column: str) -> Adapter:
        return replace(self, offset=column)

    def fit_options(self, model: Any, X: pd.DataFrame) -> dict[str, Any]:
        """Ready a clone for the table, and return further arguments for its `fit`."""
        return {}

    def watching(self, validation: Labelled) -> dict[str, Any]:
        """The arguments of `fit` that stop training on these rows."""
        return {"eval_set": [(validation.X, validation.y)]}

    def _train(self, model: Any, train: Labelled, validation: Labelled) -> None:
        stops = len(validation.y) and any(self._parameters.get(key) for key in self.stopping)
        rows = train if stops else train + validation
        options = self.fit_options(model, rows.X) | (self.watching(validation) if stops else {})
        model.fit(rows.X, rows.y, sample_weight=rows.weights, **options)
