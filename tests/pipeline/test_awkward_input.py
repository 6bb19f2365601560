"""Tables and requests at the edge of what a report can say."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gandalf_explain as ge
from gandalf_explain.core import progress
from gandalf_explain.report.sections import answer

SMALL = "--quick --stages 1 --members 1 --epochs 6 --out r"
FITTED = {"effort": "quick", "verbose": False}


def test_a_constant_quantity_is_refused_and_not_scored_as_perfect(explain, customers):
    table = customers().assign(y=lambda t: t.noise)
    with pytest.raises(ge.InputError, match=r"2\.5 in every row"):
        explain(table.assign(y=2.5), "y")
    with pytest.raises(ge.InputError, match="0 in every held-out row"):
        explain(table, "y", test=customers(30, seed=1).assign(y=0.0))


def test_held_out_rows_of_one_class_show_no_signal(explain, customers):
    test = customers(80, seed=1).query("churn == 'no'")
    report = explain(customers(), test=test, max_epochs=3)
    assert report.results.scores.advantage("xgboost", "naive").low > 0
    assert (report.verdict.status, report.verdict.ranking) == ("no_signal", None)
    assert "one class" in report.verdict.message and "undefined" in report.summary()
    assert "one class" in answer.quality(report.results).headline
    assert any("class 'yes'" in note for note in report.results.data.notes)


def test_the_training_file_is_no_test_table_as_a_frame_either(explain, customers, tmp_path):
    customers().to_csv(path := tmp_path / "t.csv", index=False)
    with pytest.raises(ge.InputError, match="not held out"):
        explain(path, test=ge.read_table(path))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "shops"}, "Did you mean 'shop'"),
        ({"drop": "plans"}, "Did you mean 'plan'"),
        ({"columns": {"noise": "categorical"}}, "in another way"),
    ],
)
def test_a_fitted_model_ignores_no_request(report, customers, options, message):
    with pytest.raises(ge.InputError, match=message):
        ge.explain(customers(), "churn", model=report.model, **FITTED, **options)


def test_a_reused_split_says_that_it_is_not_the_one_asked_for(report, customers):
    again = ge.explain(customers(), "churn", model=report.model, group="shop", **FITTED)
    assert any("not made by 'shop'" in note for note in again.results.data.notes)


def test_columns_that_a_model_set_aside_earn_its_masks_no_agreement(customers):
    def wide(table):
        return table[["plan", "tenure", "churn"]].assign(**{f"k{n}": 1 for n in range(8)})

    train, test = wide(customers()), wide(customers(60, seed=1))
    model = ge.GandalfClassifier(n_stages=1, n_members=1, max_epochs=4, random_state=0)
    model.fit(train.drop(columns="churn"), train.churn)
    results = ge.explain(train, "churn", model=model, test=test, **FITTED).results
    assert results.ndcg.at("gradient_shap", "mask", 1).chance >= 0.5


def test_the_command_tells_its_choices_before_it_trains(command, customers):
    table = customers(200)
    prices = [f"${5000 + 900 * value:,.2f}" for value in table.noise]
    table.assign(price=["pending", "", *prices[2:]]).to_csv("t.csv", index=False)
    told = command(f"report t.csv --target price {SMALL}").stderr.split("Training GANDALF")[0]
    for words in ("price: regression", "2 rows with no price", "'pending'", "aside: 'customer'"):
        assert words in told


def test_six_classes_and_six_awkward_names_reach_every_output(command):
    names = ["a<x", "年齢", "twin", "twin", "=1+1", "<script>"]
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 6)), columns=names)
    table["y"] = pd.qcut(table["年齢"], 6, labels=False) + 1
    table.sort_values("y").to_csv("t.csv", index=False)
    assert command(f"report t.csv --target y {SMALL}").exit_code == 0
    saved = json.loads(Path("r/results.json").read_text())
    importance = saved["importance"]["gradient_shap"]
    assert list(importance) == ["a<x", "年齢", "twin", "twin.1", "=1+1", "<script>"]
    assert max(importance, key=importance.get) == "年齢"
    assert "&lt;script&gt;" in Path("r/report.html").read_text(encoding="utf-8")
    assert command("predict r t.csv --out p.csv --attributions --samples 4").exit_code == 0
    predicted = pd.read_csv("p.csv", encoding="utf-8-sig")
    assert predicted["attribution_年齢_6"].iloc[-1] > 0 > predicted["attribution_年齢_1"].iloc[-1]


def test_warnings_reach_the_notes_and_numbers_name_columns(explain):
    X = np.random.default_rng(0).normal(size=(80, 2))
    table = pd.DataFrame(np.column_stack([X, X[:, 0], np.arange(80) // 4]))
    with pytest.warns(ge.GandalfWarning, match="come in groups"):
        report = explain(table, 2, group=3, effort="thorough", n_members=1, max_epochs=2)
    assert any("come in groups" in note for note in report.results.data.notes)


def test_numbers_near_the_ends_of_the_float_range_give_a_report(explain):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 3)), columns=["a", "b", "c"])
    table = table.assign(y=table.a + table.c, c=1e-200 * table.c)
    table.loc[::10, "b"] = np.finfo(float).max
    report = explain(table, "y", effort="thorough", n_members=1, max_epochs=20)
    assert report.importance.index[-1] == "b" and np.isfinite(report.importance.to_numpy()).all()
    assert "'a', 'c'" in report.checks.message["leak"]


def test_predict_keeps_an_empty_row_in_its_place(report, customers, tmp_path):
    customers(4).reindex([0, 1, -1, 2, 3]).to_csv(tmp_path / "new.csv", index=False)
    written = ge.predict(report.model, tmp_path / "new.csv", tmp_path / "out.csv")
    found = pd.read_csv(written.path).probability_yes.drop(2)
    assert written.rows == 5
    np.testing.assert_allclose(found, report.model.predict_proba(customers(4))[:, 1])


def test_the_settings_are_those_that_trained(report):
    settings = report.results.run.settings
    assert (settings["max_epochs"], settings["patience"]) == (12, 8)
    assert settings["batch_size"] == 32


@pytest.mark.usefixtures("command")
def test_a_quiet_report_is_saved_quietly_and_attribution_shows_progress(
    report, customers, monkeypatch, capsys
):
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)
    report.save("r")
    assert capsys.readouterr().err == ""
    ge.gradient_shap(report.model, customers(20), n_samples=4)
    assert "gradient shap: 100%" in capsys.readouterr().err
