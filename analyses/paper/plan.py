"""The units of work behind each study, for a budget. Equal units are run once."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from analyses.paper.budgets import Budget
from analyses.paper.measure.explanations import explain_gandalf, explain_xgboost
from analyses.paper.measure.lab import Numbers, Unit
from analyses.paper.measure.losses import change_setting, sweep_architecture
from analyses.paper.measure.mlp import score_mlp
from analyses.paper.measure.recovery import recover
from analyses.paper.measure.scores import score_gandalf, score_tuned, score_xgboost
from analyses.paper.quoted import is_numeric, tuned_settings

_EXPLAINED: dict[str, dict[str, Any]] = {
    "single": {"n_members": 1},
    "gates": {},
}
_DESIGNS = {
    "softmax": {"mask_function": "softmax"},
    "entmax": {"mask_function": "entmax"},
    "sparsemax": {"mask_function": "sparsemax"},
    "normal_init": {"mask_init": "normal"},
}
# Values on either side of each default, as far as the tuning ranges allow.
_NEIGHBOURS: dict[str, tuple[float, ...]] = {
    "n_stages": (3, 12),
    "dropout": (0.05,),
    "init_sparsity": (0.6,),
    "learning_rate": (0.005, 0.02),
    "weight_decay": (0.01, 0.4),
}


def stage_units(budget: Budget) -> Iterator[Unit]:
    for seed in range(budget.synthetic_seeds):
        for kind in ("linear", "quadratic"):
            options = {"epochs": budget.synthetic_epochs}
            yield Unit(recover, kind, seed, options, seed / budget.synthetic_seeds)


def explanation_units(budget: Budget) -> Iterator[Unit]:
    splits = {
        table: count if is_numeric(table) else min(count, budget.categorical_splits)
        for table, count in _splits(budget, budget.explained).items()
    }
    yield from _units(explain_xgboost, splits, rows=budget.explained_rows)
    for name, settings in _EXPLAINED.items():
        yield from _units(
            explain_gandalf, splits, name=name, rows=budget.explained_rows, **settings
        )


def score_units(budget: Budget) -> Iterator[Unit]:
    splits = _splits(budget, budget.scored)
    yield from _units(score_gandalf, splits, model="gandalf")
    yield from _units(score_xgboost, splits)
    yield from search_units(budget)
    yield from _single_network_units(splits)
    for table, count in splits.items():
        settings = {"model": "gandalf_paper", "n_members": 1, **tuned_settings(table)}
        yield from _units(score_gandalf, {table: count}, **settings)


def search_units(budget: Budget) -> Iterator[Unit]:
    """Searches cost the most, so those on later splits wait for all other work."""
    for table in budget.tuned:
        options = {"trials": budget.fewer_trials.get(table, budget.trials)}
        for split in range(min(budget.splits(table), budget.tuned_splits)):
            yield Unit(score_tuned, table, split, options, turn=split + 0.01)


def sweep_units(budget: Budget) -> Iterator[Unit]:
    return _units(sweep_architecture, dict.fromkeys(budget.swept, 1), trials=budget.sweep_trials)


def design_units(budget: Budget) -> Iterator[Unit]:
    splits = _splits(budget, budget.compared)
    yield from _single_network_units(splits)
    for name, settings in _DESIGNS.items():
        yield from _units(score_gandalf, splits, model=name, n_members=1, **settings)


def default_units(budget: Budget) -> Iterator[Unit]:
    splits = _splits(budget, budget.scored)
    yield from _units(change_setting, splits)
    for setting, values in _NEIGHBOURS.items():
        for value in values:
            yield from _units(change_setting, splits, **{setting: value})


def _single_network_units(splits: Mapping[str, int]) -> Iterator[Unit]:
    yield from _units(score_gandalf, splits, model="gandalf_single", n_members=1)
    yield from _units(score_mlp, splits)


def _splits(budget: Budget, tables: tuple[str, ...]) -> dict[str, int]:
    return {table: budget.splits(table) for table in tables}


def _units(
    work: Callable[..., Numbers], splits: Mapping[str, int], **options: Any
) -> Iterator[Unit]:
    """Every table's first split has its turn before any second one."""
    for table, count in splits.items():
        for split in range(count):
            yield Unit(work, table, split, options, turn=split / count)
