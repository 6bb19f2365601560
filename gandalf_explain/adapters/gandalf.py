"""Our own models: GANDALF and a report's trained XGBoost, which bring their own predictors."""

from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from sklearn.base import is_classifier
from torch import Tensor

from gandalf_explain.adapters.base import Adapter, Labelled
from gandalf_explain.adapters.sklearn import SklearnAdapter
from gandalf_explain.adapters.torch import TorchAdapter
from gandalf_explain.data.target import Task
from gandalf_explain.gandalf.estimators import GandalfEstimator, load_model
from gandalf_explain.model import Predictor, log_probabilities, predict_raw


class GandalfAdapter(TorchAdapter):
    """Beside other models it reads a report's values, which are turned into its own."""

    @classmethod
    def accepts(cls, model: Any) -> bool:
        own = hasattr(getattr(model, "predictor_", model), "codebook")
        return own or isinstance(model, GandalfEstimator)

    @classmethod
    def default_name(cls, model: Any) -> str:
        predictor = getattr(model, "predictor_", model)
        if hasattr(predictor, "network"):
            return "gandalf"
        return "xgboost" if hasattr(predictor, "booster") else type(model).__name__

    @classmethod
    def read(cls, path: Path, start: bytes) -> Any:
        """A report folder, or a file that begins with the length of a JSON header."""
        return load_model(path) if path.is_dir() or start[8:9] == b"{" else None

    @property
    def own_predictor(self) -> Predictor:
        predictor: Predictor = getattr(self.model, "predictor_", self.model)
        return predictor

    @property
    def is_fitted(self) -> bool:
        return hasattr(self.own_predictor, "codebook")

    @property
    def task(self) -> Task | None:
        if self.is_fitted:
            return self.own_predictor.target.task
        return "classification" if is_classifier(self.model) else "regression"

    @property
    def labels(self) -> Sequence[Any] | None:
        return self.own_predictor.target.classes or None

    @property
    def features(self) -> Sequence[str] | None:
        return self.own_predictor.codebook.schema.used

    @cached_property
    def like(self) -> Tensor:
        return torch.empty(0, dtype=torch.float64, device=self.own_predictor.device)

    @cached_property
    def _used(self) -> list[int]:
        columns = self.own_predictor.codebook.schema.columns
        return [at for at, column in enumerate(columns) if column.used]

    def columns(self, names: Sequence[str], spare: Sequence[Collection[str]] = ()) -> list[str]:
        if self.reads_by_position(names):
            return [names[at] for at in self._used]
        return Adapter.columns(self, names, spare)

    def reads_by_position(self, names: Sequence[str]) -> bool:
        """As its own `predict` does, when it was fitted on an array and gets other names."""
        unnamed = isinstance(self.model, GandalfEstimator) and not hasattr(
            self.model, "feature_names_in_"
        )
        own = self.own_predictor.codebook.names
        return unnamed and len(names) == len(own) and not set(own) <= set(names)

    def coded(self, columns: Sequence[str]) -> Collection[str]:
        categorical = self.own_predictor.codebook.is_categorical
        return [name for name, at in zip(columns, self._used, strict=True) if categorical[at]]

    def cast(self, cells: pd.DataFrame) -> pd.DataFrame:
        values = self.own_predictor.codebook.values(cells.set_axis(self.features, axis=1))
        return pd.DataFrame(values[:, self._used].numpy(), cells.index, cells.columns)

    def predict(self, table: Any) -> Any:
        own = self.own_predictor
        values = self.like.new_full((len(table), len(own.codebook.names)), torch.nan)
        values[:, self._used] = table.to(values)
        raw = predict_raw(own, values)
        if own.target.is_classification:
            return log_probabilities(raw).exp()
        return own.target.decode(raw.cpu().numpy()) if own.target.transform else raw

    def fit(self, train: Labelled, validation: Labelled, seed: int) -> Any:
        return SklearnAdapter(self.model, self.name).fit(train, validation, seed)
