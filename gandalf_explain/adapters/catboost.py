"""CatBoost's `CatBoostClassifier`, `CatBoostRegressor` and `CatBoost`. Only a file imports it."""

from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gandalf_explain.adapters.boosters import BoosterAdapter
from gandalf_explain.data.target import Task

_CLASS_LOSSES = ("Logloss", "CrossEntropy", "MultiClass", "Focal")
_MISSING_LEVEL = "(missing)"


class CatBoostAdapter(BoosterAdapter):
    library = "catboost"
    stopping = ("early_stopping_rounds", "od_wait", "use_best_model")

    @classmethod
    def read(cls, path: Path, start: bytes) -> Any:
        is_json = start.lstrip().startswith(b"{") and (
            b'"features_info"' in start or b'"ctr_data"' in start or b'"model_info"' in start
        )
        if not (start.startswith(b"CBM1") or is_json):
            return None
        import catboost

        return catboost.CatBoost().load_model(str(path), format="json" if is_json else "cbm")

    @property
    def is_fitted(self) -> bool:
        return bool(self.model.is_fitted())

    @cached_property
    def _loss(self) -> str:
        return str(self.model.get_all_params().get("loss_function", ""))

    @property
    def task(self) -> Task | None:
        if hasattr(self.model, "predict_proba"):
            return "classification"
        classes = self.is_fitted and self._loss.startswith(_CLASS_LOSSES)
        return "classification" if classes else "regression"

    @property
    def labels(self) -> Sequence[Any] | None:
        return list(self.model.classes_) or None

    @property
    def link(self) -> str:
        if self.task == "classification":
            return "softmax" if self._loss.startswith("Multi") else "logit"
        return "log" if self._loss.startswith(("Poisson", "Tweedie")) else "identity"

    @cached_property
    def own_names(self) -> list[str]:
        return list(self.model.feature_names_)

    @property
    def features(self) -> Sequence[str] | None:
        made_up = self.own_names == [str(at) for at in range(len(self.own_names))]
        return None if made_up else self.own_names

    def coded(self, columns: Sequence[str]) -> Collection[str]:
        return [columns[at] for at in self.model.get_cat_feature_indices()]

    def categories(self, cells: pd.DataFrame) -> dict[str, pd.Series]:
        """As the dtype category, so that CatBoost hashes each level once and not once a row."""
        text = {name: cells[name] for name in cells.columns[self.model.get_text_feature_indices()]}
        return text | {name: _as_category(cells[name]) for name in self.coded(list(cells.columns))}

    def own_predict(self, table: Any) -> Any:
        if hasattr(self.model, "predict_proba"):
            return self.model.predict_proba(table)
        if self.link == "identity":
            return self.model.predict(table)
        kind = "Exponent" if self.link == "log" else "Probability"
        return self.model.predict(table, prediction_type=kind)

    def own_margins(self, table: Any, offsets: np.ndarray | None) -> np.ndarray:
        margins = np.asarray(self.model.predict(table, prediction_type="RawFormulaVal"))
        return margins if offsets is None else margins + offsets

    def training_cells(self, cells: pd.DataFrame, typed: pd.DataFrame) -> pd.DataFrame:
        """CatBoost takes no missing level."""
        cells = super().training_cells(cells, typed)
        gappy = [n for n in cells if cells[n].dtype == "category" and cells[n].isna().any()]
        filled = {n: cells[n].cat.add_categories(_MISSING_LEVEL) for n in gappy}
        return cells.assign(**{n: column.fillna(_MISSING_LEVEL) for n, column in filled.items()})

    def fit_options(self, model: Any, X: pd.DataFrame) -> dict[str, Any]:
        given = self._parameters
        if not {"allow_writing_files", "train_dir"} & set(given):
            model.set_params(allow_writing_files=False)
        if not {"verbose", "silent", "logging_level"} & set(given):
            model.set_params(silent=True)
        categories = [name for name in X if X[name].dtype == "category"]
        return {} if "cat_features" in given else {"cat_features": categories}


def _as_category(cells: pd.Series) -> pd.Series:
    """A file's whole numbers arrive as floats, which CatBoost refuses as levels."""
    whole = cells.dtype.kind == "f" and bool((cells % 1 == 0).all())
    return (cells.astype(np.int64) if whole else cells).astype("category")
