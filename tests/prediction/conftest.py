import numpy as np
import pandas as pd
import pytest

from gandalf_explain import GandalfClassifier, GandalfRegressor, prediction

SMALL = {"n_stages": 2, "n_members": 2, "max_epochs": 3, "random_state": 0}


@pytest.fixture(scope="session")
def table():
    rng = np.random.default_rng(0)
    rows = 300
    return pd.DataFrame(
        {
            "id": [f"{row:06}" for row in range(rows)],
            "size": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows).round(3)),
            "colour": rng.choice(["red", "01", "=1+1"], rows),
            "age": rng.integers(18, 90, rows),
        }
    )


@pytest.fixture(scope="session")
def models(table):
    X, age = table.drop(columns="id"), table["age"]
    return {
        "regression": GandalfRegressor(**SMALL).fit(X, age * 1.5),
        "binary": GandalfClassifier(**SMALL, positive_class="no").fit(
            X, np.where(age > 50, "yes", "no")
        ),
        "multiclass": GandalfClassifier(**SMALL).fit(X, age // 30 + 1),
    }


@pytest.fixture
def parts(table, tmp_path):
    folder = tmp_path / "parts"
    folder.mkdir()
    for number, first in enumerate(range(0, len(table), 25)):
        table.iloc[first : first + 25].to_parquet(folder / f"part.{number}.parquet")
    return folder


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(prediction.Scorer, "chunk_rows", 70)
