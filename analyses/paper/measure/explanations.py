"""NDCG@K and MoRF/LeRF of the rankings of a fold's default models, on test rows."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

import gandalf_explain as ge
from analyses.paper.measure.folds import Fold
from analyses.paper.measure.lab import Lab, Numbers
from analyses.paper.measure.models import gandalf
from analyses.paper.measure.trees import Trees

_CUT_OFFS = (1, 5, 10, 15, 25, 50)
_RELEVANT_COLUMNS = 25
_PAIRED_BACKGROUND = 32
_RANDOM_ORDERS = 20
# A score needs more rows than a mean of attributions does, and costs less a row.
_SCORED_PER_EXPLAINED_ROW = 4


def explain_gandalf(
    lab: Lab, table: str, split: int, name: str, rows: int, **settings: Any
) -> Numbers:
    """The paper's baseline is XGBoost's importance, scored against GANDALF's attributions."""
    fold = lab.fold(table, split)
    model = gandalf(lab, fold, **settings)
    X, few = fold.test.X.head(rows), fold.train.X.head(_PAIRED_BACKGROUND)
    attributions = {
        "gradient_shap": ge.gradient_shap(model, X, fold.train.X, random_state=split),
        "deep_lift": ge.deep_lift(model, X, few),
        "captum_deep_lift": ge.deep_lift(model, X, few, engine="captum"),
    }
    references = {method: found.importance() for method, found in attributions.items()}
    mask = ge.stage_masks(model).importance()
    candidates = {"mask": mask, **Trees.fit(fold).gains()}
    rankings = {"mask": mask, "gradient_shap": references["gradient_shap"]}
    return {
        "ndcg": [*_ndcg_rows(name, references, candidates)],
        "curves": [*_curve_rows(name, model, fold, rankings, rows)],
        "completeness": [
            {"model": name, "method": method, "error": found.completeness_error()}
            for method, found in attributions.items()
        ],
    }


def explain_xgboost(lab: Lab, table: str, split: int, rows: int) -> Numbers:
    """The fair baseline: XGBoost's gains against its own TreeSHAP."""
    trees = Trees.fit(lab.fold(table, split))
    gains, shap = trees.gains(), {"xgboost_shap": trees.tree_shap(trees.fold.test.X.head(rows))}
    return {
        "ndcg": [*_ndcg_rows("xgboost", shap, gains)],
        "curves": [*_curve_rows("xgboost", trees.model, trees.fold, gains | shap, rows)],
    }


def _ndcg_rows(
    model: str, references: Mapping[str, pd.Series], candidates: Mapping[str, pd.Series]
) -> Iterator[dict[str, Any]]:
    """A ranking that ties every column scores what a random order does on average."""
    for reference, importance in references.items():
        relevance = importance.where(importance.rank(ascending=False) <= _RELEVANT_COLUMNS, 0.0)
        for candidate, scores in {**candidates, "chance": 0 * importance}.items():
            names = {"model": model, "reference": reference, "candidate": candidate}
            for k in _CUT_OFFS:
                yield names | {"k": k, "ndcg": ge.ndcg_at_k(relevance, scores, k)}


def _curve_rows(
    name: str, model: Any, fold: Fold, rankings: Mapping[str, pd.Series], rows: int
) -> Iterator[dict[str, Any]]:
    """The model's random orders are run once, and saved as the ranking "random"."""
    X, y = (part.head(_SCORED_PER_EXPLAINED_ROW * rows) for part in fold.test)
    for at, (ranking, importance) in enumerate(rankings.items()):
        options: dict[str, Any] = {
            "n_random": 0 if at else _RANDOM_ORDERS,
            "random_state": fold.split,
        }
        curves = ge.ablation_curves(model, X, y, importance, background=fold.train.X, **options)
        steps = curves.frame()[["removed", "morf", "lerf"]].assign(model=name, ranking=ranking)
        yield from steps.to_dict("records")
        if curves.band:
            low, mean, high = curves.band
            band = steps.assign(ranking="random", morf=mean, lerf=mean, low=low, high=high)
            yield from band.to_dict("records")
