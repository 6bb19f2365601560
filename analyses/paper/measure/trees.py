"""XGBoost as a report trains it, but as a scikit-learn estimator, and its own rankings."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xgboost

from analyses.paper.measure.folds import Fold, Part
from gandalf_explain.adapters.xgboost_baseline import DEFAULT_PARAMETERS

_PATIENCE = 30


@dataclass(frozen=True)
class Trees:
    """`model` predicts the target of `fold`, which is the table's less `offset`, over `scale`.

    XGBoost ignores gains below a fixed size, so a target of tiny values must be standardised.
    """

    model: Any
    fold: Fold
    offset: float
    scale: float

    @classmethod
    def fit(cls, fold: Fold, **settings: Any) -> "Trees":
        offset, scale = 0.0, 1.0
        if not fold.is_classification:
            offset, scale = float(fold.train.y.mean()), float(fold.train.y.std(ddof=0))
            parts = fold.train, fold.validation, fold.test
            train, validation, test = (Part(X, (y - offset) / scale) for X, y in parts)
            fold = replace(fold, train=train, validation=validation, test=test)
        parameters = DEFAULT_PARAMETERS | settings
        model = (xgboost.XGBClassifier if fold.is_classification else xgboost.XGBRegressor)(
            n_estimators=parameters.pop("rounds"),
            early_stopping_rounds=_PATIENCE,
            enable_categorical=True,
            random_state=fold.split,
            **parameters,
        )
        model.fit(*fold.train, eval_set=[tuple(fold.validation)], verbose=False)
        return cls(model, fold, offset, scale)

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        """In the table's own units."""
        return self.model.predict(X).astype(float) * self.scale + self.offset

    def gains(self) -> dict[str, pd.Series]:
        """A column's mean gain over its splits, which is XGBoost's default, and its total."""
        booster = self._booster()
        return {
            f"xgboost_{kind}": pd.Series(
                booster.get_score(importance_type=kind), dtype=float
            ).reindex(booster.feature_names, fill_value=0.0)
            for kind in ("gain", "total_gain")
        }

    def tree_shap(self, X: pd.DataFrame) -> pd.Series:
        matrix = xgboost.DMatrix(X, enable_categorical=True)
        parts = self._booster().predict(matrix, pred_contribs=True, strict_shape=True)[..., :-1]
        return pd.Series(np.abs(parts).mean(axis=(0, 1)), index=X.columns)

    def _booster(self) -> xgboost.Booster:
        return self.model.get_booster()[: self.model.best_iteration + 1]
