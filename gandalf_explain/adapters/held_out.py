"""A user's model and tables, checked and turned into what the measurements take."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gandalf_explain.adapters.sklearn import SklearnPredictor
from gandalf_explain.core.errors import InputError
from gandalf_explain.data.samples import checked_weights
from gandalf_explain.model import Predictor


@dataclass(frozen=True)
class HeldOut:
    model_name: str
    predictor: Predictor
    values: Tensor
    y: Tensor
    background: Tensor
    weights: Tensor | None


def held_out(
    model: Any,
    X: Any,
    y: Any,
    background: Any = None,
    sample_weight: Any = None,
    probabilities: bool = False,
) -> HeldOut:
    """Our own models are reached past their `predict`, and all others through it."""
    background = X if background is None else background
    predictor = getattr(model, "predictor_", model)
    if hasattr(predictor, "codebook"):
        name = "gandalf" if hasattr(predictor, "network") else type(model).__name__
        values = predictor.codebook.values(X, predictor.device, warn=True)
        donors = predictor.codebook.values(background, predictor.device)
    else:
        name = "xgboost" if hasattr(model, "get_booster") else type(model).__name__
        predictor = SklearnPredictor.wrap(model, X, background, probabilities)
        values, donors = predictor.table.values(X), predictor.table.values(background)
    labels = torch.from_numpy(predictor.target.encode(y)).to(values.device)
    if len(labels) != len(values) or not len(values):
        raise InputError(
            f"X has {len(values):,} rows and y has {len(labels):,} values. Give one target for "
            "each row, and at least one row."
        )
    return HeldOut(name, predictor, values, labels, donors, _weights(sample_weight, values))


def _weights(sample_weight: Any, values: Tensor) -> Tensor | None:
    if sample_weight is None:
        return None
    return torch.from_numpy(checked_weights(sample_weight, len(values))).to(values.device)
