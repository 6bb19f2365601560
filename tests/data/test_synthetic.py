import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from gandalf_explain.core.errors import InputError
from gandalf_explain.data.synthetic import KINDS, make_synthetic


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_seeded_balanced_and_names_its_columns(kind):
    first, again, other = (
        make_synthetic(kind, n_rows=200, task="classification", random_state=seed)
        for seed in (0, 0, 1)
    )
    X, y, truth = first
    assert X.equals(again[0]) and y.equals(again[1]) and truth == again[2]
    assert not y.equals(other[1])
    assert tuple(X.columns) == truth.columns == tuple(truth.frame()["column"])
    assert (len(truth.informative), len(truth.noise), y.mean()) == (4, 4, 0.5)


@pytest.mark.parametrize(
    ("kind", "formula"),
    [
        ("linear", lambda w, a, b, c: w[0] * a + w[1] * b + w[2] * c),
        ("quadratic", lambda w, a, b, c: w[0] * a**2 + w[1] * b**2 + w[2] * c**2),
        ("interactions", lambda w, a, b, c: w[0] * a * b + w[1] * c),
        ("xor", lambda w, a, b, c: w[0] * np.where((a > 0) ^ (b > 0) ^ (c > 0), 1, -1)),
        ("row_dependent", lambda w, a, b, c: np.where(a > 0, w[0] * b, w[1] * c)),
    ],
)
def test_the_target_follows_its_formula(kind, formula):
    X, y, truth = make_synthetic(kind, n_informative=3, random_state=0)
    signal = formula(truth.weights, X["x1"], X["x2"], X["x3"])
    np.testing.assert_allclose(truth.signal, signal, atol=1e-12)
    assert (y - signal).std() / signal.std() == pytest.approx(0.1, rel=0.03)
    assert all(0.5 <= abs(weight) <= 1.5 for weight in truth.weights)


def test_row_relevance_marks_the_active_columns():
    X, _, truth = make_synthetic("row_dependent", n_informative=3, n_noise=1, random_state=0)
    expected = pd.DataFrame({"x1": True, "x2": X["x1"] > 0, "x3": X["x1"] <= 0, "x4": False})
    pd.testing.assert_frame_equal(truth.row_relevance, expected)


def test_correlated_noise_and_duplicates():
    X, _, _ = make_synthetic("correlated", n_informative=2, n_noise=3, random_state=0)
    np.testing.assert_allclose(X.cov().iloc[2:, :2], [[0.8, 0], [0, 0.8], [0.8, 0]], atol=0.04)
    np.testing.assert_allclose(X.std(), 1, atol=0.03)
    X, _, truth = make_synthetic("duplicated", random_state=0)
    assert truth.copies == {"x1_copy": "x1", "x3_copy": "x3"}
    assert X["x3_copy"].equals(X["x3"])


def test_categories_interleave_and_determine_the_signal():
    X, _, truth = make_synthetic("quadratic", categorical_share=0.5, n_rows=500, random_state=0)
    assert list(X.select_dtypes("category")) == ["x1", "x3", "x5", "x7"]
    terms = pd.get_dummies(X[["x1", "x3"]]).join(X[["x2", "x4"]] ** 2)
    assert LinearRegression().fit(terms, truth.signal).score(terms, truth.signal) > 1 - 1e-9


def test_a_target_is_planted_on_usable_columns_only():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "customer_id": [f"C{at:05}" for at in range(300)],
            "constant": 1,
            "city": rng.choice(["a", "b", "c", None], 300),
            "visits": rng.choice([0, 1, 2, 1000, np.nan], 300),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(9, size=300), "D"),
        }
    )
    for seed in range(4):
        X, _, truth = make_synthetic(
            "planted", table=table, n_informative=2, n_noise=1, random_state=seed
        )
        assert set(X) == {"city", "visits", "day"}
        cells = [X[name] for name in truth.informative]
        spread = pd.Series(truth.signal).groupby(cells, dropna=False, observed=True).std()
        assert spread.max() < 1e-9 < truth.signal.std()
    with pytest.raises(InputError, match="only 3 usable"):
        make_synthetic("planted", table=table)


def test_noiseless_xor_has_two_classes():
    for seed in range(4):
        y = make_synthetic("xor", noise=0, n_rows=51, task="classification", random_state=seed)[1]
        assert set(y) == {0, 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "lineer"}, "Did you mean 'linear'"),
        ({"task": "ranking"}, "no task"),
        ({"kind": "xor", "n_informative": 1}, "at least 2"),
        ({"n_noise": -1}, "n_noise"),
        ({"n_rows": 10.5}, "n_rows"),
        ({"noise": -1}, "noise"),
        ({"categorical_share": 2}, "from 0 to 1"),
        ({"table": pd.DataFrame()}, "planted"),
        ({"kind": "planted", "correlation": 0.5}, "as they are"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(InputError, match=message):
        make_synthetic(**options)
