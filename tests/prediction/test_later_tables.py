"""Tables that differ from the training table in ways that could pass unnoticed."""

import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import gandalf_explain as ge
from gandalf_explain import prediction

RNG = np.random.default_rng(0)
X = pd.DataFrame({"a": RNG.normal(size=600).round(3), "shop": RNG.choice(["n/w", "s e"], 600)})
OPTIONS = {"n_members": 1, "n_stages": 1, "max_epochs": 2, "random_state": 0, "verbose": False}


def with_words(words, rows):
    return X.assign(a=X["a"].astype(str).mask(X.index.isin(rows), words))


@pytest.fixture(scope="module")
def model():
    return ge.GandalfRegressor(**OPTIONS).fit(X, X["a"] + (X["shop"] == "n/w"))


@pytest.fixture(scope="module")
def knows_strays():
    return ge.GandalfRegressor(**OPTIONS).fit(with_words("oops", range(0, 600, 50)), X["a"])


def test_a_few_strays_in_training_do_not_excuse_a_column_that_is_unreadable(knows_strays):
    with pytest.raises(ge.InputError, match="'a' should hold numbers"):
        knows_strays.predict(X.assign(a=X["a"].astype(str) + " kg or so"))


@pytest.mark.parametrize("rows", [100, 600])
def test_many_more_strays_than_in_training_are_counted(knows_strays, rows):
    with pytest.warns(ge.GandalfWarning, match=f"'oops' in {rows} cells"):
        knows_strays.predict(with_words("oops", range(rows)))


def test_as_many_strays_as_in_training_pass_in_silence(knows_strays):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert np.isfinite(knows_strays.predict(with_words("oops", range(15)))).all()


@pytest.mark.parametrize("as_file", [False, True])
def test_what_is_refused_does_not_depend_on_the_chunks(model, tmp_path, monkeypatch, as_file):
    monkeypatch.setattr(prediction.scorer, "_MAX_EXPLAINED_ROWS", 50)
    table = with_words("oops", range(550, 600))
    if as_file:
        table.to_csv(table := tmp_path / "rows.csv", index=False)
    with pytest.warns(ge.GandalfWarning, match="'oops' in 50 cells"):
        written = ge.predict(model, table, tmp_path / "out.csv", attributions=True, n_samples=2)
    assert written.rows == 600


def test_a_partitioned_data_set_is_read_whole_with_its_folders_column(model, tmp_path):
    table = X.assign(row=X.index, shop=X["shop"].mask(X.index < 5))
    table.to_parquet(tmp_path / "set", partition_cols=["shop"])
    for hidden in ("._copy.parquet", "_temporary/part.parquet"):
        (tmp_path / "set" / hidden).parent.mkdir(exist_ok=True)
        table.to_parquet(tmp_path / "set" / hidden)
    whole = ge.read_table(tmp_path / "set").sort_values("row")
    assert list(whole["shop"].astype(object).fillna("")) == list(table["shop"].fillna(""))
    written = ge.predict(model, tmp_path / "set", tmp_path / "out.parquet", keep_columns=["row"])
    found = pd.read_parquet(written.path).sort_values("row")
    np.testing.assert_allclose(found["prediction"], model.predict(table), rtol=1e-9)
    assert "3 in subfolders" in written.notes[0]
    with pytest.raises(ge.InputError, match="a part of the data set"):
        ge.predict(model, tmp_path / "set", tmp_path / "set/scores/out.parquet")


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_narrow_numbers_are_explained_alike_and_not_copied(model, dtype):
    narrow = X.assign(a=(3 * X["a"]).astype(dtype))
    found, wide = (ge.deep_lift(model, t, t.head(4)) for t in (narrow, narrow.astype({"a": float})))
    assert np.shares_memory(found.data["a"].to_numpy(), narrow["a"].to_numpy())
    np.testing.assert_array_equal(found.values, wide.values)
    np.testing.assert_array_equal(found.to_shap().data, wide.to_shap().data)
    for draw in (ge.plots.beeswarm, lambda result: ge.plots.attribution_by_value(result, "a")):
        np.testing.assert_array_equal(*(pixels(draw(result)) for result in (found, wide)))


def pixels(ax):
    canvas = FigureCanvasAgg(ax.figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())


@pytest.mark.parametrize("form", ["frame", "array", "file"])
def test_missing_codes_are_blanked_for_a_users_model(form, tmp_path):
    table = pd.DataFrame({"a": [-200, 1, 2, -200], "b": [1, 2, 3, 4]})
    table.to_csv(tmp_path / "in.csv", index=False)
    given = {"frame": table, "array": table.to_numpy(), "file": tmp_path / "in.csv"}[form]

    def total(rows):
        return np.nan_to_num(np.asarray(rows, dtype=float), nan=5).sum(axis=1)

    found = ge.predict(total, given, tmp_path / "out.csv", missing_values=[-200])
    assert found.frame().prediction.tolist() == [6, 3, 5, 9]
    assert table.a[0] == -200
