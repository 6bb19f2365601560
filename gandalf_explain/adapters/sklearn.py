"""Any fitted scikit-learn estimator or Pipeline as a `Predictor`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from gandalf_explain.adapters.native_table import NativeTable
from gandalf_explain.core.errors import InputError
from gandalf_explain.data.codebook import Codebook
from gandalf_explain.data.target import Target
from gandalf_explain.io.frames import as_frame

# As in scikit-learn's log loss, so that a confident mistake costs much but not infinitely much.
_MIN_PROBABILITY = float(np.finfo(np.float64).eps)
_IMPOSSIBLE_ROWS = (
    "It was given rows with replaced cells, and Gaussian noise can make a count negative or a code "
    "unknown. If the model works on X itself, pass removal='marginal', which uses only real cells."
)


@dataclass(frozen=True)
class SklearnPredictor:
    """Calls the model on tables like the user's.

    Without `probabilities`, a classifier's raw output only marks the class that `predict` chose,
    which need not be the likeliest one.
    """

    model: Any
    table: NativeTable
    target: Target
    probabilities: bool

    @classmethod
    def wrap(
        cls, model: Any, X: Any, background: Any, probabilities: bool = False
    ) -> "SklearnPredictor":
        _check_model(model, probabilities)
        table = NativeTable.fit(X, background, set(_coded_columns(model, X)))
        return cls(model, table, _target_of(model), probabilities)

    @property
    def codebook(self) -> Codebook:
        return self.table.codebook

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    @property
    def input_columns(self) -> Tensor:
        return torch.arange(len(self.codebook.names))

    def encode(self, values: Tensor) -> Tensor:
        return values

    def raw(self, encoded: Tensor) -> Tensor:
        try:
            raw = self._raw(self.table.restore(encoded))
        except ValueError as error:
            if not isinstance(error, InputError):
                error.add_note(_IMPOSSIBLE_ROWS)
            raise
        if not raw.isfinite().all():
            raise InputError(f"The model predicted NaN or infinity. {_IMPOSSIBLE_ROWS}")
        return raw

    def _raw(self, table: Any) -> Tensor:
        if not self.target.is_classification:
            return self._numbers(table)
        logits = self._log_probabilities(table) if self.probabilities else self._choices(table)
        if self.target.n_outputs == 1:
            return logits[:, 1:] - logits[:, :1]
        return logits - logits.mean(dim=1, keepdim=True)

    def _numbers(self, table: Any) -> Tensor:
        predicted = np.array(self.model.predict(table), dtype=np.float64).reshape(len(table), -1)
        if predicted.shape[1] != 1:
            raise InputError(
                f"The model predicts {predicted.shape[1]} targets at once. Pass a model of one."
            )
        return torch.from_numpy(predicted)

    def _log_probabilities(self, table: Any) -> Tensor:
        probabilities = np.array(self.model.predict_proba(table), dtype=np.float64)
        order = self.target.encode(self.model.classes_).argsort()
        return torch.from_numpy(probabilities[:, order]).clamp(min=_MIN_PROBABILITY).log()

    def _choices(self, table: Any) -> Tensor:
        codes = torch.from_numpy(self.target.encode(self.model.predict(table)))
        return torch.nn.functional.one_hot(codes, len(self.target.classes)).double()


def _check_model(model: Any, probabilities: bool) -> None:
    kind = type(model).__name__
    if not hasattr(model, "predict") or kind == "Booster":
        raise InputError(
            f"A {kind} cannot predict from a table. Pass a fitted estimator with scikit-learn's "
            "interface, such as a Pipeline or an XGBClassifier."
        )
    if isinstance(model, BaseEstimator):
        check_is_fitted(model)
    if probabilities and hasattr(model, "classes_") and not hasattr(model, "predict_proba"):
        raise InputError(f"Log loss needs predict_proba, which this {kind} lacks. Use accuracy.")


def _target_of(model: Any) -> Target:
    if not hasattr(model, "classes_"):
        if isinstance(model, BaseEstimator) and is_classifier(model):
            raise InputError("The classifier has no classes_. Pass one that lists its classes.")
        return Target("y", "regression")
    if np.ndim(model.classes_[0]):
        raise InputError("The model predicts several targets at once. Pass a model of one.")
    return Target.fit(pd.Series(model.classes_, name="y"), "classification")


def _coded_columns(model: Any, X: Any) -> Iterator[int]:
    """Positions of the columns that the model's first step reads as categories, numbers or not."""
    model = getattr(model, "best_estimator_", model)
    frame = as_frame(X)
    positions = pd.Series(range(frame.shape[1]), index=frame.columns)
    first = _steps(model)[0]
    if _encodes_categories(model):
        yield from positions
    elif getattr(first, "is_categorical_", None) is not None:
        yield from np.flatnonzero(first.is_categorical_).tolist()
    for _, transformer, columns in getattr(first, "transformers_", ()):
        if _encodes_categories(transformer):
            yield from _selected(positions, columns)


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
