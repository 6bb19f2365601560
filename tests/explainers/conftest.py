import numpy as np
import pandas as pd
import pytest

import gandalf_explain as ge


@pytest.fixture(scope="module", params=["gates", "all"])
def curved(request):
    """Eight numbers with sums, squares and a product, and a model of them."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(3000, 8)), columns=list("abcdefgh"))
    y = 2 * X.a - X.b + X.c**2 / 2 + X.d * X.e / 2 + 0.1 * rng.normal(size=len(X))
    options = {"masking": request.param, "n_members": 2, "max_epochs": 20, "random_state": 0}
    return ge.GandalfRegressor(**options).fit(X, y), X


@pytest.fixture(scope="module", params=["gates", "all"])
def mixed(request):
    """Three classes from interleaved categories, dates and numbers with missing cells."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "noise": rng.normal(size=600),
            "colour": rng.choice(["red", "green", "blue"], 600),
            "size": np.where(rng.random(600) < 0.1, np.nan, rng.normal(size=600)),
            "same": 1.0,
            "shop": rng.choice(list("uvwxyz"), 600),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(800, size=600), "D"),
        }
    )
    y = X.colour.map({"red": 1, "green": 2, "blue": 3})
    options = {"n_members": 2, "n_stages": 3, "max_epochs": 10, "masking": request.param}
    return ge.GandalfClassifier(**options, random_state=0).fit(X, y), X
