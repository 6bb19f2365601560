"""Figures quoted from the paper's Tables 1 to 3 and 5 to 7, one row a table."""

from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

QUOTED = pd.read_csv(Path(__file__).with_suffix(".csv"), index_col="table")
TABULAR_BENCHMARK, TABSURVEY = "Tabular Benchmark", "TabSurvey"
DEEP_RIVALS = ["FT-Transformer", "ResNet", "SAINT"]
QUOTED_MODELS = ["GANDALF", "XGBoost", "MLP", *DEEP_RIVALS]


def tables_of(benchmark: str) -> tuple[str, ...]:
    return tuple(QUOTED.index[QUOTED["benchmark"] == benchmark])


@cache
def is_numeric(table: str) -> bool:
    """Whether the paper's interpretability studies include this table."""
    return table in tables_of(TABULAR_BENCHMARK) and not QUOTED.at[table, "has_categories"]


def tuned_settings(table: str) -> dict[str, Any]:
    shares = ("init_sparsity", "dropout", "learning_rate", "weight_decay")
    settings = {name: float(QUOTED.at[table, name]) for name in shares}
    return {"n_stages": int(QUOTED.at[table, "n_stages"]), **settings}
