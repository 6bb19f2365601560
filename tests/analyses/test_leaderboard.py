from itertools import product

import pandas as pd
import pytest

from analyses.leaderboard import MODELS, TABLES, keep, real_section


def test_a_finished_fit_is_not_run_again(tmp_path):
    file = tmp_path / "fits.csv"
    keep(file, {"split": 0, "model": "XGBoost, 7 folds"}, lambda: {"loss": 0.5})
    keep(file, {"split": 1, "model": "XGBoost, 7 folds"}, lambda: {"loss": 0.25})
    keep(file, {"split": 0, "model": "XGBoost, 7 folds"}, lambda: pytest.fail("it ran again"))
    assert pd.read_csv(file)["loss"].tolist() == [0.5, 0.25]


def test_losses_are_geometric_means_over_whole_splits_only():
    fits = pd.DataFrame(product(range(3), TABLES, MODELS), columns=["split", "table", "model"])
    fits = fits.assign(loss=2.0, score=0.5, ndcg=1.0, seconds=1.0)[:-1]
    fits["loss"] *= fits["split"].map({0: 0.25, 1: 1, 2: 100}).where(fits["model"] == "default", 1)
    opening, summary, *_ = real_section(fits)
    assert "with 2 random splits of each" in opening
    assert "| default | 0.5 | 0.5 | 0.5 |" in summary
