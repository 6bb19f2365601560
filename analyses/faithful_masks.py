"""Whether masking="all" gives faithful masks, and what it costs in score.

    python -m analyses.faithful_masks --data FOLDER

Finished fits are kept under .cache/, so an interrupted run resumes.
"""

import argparse
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from joblib import Memory
from scipy import stats
from sklearn.base import is_classifier
from sklearn.model_selection import train_test_split

import gandalf_explain as ge
from analyses.markdown import frame_table
from gandalf_explain.core.progress import track

TABLES = {
    "pol": ge.GandalfClassifier,
    "cpu_act": ge.GandalfRegressor,
    "heloc": ge.GandalfClassifier,
}
MASKINGS = ("gates", "all")
SHAPES: dict[str, dict[str, Any]] = {
    "4 of 8": {},
    "4 of 8, half categories": {"categorical_share": 0.5},
    "5 of 50": {"n_informative": 5, "n_noise": 45},
}
# A fraction of the default training, to afford 240 fits.
SMALL_MODEL: dict[str, Any] = {"n_members": 1, "max_epochs": 30}
_remembered = Memory(f".cache/faithful_masks/{ge.__version__}", verbose=0).cache


@_remembered
def on_real_table(file: Path, masking: str, seed: int) -> tuple[float, np.ndarray]:
    """Mask NDCG@5, and each held-out row's term of the accuracy or R²."""
    table = pd.read_csv(file)
    model = TABLES[file.name.split(".")[0]](masking=masking, random_state=seed, verbose=False)
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, test_size=0.2, random_state=seed, stratify=y if is_classifier(model) else None
    )
    predicted = model.fit(X_train, y_train).predict(X_test)
    importance = ge.gradient_shap(model, X_test, X_train, random_state=seed).importance()
    ndcg = ge.ndcg_at_k(importance, ge.stage_masks(model).importance(), 5)
    if is_classifier(model):
        return ndcg, (predicted == y_test).to_numpy(dtype=float)
    return ndcg, (1 - (predicted - y_test) ** 2 / y_test.var(ddof=0)).to_numpy()


@_remembered
def recovers_truth(kind: str, shape: str, ranking: str, seed: int) -> bool:
    X, y, truth = ge.make_synthetic(kind, **SHAPES[shape], random_state=seed)
    if ranking in MASKINGS:
        model = ge.GandalfRegressor(
            masking=ranking, **SMALL_MODEL, random_state=seed, verbose=False
        )
    else:
        model = xgboost.XGBRegressor(n_estimators=50, enable_categorical=True, random_state=seed)
    importance = pd.Series(model.fit(X, y).feature_importances_, index=X.columns)
    return ge.truth_scores({ranking: importance}, truth).precision[ranking] == 1


def real_tables(data: Path, seeds: int) -> pd.DataFrame:
    rows = []
    for name, seed in track([*product(TABLES, range(seeds))], "Real tables"):
        (gates_ndcg, gates), (all_ndcg, masked) = (
            on_real_table(data / f"{name}.csv.gz", masking, seed) for masking in MASKINGS
        )
        change, margin = (masked - gates).mean(), 1.96 * stats.sem(masked - gates)
        interval = f"{change - margin:+.4f} to {change + margin:+.4f}"
        rows.append(
            (name, seed, gates_ndcg, all_ndcg, gates.mean(), masked.mean(), change, interval)
        )
    measures = [f"{what}, {masking}" for what in ("NDCG@5", "Score") for masking in MASKINGS]
    return pd.DataFrame(rows, columns=["Table", "Seed", *measures, "Difference", "95% interval"])


def synthetic_tables(seeds: int) -> pd.DataFrame:
    rows = [
        [kind, shape]
        + [
            sum(recovers_truth(kind, shape, ranking, seed) for seed in range(seeds))
            for ranking in (*MASKINGS, "xgboost")
        ]
        for kind, shape in track([*product(("linear", "quadratic"), SHAPES)], "Synthetic tables")
    ]
    return pd.DataFrame(rows, columns=["Target", "Informative", *MASKINGS, "XGBoost's gain"])


def page(real: pd.DataFrame, synthetic: pd.DataFrame, seeds: int) -> str:
    means = real.drop(columns=["Seed", "95% interval"]).groupby("Table", sort=False).mean()
    means.loc["mean"] = means.mean()
    parts = [
        "# Faithful masks",
        "## Real tables",
        "The masks' NDCG@5 against GradientSHAP, and accuracy or R², on a held-out fifth of the "
        "rows. Every setting but `masking` is the default. Means over the seeds:",
        frame_table(means.round(4).reset_index()),
        "Each seed has its own split, shared by the two wirings. The difference is `all` minus "
        "`gates`, and its interval is paired over the held-out rows.",
        frame_table(real.round(4)),
        "## Known truth",
        f"In how many of {seeds} seeds the informative columns are exactly the top ones. The "
        f"tables are regressions of 10,000 rows. GANDALF has {SMALL_MODEL['n_members']} member and "
        f"{SMALL_MODEL['max_epochs']} epochs, and XGBoost 50 trees.",
        frame_table(synthetic),
        f"Made by `python -m analyses.faithful_masks --data FOLDER` with gandalf-explain "
        f"{ge.__version__}.",
    ]
    return "\n\n".join(parts) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="the folder of real tables")
    parser.add_argument("--out", type=Path, default=Path("reports/faithful_masks.md"))
    parser.add_argument("--real-seeds", type=int, default=3)
    parser.add_argument("--synthetic-seeds", type=int, default=20)
    given = parser.parse_args()
    real, synthetic = (
        real_tables(given.data, given.real_seeds),
        synthetic_tables(given.synthetic_seeds),
    )
    given.out.write_text(page(real, synthetic, given.synthetic_seeds), encoding="utf-8")


if __name__ == "__main__":
    main()
