"""The models of a report: brought by the user, or trained by the functions that `MODELS` lists."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from gandalf_explain.adapters.base import Adapter
from gandalf_explain.adapters.xgboost_baseline import fit_xgboost
from gandalf_explain.adapters.xgboost_export import TrainedXGBoost
from gandalf_explain.adapters.xgboost_trees import adopt_xgboost
from gandalf_explain.core.devices import resolve_device
from gandalf_explain.core.errors import InputError
from gandalf_explain.core.progress import StepTimer
from gandalf_explain.data.samples import Rows, with_class_weights
from gandalf_explain.gandalf.curves import KnotEncoder
from gandalf_explain.gandalf.estimators import DATA_PARAMETERS, GandalfEstimator, estimator_for
from gandalf_explain.gandalf.files import plain_parameters
from gandalf_explain.gandalf.settings import setting, training_plan
from gandalf_explain.model import HasTrees, NamedModel
from gandalf_explain.pipeline.dataset import Dataset
from gandalf_explain.pipeline.options import Effort, ModelRequest
from gandalf_explain.pipeline.own_models import InOwnUnits
from gandalf_explain.results.run import TuningResult
from gandalf_explain.tuning.search import tune_rows
from gandalf_explain.tuning.space import GANDALF_RANGES


@dataclass(frozen=True)
class Job:
    """What every model of a report is trained on and with."""

    dataset: Dataset
    request: ModelRequest
    effort: Effort
    device: torch.device
    seed: int
    step: StepTimer
    workers_device: str = "auto"

    def for_workers(self) -> "Job":
        """A copy that can be sent to a worker, and that then trains there alone."""
        training = self.request.training
        alone = replace(training, scheduler=None, tune_journal=None)
        device = str(self.device) if training.scheduler is None else self.workers_device
        request = replace(self.request, training=alone)
        return replace(self, request=request, step=StepTimer(), workers_device=device)

    def here(self, dataset: Dataset) -> "Job":
        """A job from `for_workers`, on other rows and on the device of the process that runs it."""
        return replace(self, dataset=dataset, device=resolve_device(self.workers_device))

    @cached_property
    def tuning(self) -> TuningResult | None:
        """The search, if one was asked for. Settings that the user chose stay as they are."""
        dataset, training = self.dataset, self.request.training
        if not training.tune:
            return None
        estimator = _new_gandalf(self)
        with self.step("Tuning"):
            return tune_rows(
                estimator,
                dataset.codebook,
                dataset.target,
                dataset.train,
                dataset.validation,
                training.tune,
                seed=self.seed,
                fixed=[name for name in self.request.parameters if name in GANDALF_RANGES],
                baseline=not self.request.lineup.has_baseline,
                journal=training.tune_journal,
                scheduler=training.scheduler,
            )


def train_gandalf(name: str, job: Job) -> NamedModel:
    dataset, estimator = job.dataset, _new_gandalf(job)
    if job.tuning:
        estimator.set_params(**job.tuning.best_settings())
    rows, scheduler = _training_rows(estimator, dataset), job.request.training.scheduler
    with job.step("Training GANDALF"):
        estimator.fit_rows(
            dataset.codebook, dataset.target, *rows, seed=job.seed, scheduler=scheduler
        )
    estimator.origin_ = dataset.origin
    return _gandalf(name, estimator)


def _training_rows(estimator: GandalfEstimator, dataset: Dataset) -> tuple[Rows, Rows]:
    """Members with folds of their own get all rows, unless folds would break groups or time."""
    train, validation = dataset.train, dataset.validation
    if estimator.masking == "gates" or dataset.origin.group or dataset.origin.time:
        return train, validation
    return train.joined(validation), validation.take(torch.arange(0))


def train_xgboost(name: str, job: Job) -> NamedModel:
    """On GANDALF's rows and columns, and with its class weights."""
    dataset, request = job.dataset, job.request
    class_weight = getattr(request.fitted, "class_weight", request.parameters.get("class_weight"))
    settings = job.tuning.best_settings(name) if job.tuning else job.effort.xgboost
    with job.step("Training XGBoost"):
        train, validation = (
            with_class_weights(rows, dataset.target, class_weight, dataset.train)
            for rows in (dataset.train, dataset.validation)
        )
        options: dict[str, Any] = {"seed": job.seed, "device": job.device, "parameters": settings}
        predictor = fit_xgboost(dataset.codebook, dataset.target, train, validation, **options)
    return _trees(name, predictor, TrainedXGBoost(predictor))


