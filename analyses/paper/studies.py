"""The studies: the work each needs, the numbers it keeps and the page it makes of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from analyses.paper import plan
from analyses.paper.budgets import Budget
from analyses.paper.measure.lab import Unit
from analyses.paper.publish import (
    ablation,
    agreement,
    defaults,
    design,
    scores,
    search,
    settings,
    stages,
)
from analyses.paper.publish.page import Frames, Page

# The columns that a table of numbers has even while it is empty, after `table` and `split`.
COLUMNS = {
    "scores": ["model", "test", "validation", "test_mse", "parameters", "macs"],
    "trials": ["model", "trial", "state", "metric", "score", "best_so_far"],
    "importance": ["model", "setting", "importance"],
    "recovery": ["ranking", "auc", "precision"],
    "masks": ["stage", "column", "informative", "mask"],
    "ndcg": ["model", "reference", "candidate", "k", "ndcg"],
    "completeness": ["model", "method", "error"],
    "curves": ["model", "ranking", "removed", "morf", "lerf", "low", "high"],
    "sweep": ["trial", "loss", "n_stages", "dropout", "init_sparsity"],
    "shares": ["setting", "importance"],
    "losses": ["change", "loss"],
}


@dataclass(frozen=True)
class Study:
    name: str
    title: str
    units: Callable[[Budget], Iterator[Unit]]
    numbers: tuple[str, ...]
    page: Callable[[Frames], Page]


STUDIES = (
    Study(
        "scores",
        "Scores: Tables 3 and 5, Figures 3 and 4",
        plan.score_units,
        ("scores",),
        scores.page,
    ),
    Study("settings", "Settings: Figure 5", plan.sweep_units, ("sweep", "shares"), settings.page),
    Study(
        "search",
        "Tuning: Figure 8",
        plan.search_units,
        ("trials", "importance"),
        search.page,
    ),
    Study("design", "Design choices: Figure 11", plan.design_units, ("scores",), design.page),
    Study("stages", "Stage masks: Figure 6", plan.stage_units, ("recovery", "masks"), stages.page),
    Study(
        "agreement",
        "Agreement with attributions: Figure 7a and b",
        plan.explanation_units,
        ("ndcg", "completeness"),
        agreement.page,
    ),
    Study(
        "ablation",
        "Replacing columns: Figures 7c and d, 9 and 10",
        plan.explanation_units,
        ("curves",),
        ablation.page,
    ),
    Study("defaults", "The defaults of `gates`", plan.default_units, ("losses",), defaults.page),
)
