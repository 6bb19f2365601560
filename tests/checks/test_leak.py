import numpy as np
import pandas as pd
import pytest

from gandalf_explain.checks.leak import check_leak
from gandalf_explain.data.synthetic import make_synthetic
from gandalf_explain.data.target import Target
from tests.formulas import encoded, halves, normal_table


def leak(table, y):
    order = np.random.default_rng(0).permutation(len(table))
    target, (codebook, values) = Target.fit(y), encoded(table)
    return check_leak(codebook, target, *halves(values[order], target.encode(y)[order]), seed=0)


TABLE = normal_table(1_000, 30)
Y = TABLE["x1"] + normal_table(1_000, 1, seed=1)["x1"]
DAYS = pd.Timestamp("2000-01-01") + pd.to_timedelta(
    3_000 * normal_table(1_000, 1, seed=3)["x1"], "D"
)
GAPPY = TABLE.mask(normal_table(1_000, 30, seed=2) > 1.3)
LEAKS = {
    "a sum": (TABLE, TABLE["x2"] + TABLE["x5"] - 3 * TABLE["x20"], {"x2", "x5", "x20"}),
    "a sum with a small part": (TABLE, 10 * TABLE["x2"] + TABLE["x5"], {"x2", "x5"}),
    "a sum whose parts have gaps": (GAPPY, TABLE["x2"] + TABLE["x5"], {"x2", "x5"}),
    "a sum that skips gaps": (GAPPY + 5, (GAPPY + 5)[["x2", "x5"]].sum(axis=1), {"x2", "x5"}),
    "a duration": (
        TABLE.assign(start=DAYS, end=DAYS + pd.to_timedelta(Y, "D")),
        Y,
        {"start", "end"},
    ),
    "a cut of a sum": (TABLE, TABLE["x2"] + TABLE["x5"] > 0.5, {"x2", "x5"}),
    "grades of a difference": (
        TABLE.assign(end=9 * TABLE["x3"] + (2 * Y).round().clip(-3, 3), x3=9 * TABLE["x3"]),
        (2 * Y).round().clip(-3, 3),
        {"x3", "end"},
    ),
    "a copy": (TABLE.assign(copy=Y), Y, {"copy"}),
    "two copies": (TABLE.assign(copy=Y, cents=100 * Y), Y, {"copy", "cents"}),
    "a logarithm": (TABLE.assign(log=Y), np.exp(3 * Y), {"log"}),
    "a level": (TABLE.assign(state=np.where(Y > 0, "closed", "open")), Y > 0, {"state"}),
    "being empty": (TABLE.assign(refund=TABLE["x3"].where(Y > 2)), Y > 2, {"refund"}),
    "grades of a number": (TABLE, pd.cut(TABLE["x4"], [-9, -1, 0, 1, 9]).astype(str), {"x4"}),
}


@pytest.mark.parametrize("case", LEAKS)
def test_a_leak_is_named_exactly(case):
    table, y, columns = LEAKS[case]
    check = leak(table, y)
    assert (check.status, set(check.columns)) == ("warning", columns)
    assert all(repr(name) in check.message for name in columns)


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_a_strong_but_noisy_signal_is_no_leak(task):
    table, y, _ = make_synthetic("linear", n_rows=2_000, task=task, random_state=0)
    assert leak(table, y).status == "ok"


def test_many_columns_on_few_rows_fit_nothing_by_luck():
    assert leak(normal_table(60, 300), normal_table(60, 1, seed=5)["x1"]).status == "ok"
    assert leak(TABLE[:20], Y[:20]).status == "skipped"


def test_bike_sharing_names_casual_and_registered(shared):
    table = pd.read_csv(shared / "data/raw/bike-sharing-daily.csv")
    assert leak(table.drop(columns="cnt"), table["cnt"]).columns == ("casual", "registered")


@pytest.mark.parametrize("name", ["pol", "cpu_act", "heloc"])
def test_benchmark_tables_have_none(shared, name):
    table = pd.read_csv(shared / f"data/{name}.csv.gz")
    assert leak(table.iloc[:, :-1], table.iloc[:, -1]).status == "ok"
