"""Timing the steps, and putting a run's findings together as a report."""

import platform
from dataclasses import asdict, replace
from typing import Any

import numpy
import pandas
import sklearn
import torch
import xgboost

from gandalf_explain.core import __version__
from gandalf_explain.core.progress import StepTimer
from gandalf_explain.data.synthetic import Truth
from gandalf_explain.evaluation.rankings import truth_scores
from gandalf_explain.gandalf.estimators import GandalfEstimator
from gandalf_explain.gandalf.files import plain_parameters
from gandalf_explain.gandalf.settings import training_plan
from gandalf_explain.pipeline.measurements import Measurements
from gandalf_explain.report.report import Report
from gandalf_explain.report.results import Results, sample_attributions, summarise_attributions
from gandalf_explain.results.run import Run


def assemble(
    measured: Measurements,
    found: dict[str, Any],
    truth: Truth | None,
    clock: StepTimer,
    warned: list[str],
) -> Report:
    """`found` holds further fields of `Results`, and `warned` the run's warnings."""
    explanations, models = measured.explanations, measured.models
    attributions = explanations.attributions
    main = attributions["gradient_shap"]
    summary = measured.dataset.summary
    notes = tuple(dict.fromkeys([*summary.notes, *warned]))
    results = Results(
        data=replace(summary, explained_rows=len(main.values), notes=notes),
        importance=explanations.importance,
        masks=explanations.masks,
        history=models.estimator.history_,
        attribution_summaries={name: summarise_attributions(a) for name, a in attributions.items()},
        attribution_sample=sample_attributions(main),
        informative=tuple(truth.informative) if truth else (),
        truth=truth_scores(explanations.importance, truth) if truth else None,
        tuning=models.tuning,
        run=_run(measured, clock),
        **found,
    )
    return Report(results, models.estimator, attributions)


def _lengths_of_training(estimator: GandalfEstimator) -> dict[str, int]:
    """The settings that follow from the number of training rows, where that is on record."""
    if estimator.origin_ is None:
        return {}
    plan = training_plan(estimator, len(estimator.origin_.split().train))
    return {"max_epochs": plan.epochs, "batch_size": plan.batch_size, "patience": plan.patience}


def _run(measured: Measurements, clock: StepTimer) -> Run:
    estimator, xgboost_model = measured.models.estimator, measured.models.xgboost
    network, effort = estimator.network_, asdict(measured.effort)
    parameters = plain_parameters(estimator.get_params())
    parameters["hidden_width"] = network.gflu.hidden_width
    parameters |= _lengths_of_training(estimator)
    for elsewhere in ("device", "random_state", "verbose", "columns"):
        del parameters[elsewhere]
    sampling = ("n_samples", "paired_background", "split_rows", "ablation_rows", "random_orders")
    libraries = {"torch": torch, "xgboost": xgboost, "scikit-learn": sklearn}
    libraries |= {"pandas": pandas, "numpy": numpy}
    return Run(
        device=str(estimator.predictor_.device),
        xgboost_device=xgboost_model.booster_device,
        seed=measured.seed,
        settings={
            "effort": effort["name"],
            **parameters,
            "xgboost_rounds": xgboost_model.booster.num_boosted_rounds(),
            **{name: effort[name] for name in sampling},
        },
        versions={
            "gandalf-explain": __version__,
            "python": platform.python_version(),
            **{name: str(library.__version__) for name, library in libraries.items()},
        },
        data_sha256=measured.dataset.origin.data_sha256,
        seconds=round(sum(clock.steps.values()), 2),
        steps=clock.steps,
    )
