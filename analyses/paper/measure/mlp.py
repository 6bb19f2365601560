"""An MLP in the place of the gated stages: the same inputs, head, schedule and stopping rule."""

import copy
import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from analyses.paper.measure.folds import Part
from analyses.paper.measure.lab import Lab, Numbers
from analyses.paper.measure.models import gandalf, score_row, size_of
from gandalf_explain.gandalf.settings import training_plan
from gandalf_explain.gandalf.training import Plan

# With about 25 inputs, these layers have about as many weights as six stages.
_HIDDEN = (128, 128)
_WARM_UP_SHARE = 0.05

Examples = tuple[Tensor, Tensor]


def score_mlp(lab: Lab, table: str, split: int) -> Numbers:
    fold = lab.fold(table, split)
    reference = gandalf(lab, fold, n_members=1)
    inputs = _inputs_like(reference)
    offset, scale = fold.train.y.mean(), fold.train.y.std()

    def examples(part: Part) -> Examples:
        y = part.y if fold.is_classification else ((part.y - offset) / scale).astype("float32")
        return inputs(part.X), torch.tensor(y.to_numpy(), device=reference.predictor_.device)

    def predict(X: pd.DataFrame) -> np.ndarray:
        outputs = network(inputs(X)).detach().cpu().numpy()
        return outputs.argmax(axis=1) if fold.is_classification else outputs[:, 0] * scale + offset

    train, validation = examples(fold.train), examples(fold.validation)
    n_outputs = fold.train.y.max() + 1 if fold.is_classification else 1
    network = _network([train[0].shape[1], *_HIDDEN, *reference.head, n_outputs], split)
    plan = training_plan(reference, len(fold.train.y))
    _train(network.to(train[0].device), train, validation, plan, split)
    return {"scores": [score_row(fold, "mlp", predict) | size_of(network)]}


def _inputs_like(reference: Any) -> Callable[[pd.DataFrame], Tensor]:
    """GANDALF's own scaled numbers, and its category slots one-hot."""
    predictor = reference.predictor_
    n_numbers = predictor.network.n_numbers
    slots = [count for count, _ in predictor.network.arguments["categories"]]

    def inputs(X: pd.DataFrame) -> Tensor:
        encoded = predictor.encode(predictor.codebook.values(X, predictor.device))
        categories = zip(encoded.T[n_numbers:].long(), slots, strict=True)
        one_hot = [nn.functional.one_hot(*category) for category in categories]
        return torch.cat([encoded[:, :n_numbers], *one_hot], dim=1).contiguous()

    return inputs


def _network(widths: list[int], seed: int) -> nn.Module:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        layers = [part for shape in pairwise(widths) for part in (nn.Linear(*shape), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def _loss(outputs: Tensor, y: Tensor) -> Tensor:
    if y.is_floating_point():
        return nn.functional.mse_loss(outputs[:, 0], y)
    return nn.functional.cross_entropy(outputs, y)


def _train(
    network: nn.Module, train: Examples, validation: Examples, plan: Plan, seed: int
) -> None:
    """Train in place and keep the best epoch."""
    (x, y), generator = train, torch.Generator().manual_seed(seed)
    batches = math.ceil(len(y) / plan.batch_size)
    optimizer = torch.optim.AdamW(
        network.parameters(), plan.learning_rate, (0.9, 0.99), weight_decay=plan.weight_decay
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, _schedule(plan.epochs * batches))
    best_loss, best_epoch, best_weights = math.inf, 0, network.state_dict()
    for epoch in range(plan.epochs):
        for rows in torch.randperm(len(y), generator=generator).to(y.device).tensor_split(batches):
            optimizer.zero_grad()
            _loss(network(x[rows]), y[rows]).backward()
            optimizer.step()
            schedule.step()
        if (loss := float(_loss(network(validation[0]).detach(), validation[1]))) < best_loss:
            best_loss, best_epoch, best_weights = loss, epoch, copy.deepcopy(network.state_dict())
        if epoch - best_epoch >= plan.patience:
            break
    network.load_state_dict(best_weights)


def _schedule(steps: int) -> Callable[[int], float]:
    warm_up = max(1.0, _WARM_UP_SHARE * steps)
    return lambda step: min(1.0, (step + 1) / warm_up) * (1 + math.cos(math.pi * step / steps)) / 2
