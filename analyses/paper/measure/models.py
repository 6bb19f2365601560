"""Fitting and scoring the models of a fold. Studies share GANDALFs through model files."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, mean_squared_error, r2_score
from torch import nn

import gandalf_explain as ge
from analyses.paper.measure.folds import Fold, Part
from analyses.paper.measure.lab import Lab

_NOT_MULTIPLIED = ("bias", "masks", "embeddings")


def unfitted_gandalf(lab: Lab, fold: Fold, **settings: Any) -> Any:
    """In the paper's wiring unless `settings` say otherwise, and like it with every column kept."""
    kinds = {
        name: "numeric" if dtype.kind in "if" else "categorical"
        for name, dtype in fold.train.X.dtypes.items()
    }
    kind = ge.GandalfClassifier if fold.is_classification else ge.GandalfRegressor
    fixed = {"columns": kinds, "device": lab.device, "random_state": fold.split, "verbose": False}
    return kind(masking="gates").set_params(**fixed, **lab.budget.model | settings)


def gandalf(lab: Lab, fold: Fold, **settings: Any) -> Any:
    model = unfitted_gandalf(lab, fold, **settings)
    path = lab.path(fold.table, fold.split, model.get_params(), ".safetensors")
    if not path.exists():
        model.fit(*fold.train, validation=fold.validation).save(path)
    return ge.load_model(path, device=lab.device)


def score_row(
    fold: Fold, model: str, predict: Callable[[pd.DataFrame], np.ndarray]
) -> dict[str, Any]:
    """Accuracy or R², in points out of 100."""

    def points(part: Part) -> float:
        metric = accuracy_score if fold.is_classification else r2_score
        return 100 * float(metric(part.y, predict(part.X)))

    row = {"model": model, "test": points(fold.test), "validation": points(fold.validation)}
    if fold.is_classification:
        return row
    return row | {"test_mse": float(mean_squared_error(fold.test.y, predict(fold.test.X)))}


def size_of(network: nn.Module) -> dict[str, int]:
    """Each entry of a weight matrix is one multiply-accumulate a row; the rest is not counted."""
    sizes = {name: weights.numel() for name, weights in network.named_parameters()}
    matrices = [name for name in sizes if not any(word in name for word in _NOT_MULTIPLIED)]
    return {"parameters": sum(sizes.values()), "macs": sum(sizes[name] for name in matrices)}
