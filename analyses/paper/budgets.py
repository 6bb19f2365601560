"""How much work the studies do."""

from dataclasses import dataclass, field
from typing import Any

from analyses.paper.quoted import QUOTED, TABULAR_BENCHMARK, tables_of


@dataclass(frozen=True)
class Budget:
    """`model` overrides GANDALF's defaults everywhere, and `most_rows` samples each table.

    Tables get the paper's number of splits, up to `most_splits`, and `costly` ones get one. Of
    these, `tuned_splits` are tuned. Tables with categories get up to `categorical_splits` in the
    interpretability studies, which the paper ran without them. A table in `fewer_trials` has its
    own number of trials.
    """

    name: str
    scored: tuple[str, ...]
    tuned: tuple[str, ...]
    compared: tuple[str, ...]
    explained: tuple[str, ...]
    swept: tuple[str, ...]
    trials: int
    sweep_trials: int
    explained_rows: int
    synthetic_seeds: int
    synthetic_epochs: int | None
    most_splits: int = 5
    categorical_splits: int = 5
    tuned_splits: int = 5
    costly: tuple[str, ...] = ()
    fewer_trials: dict[str, int] = field(default_factory=dict)
    most_rows: int | None = None
    model: dict[str, Any] = field(default_factory=dict)

    def splits(self, table: str) -> int:
        papers = int(QUOTED.at[table, "splits"])
        return 1 if table in self.costly else min(papers, self.most_splits)


_NUMERIC = ("pol", "cpu_act", "heloc", "yprop_4_1")
_SEVEN = (*_NUMERIC, "default_credit_cat", "eye_movements_cat", "mercedes_benz")

SMOKE = Budget(
    "smoke",
    scored=("pol", "california_housing"),
    tuned=("pol",),
    compared=("pol",),
    explained=("pol", "adult"),
    swept=("pol",),
    trials=8,
    sweep_trials=10,
    explained_rows=16,
    synthetic_seeds=1,
    synthetic_epochs=2,
    most_splits=1,
    most_rows=300,
    model={"max_epochs": 2, "n_members": 1, "batch_size": 64, "learning_rate": 0.02},
)
SMALL = Budget(
    "small",
    scored=(*_SEVEN, "adult", "california_housing"),
    tuned=("pol", "cpu_act", "heloc", "adult"),
    compared=_SEVEN,
    explained=(*_NUMERIC, "default_credit_cat", "eye_movements_cat", "adult"),
    swept=_NUMERIC,
    trials=23,
    sweep_trials=30,
    explained_rows=500,
    synthetic_seeds=10,
    synthetic_epochs=30,
    most_splits=3,
    categorical_splits=1,
    tuned_splits=3,
    costly=("mercedes_benz",),
    fewer_trials={"adult": 19},
)
PAPER = Budget(
    "paper",
    scored=tuple(QUOTED.index),
    tuned=tuple(QUOTED.index),
    compared=tables_of(TABULAR_BENCHMARK),
    explained=tables_of(TABULAR_BENCHMARK),
    swept=tables_of(TABULAR_BENCHMARK),
    trials=100,
    sweep_trials=100,
    explained_rows=10_000,
    synthetic_seeds=50,
    synthetic_epochs=None,
)
BUDGETS = {budget.name: budget for budget in (SMOKE, SMALL, PAPER)}
