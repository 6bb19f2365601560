"""A scikit-learn estimator or Pipeline, or anything else with their `predict`."""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from gandalf_explain.adapters.base import Adapter, Labelled, comes_from
from gandalf_explain.adapters.native_table import as_given
from gandalf_explain.core.errors import InputError, warn
from gandalf_explain.data.target import Task

_UNTRAINABLE = (
    "It was being trained on the report's columns. Text, dates and missing cells may need a "
    "Pipeline that encodes them."
)


class SklearnAdapter(Adapter):
    @classmethod
    def accepts(cls, model: Any) -> bool:
        return hasattr(model, "predict") and not isinstance(model, type)

    @property
    def is_fitted(self) -> bool:
        try:
            if isinstance(self.model, BaseEstimator) and hasattr(self.model, "fit"):
                check_is_fitted(self.model)
        except NotFittedError:
            return False
        return True

    @property
    def task(self) -> Task | None:
        said = hasattr(self.model, "__sklearn_tags__") and is_classifier(self.model)
        return "classification" if said or len(self._classes) else "regression"

    @property
    def _classes(self) -> Sequence[Any]:
        """Empty for a regressor: CatBoost's have the attribute too."""
        classes = getattr(self.model, "classes_", None)
        return () if classes is None else classes

    @property
    def labels(self) -> Sequence[Any] | None:
        if not len(classes := self._classes):
            return None
        if np.ndim(classes[0]):
            raise InputError(
                f"The model {self.name!r} predicts several targets at once. Pass a model of one."
            )
        return list(classes)

    @property
    def features(self) -> Sequence[str] | None:
        names = getattr(self.model, "feature_names_in_", None)
        return None if names is None else list(map(str, names))

    @property
    def width(self) -> int | None:
        return getattr(self.model, "n_features_in_", None)

    def coded(self, columns: Sequence[str]) -> Collection[str]:
        return {columns[at] for at in _coded_positions(self.model, columns)}

    def table(self, cells: pd.DataFrame, template: Any) -> Any:
        """With names if it was trained with them, and otherwise as an array."""
        table, features = as_given(cells, template), self.features
        if features is not None and not hasattr(table, "columns"):
            return cells.set_axis(features, axis=1)
        named = all(isinstance(label, str) for label in getattr(table, "columns", [0]))
        return cells.to_numpy() if named and features is None and self.width else table

    def predict(self, table: Any) -> Any:
        if self.task != "classification":
            return self.model.predict(table)
        if not hasattr(self.model, "predict_proba"):
            raise InputError(
                f"The model {self.name!r} lacks predict_proba, so it has no log-odds or log loss. "
                "Calibrate it with CalibratedClassifierCV, pass its decision_function as the "
                "model, or use accuracy for removal curves."
            )
        return self.model.predict_proba(table)

    def margins(self, table: Any) -> Any:
        *before, last = _steps(self.model)
        if before and comes_from(last, "xgboost"):
            return last.predict(self.model[:-1].transform(table), output_margin=True)
        return self.model.decision_function(table) if hasattr(last, "decision_function") else None

    def choices(self, table: Any) -> Any:
        return self.model.predict(table)

    @property
    def _parameters(self) -> dict[str, Any]:
        return dict(self.model.get_params())

    @property
    def named_columns(self) -> Mapping[str, bool]:
        owners = (self.model, *self._parameters.values())
        return {
            str(key): step != "drop"
            for owner in owners
            for _, step, keys in getattr(owner, "transformers", ())
            for key in np.ravel(keys)
            if isinstance(key, str)
        }

    def training_cells(self, cells: pd.DataFrame, typed: pd.DataFrame) -> pd.DataFrame:
        """A Pipeline encodes for itself. For others, text becomes numbers, dates or categories."""
        if any(hasattr(part, "steps") for part in (self.model, *self._parameters.values())):
            return cells
        text = [n for n in cells if cells[n].dtype.kind in "OU" and cells[n].dtype != "category"]
        return cells.assign(**{name: _parsed(cells[name], typed[name]) for name in text})

    def fit(self, train: Labelled, validation: Labelled, seed: int) -> Any:
        """An open `random_state` gets the report's seed."""
        # A deep copy, since `clone` refuses a CatBoost that lists its categories.
        model = copy.deepcopy(self.model)
        seeds = [key for key, value in self._parameters.items() if value is None]
        model.set_params(**{key: seed % 2**31 for key in seeds if key.endswith("random_state")})
        with self.naming_failure(_UNTRAINABLE):
            self._train(model, train, validation)
        return model

    def _train(self, model: Any, train: Labelled, validation: Labelled) -> None:
        rows = train + validation
        last, prefix = model, ""
        while hasattr(last, "steps"):
            prefix, last = f"{prefix}{last.steps[-1][0]}__", last.steps[-1][1]
        weights = {}
        if rows.weights is not None and has_fit_parameter(last, "sample_weight"):
            weights[f"{prefix}sample_weight"] = rows.weights
        elif rows.weights is not None:
            warn(f"The model {self.name!r} takes no sample weights, so it trains without them.")
        inner = (model, *self._parameters.values())
        numbered = any(comes_from(part, "xgboost") for part in inner)
        model.fit(rows.X, rows.codes if numbered else rows.y, **weights)


def _parsed(cells: pd.Series, typed: pd.Series) -> pd.Series:
    if typed.dtype != "category":
        return typed
    return cells.astype(np.float64 if pd.api.types.infer_dtype(cells) == "boolean" else "category")


def _coded_positions(model: Any, columns: Sequence[str]) -> Iterator[int]:
    """Positions of the columns that the model's first step reads as categories, numbers or not."""
    model = getattr(model, "regressor_", model)
    model = getattr(model, "best_estimator_", model)
    first = _steps(model)[0]
    names = getattr(first, "feature_names_in_", columns)
    positions = pd.Series(range(len(columns)), index=names)
    if _encodes_categories(model):
        yield from positions
    elif getattr(first, "is_categorical_", None) is not None:
        yield from np.flatnonzero(first.is_categorical_).tolist()
    for _, transformer, chosen in getattr(first, "transformers_", ()):
        if _encodes_categories(transformer):
            yield from _selected(positions, chosen)


def _steps(model: Any) -> list[Any]:
    if not hasattr(model, "steps"):
        return [model]
    return [inner for _, step in model.steps for inner in _steps(step)]


def _encodes_categories(model: Any) -> bool:
    """Whether the columns reach an encoder, with at most imputers on the way."""
    steps = (step for step in _steps(model) if not hasattr(step, "statistics_"))
    return hasattr(next(steps, None), "categories_")


def _selected(positions: pd.Series, columns: Any) -> list[int]:
    """A ColumnTransformer's choice of columns: names, positions, a mask or a slice."""
    keys = [columns.start, columns.stop] if isinstance(columns, slice) else np.ravel(columns)
    by_name = any(isinstance(key, str) for key in keys)
    return np.ravel((positions.loc if by_name else positions.iloc)[columns]).tolist()
