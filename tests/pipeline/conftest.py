import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gandalf_explain as ge
from gandalf_explain.cli import app

SMALL = {"effort": "quick", "n_stages": 2, "max_epochs": 12, "verbose": False}


def _customers(rows=400, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "customer": [f"C{seed}-{number:05}" for number in range(rows)],
            "noise": rng.normal(size=rows),
            "plan": rng.choice(["basic", "plus", "pro"], rows),
            "tenure": np.where(rng.random(rows) < 0.05, np.nan, rng.normal(size=rows)),
            "shop": rng.choice(list("abcdefghijkl"), rows),
        }
    )
    pull = 4 * (table.plan == "basic") - table.tenure.fillna(0) + 0.5 * rng.normal(size=rows)
    return table.assign(churn=np.where(pull > 2, "yes", "no"))


@pytest.fixture(scope="session")
def customers():
    return _customers


@pytest.fixture(scope="session")
def explain():
    return lambda table, target="churn", **options: ge.explain(table, target, **SMALL | options)


@pytest.fixture(scope="session")
def report(explain):
    return explain(_customers())


@pytest.fixture
def command(tmp_path, monkeypatch, blank_pictures):
    """Runs in a folder with t.csv. Figures are blank: drawing them has tests of its own."""
    monkeypatch.chdir(tmp_path)
    _customers().to_csv("t.csv", index=False)
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False)
