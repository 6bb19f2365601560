"""A small table with every kind of column, and one quick model of each library."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

_rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "net size": np.where(_rng.random(300) < 0.1, np.nan, _rng.normal(size=300)),
        "shop": pd.Categorical(_rng.choice(list("uvwx"), 300), categories=list("xuwv")),
        "visits": _rng.integers(0, 9, 300),
        "grade": pd.Categorical(_rng.choice([30, 10, 20], 300)),
        "member": _rng.random(300) < 0.4,
    },
    index=np.arange(300)[::-1] + 1000,
)
SIGNAL = (
    X["net size"].fillna(1) + 2 * (X.shop == "w") + X.visits / 4 * X.member - (X.grade == 10) * 1.0
)
TARGETS = {
    "quantity": SIGNAL,
    "two": (SIGNAL + _rng.normal(size=300) > 1).astype(int),
    "three": pd.qcut(SIGNAL + _rng.normal(size=300), 3, labels=False),
}


def xgb(task, **options):
    kind = xgboost.XGBRegressor if task == "quantity" else xgboost.XGBClassifier
    quick = {"n_estimators": 8, "max_depth": 3, "n_jobs": 1, "enable_categorical": True}
    return kind(**quick | options)


def lgbm(task, **options):
    lightgbm = pytest.importorskip("lightgbm")
    kind = lightgbm.LGBMRegressor if task == "quantity" else lightgbm.LGBMClassifier
    quick = {"n_estimators": 8, "learning_rate": 0.3, "min_data_per_group": 5, "n_jobs": 1}
    return kind(**quick | {"verbose": -1} | options)


def cat(task, **options):
    catboost = pytest.importorskip("catboost")
    kind = catboost.CatBoostRegressor if task == "quantity" else catboost.CatBoostClassifier
    quick = {"iterations": 8, "depth": 3, "learning_rate": 0.4, "thread_count": 1, "silent": True}
    return kind(**quick | {"allow_writing_files": False} | options)


def one_hot(task, last=None):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    encoders = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(sparse_output=False),
    )
    linear = Ridge() if task == "quantity" else LogisticRegression()
    return make_pipeline(encoders, linear if last is None else last)


def fit(model, table, y, **options):
    if type(model).__name__.startswith("CatBoost"):
        options["cat_features"] = list(table.select_dtypes("category"))
    return model.fit(table, y, **options)


def own_raw(model, table):
    """Rows × outputs, from the model's own `predict` or `predict_proba`."""
    if not hasattr(model, "predict_proba"):
        return np.asarray(model.predict(table), dtype=float)[:, None]
    return raw_of(model.predict_proba(table))


def raw_of(probabilities):
    logs = np.log(np.asarray(probabilities, dtype=float))
    two = logs.shape[1] == 2
    return logs[:, 1:] - logs[:, :1] if two else logs - logs.mean(axis=1, keepdims=True)
