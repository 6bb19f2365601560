"""The two models of a report: trained here, or brought by the user."""

import copy
import math
from dataclasses import dataclass, replace
from typing import Any

import torch

from gandalf_explain.adapters.xgboost import adopt_xgboost
from gandalf_explain.adapters.xgboost_baseline import fit_xgboost
from gandalf_explain.core.errors import InputError
from gandalf_explain.core.progress import StepTimer
from gandalf_explain.data.samples import Rows, with_class_weights
from gandalf_explain.explainers.trees import TreePredictor
from gandalf_explain.gandalf.estimators import GandalfEstimator, estimator_for
from gandalf_explain.gandalf.settings import training_plan
from gandalf_explain.model import Predictor
from gandalf_explain.pipeline.dataset import Dataset
from gandalf_explain.pipeline.options import Effort, ModelRequest
from gandalf_explain.results.run import TuningResult
from gandalf_explain.tuning.search import tune_rows
from gandalf_explain.tuning.space import GANDALF_RANGES


@dataclass(frozen=True)
class Models:
    estimator: GandalfEstimator
    xgboost: TreePredictor
    tuning: TuningResult | None

    @property
    def predictors(self) -> dict[str, Predictor]:
        return {"gandalf": self.estimator.predictor_, "xgboost": self.xgboost}


@dataclass(frozen=True)
class ModelMaker:
    dataset: Dataset
    request: ModelRequest
    effort: Effort
    device: torch.device
    seed: int

    def make(self, step: StepTimer) -> Models:
        """The user's own XGBoost is checked first, since it may be refused."""
        xgboost, tuning = self._adopted_xgboost(), None
        gandalf = self._adopted_gandalf() or self._new_gandalf()
        if self.request.training.tune:
            with step("Tuning"):
                tuning = self._tune(gandalf)
            gandalf.set_params(**tuning.best_settings())
        if not self.request.fitted:
            with step("Training GANDALF"):
                self._train(gandalf)
        if xgboost is None:
            with step("Training XGBoost"):
                settings = tuning.best_settings("xgboost") if tuning else self.effort.xgboost
                xgboost = self._boost(getattr(gandalf, "class_weight", None), settings)
        return Models(gandalf, xgboost, tuning)

    def _adopted_gandalf(self) -> GandalfEstimator | None:
        """A copy on the report's device, which names the target as the table does."""
        if (estimator := copy.copy(self.request.fitted)) is not None:
            predictor = estimator.predictor_.to(self.device)
            estimator.predictor_ = replace(predictor, target=self.dataset.target)
        return estimator

    def _adopted_xgboost(self) -> TreePredictor | None:
        if self.request.baseline is None:
            return None
        dataset, names = self.dataset, [column.name for column in self.dataset.summary.columns]
        parts = (dataset.train, dataset.validation, dataset.test)
        rows = Rows(torch.cat([p.values for p in parts]), torch.cat([p.y for p in parts]))
        baseline = self.request.baseline
        return adopt_xgboost(baseline, dataset.codebook, dataset.target, self.device, rows, names)

    def _new_gandalf(self) -> GandalfEstimator:
        """The effort decides only what the user has left open."""
        target, effort = self.dataset.target, self.effort
        parameters = {"n_members": effort.members, **self.request.parameters}
        if len(target.classes) == 2:
            parameters["positive_class"] = target.classes[-1]
        if not target.is_classification and "class_weight" in parameters:
            raise InputError(
                f"Class weights need classes, but {target.name!r} is a regression target. "
                "Leave them out, or pass --task classification."
            )
        parameters |= {"device": str(self.device), "random_state": self.seed}
        estimator = estimator_for(target, **parameters)
        if estimator.max_epochs is None and effort.epochs != 1:
            full = training_plan(estimator, len(self.dataset.train)).epochs
            estimator.max_epochs = math.ceil(effort.epochs * full)
        return estimator

    def _tune(self, estimator: GandalfEstimator) -> TuningResult:
        """Settings that the user chose stay as they are."""
        dataset, training = self.dataset, self.request.training
        return tune_rows(
            estimator,
            dataset.codebook,
            dataset.target,
            dataset.train,
            dataset.validation,
            training.tune,
            seed=self.seed,
            fixed=[name for name in self.request.parameters if name in GANDALF_RANGES],
            baseline=self.request.baseline is None,
            journal=training.tune_journal,
            scheduler=training.scheduler,
        )

    def _train(self, estimator: GandalfEstimator) -> None:
        dataset, scheduler = self.dataset, self.request.training.scheduler
        rows = (dataset.train, dataset.validation)
        estimator.fit_rows(
            dataset.codebook, dataset.target, *rows, seed=self.seed, scheduler=scheduler
        )
        estimator.origin_ = dataset.origin

    def _boost(self, class_weight: Any, settings: dict[str, Any]) -> TreePredictor:
        """On GANDALF's rows and columns, and with its class weights."""
        dataset = self.dataset
        train, validation = (
            with_class_weights(rows, dataset.target, class_weight, dataset.train)
            for rows in (dataset.train, dataset.validation)
        )
        where: dict[str, Any] = {"seed": self.seed, "device": self.device}
        return fit_xgboost(
            dataset.codebook, dataset.target, train, validation, parameters=settings, **where
        )
