"""A user's model and tables, checked and turned into what the measurements take."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gandalf_explain.adapters import adapt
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
    adapted = adapt(model, X, background, probabilities=probabilities, y=y)
    name, predictor, values = adapted.name, adapted.predictor, adapted.values(X)
    donors = values if background is None else adapted.values(background)
    labels = torch.from_numpy(predictor.target.encode(y)).to(values.device)
    if len(labels) != len(values) or not len(values):
        raise InputError(
            f"X has {len(values):,} rows and y has {len(labels):,} values. Give one target for "
            "each row, and at least one row."
        )
    return HeldOut(name, predictor, values, labels, donors, _weights(sample_weight, values, X))


def _weights(sample_weight: Any, values: Tensor, X: Any) -> Tensor | None:
    if sample_weight is None:
        return None
    return torch.from_numpy(checked_weights(sample_weight, len(values), X)).to(values.device)
