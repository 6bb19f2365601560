"""XGBoost's `XGBClassifier`, `XGBRegressor` and `Booster`.

The library is imported only once such a model arrives, since on macOS it brings a second OpenMP.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.special import expit, softmax

from gandalf_explain.adapters.base import Adapter, Labelled
from gandalf_explain.adapters.boosters import BoosterAdapter
from gandalf_explain.adapters.native_table import as_given
from gandalf_explain.core.errors import warn
from gandalf_explain.data.target import Task

_LOG_OBJECTIVES = ("count:poisson", "reg:gamma", "reg:tweedie")


@dataclass(frozen=True)
class XGBoostAdapter(BoosterAdapter):
    """With `sparse`, a zero is a missing cell, as it is to XGBoost in a sparse matrix."""

    sparse: bool = False

    library = "xgboost"

    @classmethod
    def read(cls, path: Path, start: bytes) -> Any:
        """JSON or UBJSON. A wrapper's file opens as that wrapper, so it keeps its best round."""
        if not (start.lstrip().startswith(b"{") and b"learner" in start[:64]):
            return None
        import xgboost

        from gandalf_explain.adapters.xgboost_export import TrainedXGBoost

        content = bytearray(path.read_bytes())
        booster = xgboost.Booster(model_file=content)
        kind = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")
        wrappers = {"classifier": xgboost.XGBClassifier, "regressor": xgboost.XGBRegressor}
        if kind not in wrappers:
            return TrainedXGBoost.of(booster) or booster
        model = wrappers[kind]()
        model.load_model(content)
        return model

    @property
    def _is_bare(self) -> bool:
        return not hasattr(self.model, "get_booster")

    @property
    def _booster(self) -> Any:
        return self.model if self._is_bare else self.model.get_booster()

    @property
    def is_fitted(self) -> bool:
        try:
            return self._booster.num_features() > 0
        except ValueError:
            return False

    @cached_property
    def _config(self) -> dict[str, Any]:
        return dict(json.loads(self._booster.save_config())["learner"])

    @property
    def _objective(self) -> str:
        return str(self._config["objective"]["name"])

    @property
    def device(self) -> str:
        return str(self._config["generic_param"]["device"])

    @property
    def task(self) -> Task | None:
        if (
            self.is_fitted
            and self._objective == "reg:logistic"
            and not hasattr(self.model, "classes_")
        ):
            return None  # It serves for a share and for two classes alike.
        if not self._is_bare:
            return super().task
        return "classification" if self._objective.startswith(("bin", "multi")) else "regression"

    @property
    def link(self) -> str:
        if self._objective.startswith("multi:"):
            return "softmax"
        if self._objective in _LOG_OBJECTIVES:
            return "log"
        return "logit" if ":logi" in self._objective else "identity"

    @property
    def features(self) -> Sequence[str] | None:
        return self._booster.feature_names

    @cached_property
    def own_names(self) -> list[str]:
        return list(self.features or (f"f{at}" for at in range(self._booster.num_features())))

    def coded(self, columns: Sequence[str]) -> Collection[str]:
        kinds = zip(columns, self._booster.feature_types or (), strict=False)
        return [name for name, kind in kinds if kind == "c"]

    def categories(self, cells: pd.DataFrame) -> dict[str, pd.Series]:
        """Without a record of its levels, a model can only be given a column as it is."""
        from gandalf_explain.adapters.xgboost_trees import intact_levels, stored_levels

        stored, names = stored_levels(self._booster), list(cells.columns)
        found = {name: cells[name] for name in self.coded(names)}
        for name, column in found.items():
            if (record := stored[names.index(name)]) is None:
                continue
            levels = [str(level) for level in column.dropna().unique()]
            if column.dtype == "category":
                levels = [str(level) for level in column.cat.categories]
                if not "".join(levels).isascii():
                    continue
            found[name] = self.as_category(column, pd.Index(intact_levels(name, levels, record)))
        return found

    def cast(self, cells: pd.DataFrame) -> pd.DataFrame:
        best, rounds = self._booster.attr("best_iteration"), self._booster.num_boosted_rounds()
        if self._is_bare and best is not None and int(best) + 1 < rounds:
            warn(
                f"The model {self.name!r} is explained with all its {rounds} rounds, as its own "
                f"predict uses them. For its best round, pass booster[:{int(best) + 1}]."
            )
        return super().cast(cells)

    def table(self, cells: pd.DataFrame, template: Any) -> Any:
        own, offsets = super().table(cells, template)
        if scipy.sparse.issparse(template):
            return as_given(own, template).tocsr(), offsets
        return own.mask(own == 0) if self.sparse else own, offsets

    def as_if_sparse(self) -> Adapter | None:
        return None if self.coded(self.own_names) else replace(self, sparse=True)

    def own_predict(self, table: Any) -> Any:
        if not self._is_bare:
            return super(BoosterAdapter, self).predict(table)
        if self._objective == "multi:softmax":
            return softmax(self.own_margins(table, None), axis=1)
        predicted = self.model.predict(self._matrix(table, None))
        return expit(predicted) if self._objective == "binary:logitraw" else predicted

    def own_margins(self, table: Any, offsets: np.ndarray | None) -> np.ndarray:
        if self._is_bare:
            return np.asarray(self.model.predict(self._matrix(table, offsets), output_margin=True))
        return np.asarray(self.model.predict(table, output_margin=True, base_margin=offsets))

    def _matrix(self, table: Any, offsets: np.ndarray | None) -> Any:
        import xgboost

        return xgboost.DMatrix(table, base_margin=offsets, enable_categorical=True)

    def fit_options(self, model: Any, X: pd.DataFrame) -> dict[str, Any]:
        if (X.dtypes == "category").any():
            model.set_params(enable_categorical=True)
        return {"verbose": False}

    def _train(self, model: Any, train: Labelled, validation: Labelled) -> None:
        """XGBoost wants classes numbered."""
        super()._train(model, *(replace(rows, y=rows.codes) for rows in (train, validation)))
