import pandas as pd

from analyses import leak_check, verdict_calibration
from gandalf_explain.data.synthetic import make_synthetic


def test_the_calibration_judges_planted_masks_on_a_trained_model(monkeypatch):
    monkeypatch.setattr(verdict_calibration, "EPOCHS", 5)
    monkeypatch.setattr(verdict_calibration, "EXPLAINED_ROWS", 60)
    runs = pd.DataFrame(verdict_calibration.judge("Linear", "gates", seed=0))
    table = verdict_calibration.markdown(runs, seeds=1)
    assert "| Linear | `gates` | True, 4 members | 1 (1) | 1 | 0 | 0 | 0 |" in table
    assert "| Linear | `gates` | Random, 4 members | 0 (0) | 0 |" in table


def test_the_leak_study_counts_a_planted_leak(tmp_path):
    table, y, _ = make_synthetic("linear", n_rows=300, random_state=0)
    table.assign(y=y).to_csv(tmp_path / "plain.csv", index=False)
    assert leak_check.measure(tmp_path / "plain.csv", "y", seeds=1) == ["plain.csv", 0, "", 1]
