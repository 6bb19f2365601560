"""Test scores of GANDALF and XGBoost, with given settings or tuned."""

from typing import Any

import gandalf_explain as ge
from analyses.paper.measure.folds import Fold
from analyses.paper.measure.lab import Lab, Numbers
from analyses.paper.measure.models import gandalf, score_row, size_of, unfitted_gandalf
from analyses.paper.measure.trees import Trees


def score_gandalf(lab: Lab, table: str, split: int, model: str, **settings: Any) -> Numbers:
    return {"scores": [_gandalf_row(lab, lab.fold(table, split), model, settings)]}


def score_xgboost(lab: Lab, table: str, split: int) -> Numbers:
    fold = lab.fold(table, split)
    return {"scores": [score_row(fold, "xgboost", Trees.fit(fold).predict)]}


def score_tuned(lab: Lab, table: str, split: int, trials: int) -> Numbers:
    """Each split is tuned afresh, since its test rows are other splits' validation rows."""
    fold = lab.fold(table, split)
    tuning = ge.tune(
        unfitted_gandalf(lab, fold),
        *fold.train,
        trials,
        validation=fold.validation,
        baseline=True,
        journal=lab.path(table, split, "trials", ".jsonl"),
    )
    trees = Trees.fit(fold, **tuning.best_settings("xgboost"))
    history = tuning.frame().drop(columns="seconds").assign(metric=tuning.metric)
    return {
        "scores": [
            _gandalf_row(lab, fold, "gandalf_tuned", tuning.best_settings()),
            score_row(fold, "xgboost_tuned", trees.predict),
        ],
        "trials": history.to_dict("records"),
        "importance": tuning.importance_frame().to_dict("records"),
    }


def _gandalf_row(lab: Lab, fold: Fold, name: str, settings: dict[str, Any]) -> dict[str, Any]:
    model = gandalf(lab, fold, **settings)
    return score_row(fold, name, model.predict) | size_of(model.network_)
