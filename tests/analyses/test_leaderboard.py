from itertools import product

import pandas as pd
import pytest

from analyses.leaderboard import arena
from analyses.leaderboard.__main__ import keep
from analyses.leaderboard.fits import MODELS, TABLES, repeatability
from analyses.leaderboard.page import real_section


def test_a_finished_fit_is_not_run_again(tmp_path):
    file = tmp_path / "fits.csv"
    keep(file, {"split": 0, "model": "XGBoost, 7 folds"}, lambda: {"loss": 0.5})
    keep(file, {"split": 1, "model": "XGBoost, 7 folds"}, lambda: {"loss": 0.25})
    keep(file, {"split": 0, "model": "XGBoost, 7 folds"}, lambda: pytest.fail("it ran again"))
    assert pd.read_csv(file)["loss"].tolist() == [0.5, 0.25]


def test_losses_are_geometric_means_over_whole_splits_only():
    fits = pd.DataFrame(product(range(3), TABLES, MODELS), columns=["split", "table", "model"])
    fits = fits.assign(loss=2.0, score=0.5, ndcg=1.0, seconds=1.0, rise=0.0, repeatability=1.0)[:-1]
    fits["loss"] *= fits["split"].map({0: 0.25, 1: 1, 2: 100}).where(fits["model"] == "default", 1)
    _, opening, summary, *_ = real_section(fits)
    assert "with 2 random splits of each" in opening
    assert "| default | 0.5 | 0.5 | 0.5 |" in summary


def test_repeatability_ignores_the_stages_shares_and_the_columns_totals():
    pattern = pd.DataFrame([[0.7, 0.3], [0.5, 0.5]])
    assert repeatability(pattern, pattern.mul([1, 9], axis=0)) == pytest.approx(1)
    assert repeatability(pattern, pattern[::-1]) == pytest.approx(-1)


def test_arena_errors_are_geometric_means_of_ratios_to_xgboost():
    errors = pd.DataFrame({"table": ["a", "b"], "rows": 9, "openml_id": 1, "metric": "rmse"})
    errors[list(arena.METHODS)] = 2.0
    _, _, summary, *_ = arena.section(errors.assign(gandalf=[0.25, 4.0]))
    assert "| GANDALF, measured here | 0.5 |" in summary
    assert "| CatBoost | 1.0 | 1 |" in summary
