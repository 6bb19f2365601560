"""The numbers behind every figure, as named tables."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from gandalf_explain.report.results import MAIN_RANKING, Results
from gandalf_explain.results.attributions import Attributions

DESCRIPTIONS = {
    "importance": "Each column's importance by every ranking",
    "importance_by_class": "Each column's importance for each class",
    "uncertainty": "Intervals for importances and ranks",
    "groups": "Groups of correlated columns",
    "column_tests": "Whether each column adds value, given the others",
    "truth": "How well each ranking finds the columns known to matter",
    "effects": "Average effect of the top columns",
    "interactions": "Strength of pairs of columns",
    "interaction_surface": "Joint effect of the strongest pair",
    "attributions": "Values and pushes for a sample of rows",
    "rows": "The explained single rows",
    "verdict": "Evidence on the masks",
    "checks": "Every check",
    "ndcg": "Agreement between rankings",
    "ablation": "Scores as columns are removed",
    "ablation_areas": "Area between each pair of removal curves",
    "masks": "Masks by member and stage",
    "stage_split": "Attribution by member, stage and path",
    "scores": "Held-out scores with intervals",
    "score_differences": "Differences between the models' scores",
    "confusion": "True against predicted classes",
    "roc": "ROC curves",
    "precision_recall": "Precision and recall curves",
    "calibration": "Predicted against observed probabilities",
    "residual_histogram": "Residuals, in bins",
    "residuals_by_prediction": "Residuals against predictions",
    "training": "Loss by member and epoch",
    "tuning": "Tuning trials",
    "tuning_importance": "Importance of the tuned settings",
    "columns": "How each column was read",
}


def report_tables(results: Results) -> dict[str, pd.DataFrame]:
    """The tables that these results have, in the order of `DESCRIPTIONS`."""
    tables = _explanations(results) | _evidence(results) | _models(results)
    present = {name: tables.get(name) for name in DESCRIPTIONS}
    return {name: table for name, table in present.items() if table is not None and len(table)}


def _explanations(results: Results) -> dict[str, pd.DataFrame | None]:
    summary, pairs = results.attribution_summaries.get(MAIN_RANKING), results.interactions
    sample = results.attribution_sample
    return {
        "importance": results.importance_frame().reset_index(allow_duplicates=True),
        "importance_by_class": _by_class(summary.by_class) if summary else None,
        "uncertainty": _stacked(results.uncertainty.values()),
        "groups": _stacked([results.groups]),
        "column_tests": _stacked([results.column_tests]),
        "truth": _stacked([results.truth]),
        "effects": _stacked(results.effects),
        "interactions": _stacked([pairs]),
        "interaction_surface": _stacked([pairs.surface]) if pairs else None,
        "attributions": _long_attributions(sample) if sample else None,
        "rows": _stacked(results.row_explanations),
    }


def _evidence(results: Results) -> dict[str, pd.DataFrame | None]:
    splits = [split.frame().assign(method=name) for name, split in results.stage_splits.items()]
    return {
        "verdict": results.verdict.frame(),
        "checks": _fields(results.checks, "id", "status", "message"),
        "ndcg": results.ndcg.frame(),
        "ablation": _stacked(results.ablation),
        "ablation_areas": _fields(
            results.ablation, "model", "ranking", "removal", "metric", "area", "p_value"
        ),
        "masks": results.masks.frame(),
        "stage_split": pd.concat(splits) if splits else None,
        "columns": _fields(results.data.columns, "name", "kind", "used", "missing", "note"),
    }


def _models(results: Results) -> dict[str, pd.DataFrame | None]:
    scores, tuning = results.scores, results.tuning
    residuals = scores.regression
    return {
        "scores": scores.frame(),
        "score_differences": scores.differences,
        **(vars(scores.classification) if scores.classification else {}),
        "residual_histogram": residuals.histogram if residuals else None,
        "residuals_by_prediction": residuals.by_prediction if residuals else None,
        "training": _stacked([results.history]),
        "tuning": _stacked([tuning]),
        "tuning_importance": tuning.importance_frame() if tuning else None,
    }


def _stacked(results: Iterable[Any]) -> pd.DataFrame | None:
    frames = [result.frame() for result in results if result is not None]
    return pd.concat(frames) if frames else None


def _fields(results: Iterable[Any], *names: str) -> pd.DataFrame:
    rows = [[getattr(result, name) for name in names] for result in results]
    return pd.DataFrame(rows, columns=list(names))


def _by_class(by_class: Mapping[str, pd.Series]) -> pd.DataFrame:
    rows = [(name, *item) for name, series in by_class.items() for item in series.items()]
    return pd.DataFrame(rows, columns=["class", "column", "importance"])


def _long_attributions(sample: Attributions) -> pd.DataFrame:
    """One row for each row and column, with an attribution for each class."""
    rows, columns = sample.values.shape[:2]
    names = [f"attribution_{name}" for name in sample.classes] or ["attribution"]
    cells = {
        "row": np.repeat(sample.data.index.to_flat_index(), columns),
        "column": np.tile(np.array(sample.columns, dtype=object), rows),
        "value": sample.data.astype(object).to_numpy().ravel(),
    }
    pushes = sample.values.reshape(rows * columns, -1).T
    return pd.DataFrame(cells | dict(zip(names, pushes, strict=True)))
