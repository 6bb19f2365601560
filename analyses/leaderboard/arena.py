"""The default GANDALF on tables of the TabArena benchmark, beside the errors published there.

The folder holds `NAME.csv.gz` with the inputs, `target` and `fold`, and `published.csv` with each
table's name, metric, categorical columns (apart by `|`) and the published methods' errors.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

import gandalf_explain as ge
from analyses.markdown import frame_table

METHODS = {
    "gandalf": "GANDALF, measured here",
    "xgboost": "XGBoost",
    "catboost": "CatBoost",
    "lightgbm": "LightGBM",
    "ebm": "EBM",
    "tabm": "TabM",
    "realmlp": "RealMLP",
    "realmlp_tuned": "RealMLP, tuned and ensembled",
    "tabpfn3": "TabPFN-3",
}
_METRICS = {"1-auc": "1 − ROC AUC", "log_loss": "log loss", "rmse": "RMSE"}


def published(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "published.csv", index_col="name").fillna({"categorical": ""})


def measure(folder: Path, table: pd.Series) -> dict[str, Any]:
    """The error on fold 0 after training on the others, with the published ones."""
    rows = pd.read_csv(folder / f"{table.name}.csv.gz")
    X, y, held = rows.drop(columns=["target", "fold"]), rows["target"], rows["fold"] == 0
    kind: Any = ge.GandalfRegressor if table["metric"] == "rmse" else ge.GandalfClassifier
    columns = dict.fromkeys(filter(None, table["categorical"].split("|")), "categorical")
    model = kind(columns=columns, device="cpu", random_state=0, verbose=False)
    model.fit(X[~held], y[~held])
    if table["metric"] == "rmse":
        error = root_mean_squared_error(y[held], model.predict(X[held]))
    elif table["metric"] == "log_loss":
        error = log_loss(y[held], model.predict_proba(X[held]), labels=model.classes_)
    else:
        error = 1 - roc_auc_score(y[held], model.predict_proba(X[held])[:, 1])
    known = table[["openml_id", "metric", *list(METHODS)[1:]]].to_dict()
    return {"rows": len(rows), **known, "gandalf": error}


def section(errors: pd.DataFrame) -> list[str]:
    errors = errors.set_index("table")
    ratios = errors[list(METHODS)].div(errors["xgboost"], axis=0)
    behind = ratios.lt(ratios["gandalf"], axis=0).sum().astype(str)
    summary = pd.DataFrame(
        {
            "Method": pd.Series(METHODS),
            "Error ÷ XGBoost's": np.exp(np.log(ratios).mean()).round(3),
            "Tables where it beats GANDALF": behind.mask(behind.index == "gandalf", ""),
        }
    )
    by_table = errors[["openml_id", "rows"]].set_axis(["OpenML id", "Rows"], axis=1)
    by_table["Metric"] = errors["metric"].map(_METRICS)
    by_table["GANDALF's error"] = errors["gandalf"].map("{:.4g}".format)
    shown = ratios[["gandalf", "catboost", "realmlp"]].round(3)
    by_table[["GANDALF ÷ XGBoost", "CatBoost ÷ XGBoost", "RealMLP ÷ XGBoost"]] = shown
    return [
        "## On an outside benchmark",
        f"{len(errors)} tables of TabArena (Erickson and others, 2025), on the one split of "
        "TabArena-Lite. Each table belongs to the creators that its OpenML page names. GANDALF has "
        "its defaults. The other errors are the published ones: at default settings unless tuned, "
        "and with the trees and networks as bags over 8 folds. Ratios are geometric means.",
        frame_table(summary.sort_values("Error ÷ XGBoost's")),
        "Limits of this comparison:",
        "- These are 20 of the benchmark's 51 tables, and one split. A single table moves by "
        "several percent with the seed.\n"
        "- The copies come from the `mmschlk/shapiq` repository, which coded categories as numbers "
        "and filled missing cells. The published runs saw the originals.\n"
        "- The folds were rebuilt from OpenML's generator. On them a linear model comes within a "
        "median 0.2% of its published error, against 6.5% on other folds. A bagged XGBoost run on "
        "four of these copies had 0.93 to 1.01 of its published error, so they may be a little "
        "easier.\n"
        "- GANDALF's defaults were chosen on these tables' training folds, so expect less of a "
        "lead on other tables. The test fold had no part in that choice, but the scores of earlier "
        "designs on it were known.",
        frame_table(by_table.rename_axis("Table").reset_index()),
    ]
