"""This toolkit's side of each comparison, through its public interface."""

from typing import Any

import numpy as np
import pandas as pd

import gandalf_explain as ge
from analyses.benchmark.plan import BATCH, HEAD, LEARNING_RATE, SAMPLES, STAGES, TARGET
from analyses.benchmark.tables import Table


def fit(table: Table, epochs: int, device: str, members: int = 1) -> Any:
    kind = ge.GandalfClassifier if table.is_classification else ge.GandalfRegressor
    model = kind(
        masking="gates",  # as the peer is wired
        n_stages=STAGES,
        n_members=members,
        hidden_width=len(table.columns),
        head=HEAD,
        batch_size=BATCH,
        max_epochs=epochs,
        patience=epochs + 1,
        learning_rate=LEARNING_RATE,
        columns=dict.fromkeys(table.columns, "numeric"),
        device=device,
        random_state=0,
        verbose=False,
    )
    X, y = table.train[table.columns], table.train[TARGET]
    return model.fit(X, y, validation=(table.validation, table.validation[TARGET]))


def save(model: Any, name: str) -> None:
    model.save(f"{name}.safetensors")


def load(name: str, device: str) -> Any:
    return ge.load_model(f"{name}.safetensors", device)


def predict(model: Any, rows: pd.DataFrame) -> np.ndarray:
    return model.predict(rows)


def attribution(model: Any, method: str, rows: pd.DataFrame, background: pd.DataFrame) -> Any:
    """The work to time, and a function that gives the completeness error of its result."""

    def work() -> Any:
        if method == "deep_lift":
            return ge.deep_lift(model, rows, background)
        return ge.gradient_shap(model, rows, background, n_samples=SAMPLES, random_state=0)

    return work, lambda result: result.completeness_error()


def ablation_area(model: Any, table: Table, rows: pd.DataFrame, ranking: pd.Series) -> float:
    curves = ge.ablation_curves(
        model, rows, rows[TARGET], ranking, background=table.train, n_random=0, random_state=0
    )
    return curves.area