MODELS: dict[str, Callable[[str, Job], NamedModel]] = {
    "gandalf": train_gandalf,
    "xgboost": train_xgboost,
}


def make_models(job: Job) -> list[NamedModel]:
    """The primary model first. The user's own are checked before any training, as they may fail."""
    brought = {model.name: model for model in _brought(job)}
    names = job.request.lineup.names
    return [brought.get(name) or MODELS[name](name, job) for name in names]


def _brought(job: Job) -> list[NamedModel]:
    dataset, lineup = job.dataset, job.request.lineup
    models = [_own(adapter, job) for adapter in lineup.own if adapter.is_fitted]
    if (baseline := lineup.baseline) is not None:
        names = [column.name for column in dataset.summary.columns]
        parts = (dataset.train, dataset.validation, dataset.test)
        rows = Rows(torch.cat([p.values for p in parts]), torch.cat([p.y for p in parts]))
        trees = adopt_xgboost(baseline, dataset.codebook, dataset.target, job.device, rows, names)
        models.append(_trees("xgboost", trees, baseline))
    if (estimator := copy.copy(job.request.fitted)) is not None:
        # A copy on the report's device, which names the target as the table does.
        estimator.predictor_ = replace(estimator.predictor_.to(job.device), target=dataset.target)
        models.append(_gandalf("gandalf", estimator))
    return models + [_own(adapter, job) for adapter in lineup.own if not adapter.is_fitted]


def _own(adapter: Adapter, job: Job) -> NamedModel:
    table, cells = job.dataset.own, None
    assert table is not None
    fitted = adapter.model
    if not adapter.is_fitted:
        with job.step(f"Training {adapter.name}"):
            adapter, cells = table.train(adapter, job.seed)
        target = table.target
        fitted = InOwnUnits(adapter.model, target) if target.transform else adapter.model
    return NamedModel(adapter.name, table.predictor(adapter, job.device, cells), fitted)


def _new_gandalf(job: Job) -> GandalfEstimator:
    """The effort decides only what the user has left open."""
    target, effort = job.dataset.target, job.effort
    parameters = {"n_members": effort.members, **job.request.parameters}
    if len(target.classes) == 2:
        parameters["positive_class"] = target.classes[-1]
    if not target.is_classification and "class_weight" in parameters:
        raise InputError(
            f"Class weights need classes, but {target.name!r} is a regression target. "
            "Leave them out, or pass --task classification."
        )
    device = job.device if job.request.training.scheduler is None else job.workers_device
    parameters |= {"device": str(device), "random_state": job.seed}
    if target.transform:
        parameters["target_transform"] = target.transform
    estimator = estimator_for(target, **parameters)
    if estimator.max_epochs is None and effort.epochs != 1:
        full = training_plan(estimator, len(job.dataset.train)).epochs
        estimator.max_epochs = math.ceil(effort.epochs * full)
    return estimator


def _gandalf(name: str, estimator: GandalfEstimator) -> NamedModel:
    """Its settings include those that follow from the table, where that is on record."""
    settings = plain_parameters(estimator.get_params())
    settings |= {key: setting(estimator, key) for key in ("n_members", "learning_rate")}
    settings["hidden_width"] = estimator.network_.gflu.hidden_width
    if isinstance(encoder := estimator.predictor_.encoder, KnotEncoder):
        settings["n_bins"] = encoder.knots.shape[1] - 1
    if estimator.origin_ is not None:
        origin, split = estimator.origin_, estimator.origin_.split()
        folded = estimator.network_.curves is not None and not (origin.group or origin.time)
        plan = training_plan(estimator, len(split.train) + folded * len(split.validation))
        settings |= {"max_epochs": plan.epochs, "batch_size": plan.batch_size}
        settings["patience"] = plan.patience
    for elsewhere in ("device", "random_state", "verbose", *DATA_PARAMETERS):
        settings.pop(elsewhere, None)
    return NamedModel(name, estimator.predictor_, estimator, estimator.history_, settings)


def _trees(name: str, predictor: HasTrees, fitted: Any) -> NamedModel:
    rounds = predictor.booster.num_boosted_rounds()
    return NamedModel(name, predictor, fitted, settings={f"{name}_rounds": rounds})
