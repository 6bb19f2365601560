import numpy as np
import pandas as pd
import pytest
import torch

from gandalf_explain.explainers.effects import column_effects
from gandalf_explain.explainers.interactions import find_interactions
from tests.formulas import CHURN, COLOUR, PRICE, Formula, encoded, normal_table

RANDOM = np.random.default_rng(0)


def run(measure, table, function, target=PRICE):
    codebook, values = encoded(table)
    models = {
        "gandalf": Formula(codebook, target, function),
        "xgboost": Formula(codebook, target, lambda x: 2 * function(x)),
    }
    return measure(models, values, pd.Series(1.0, index=list(codebook.names)), seed=0)


def effects(*arguments):
    return {effect.column: effect for effect in run(column_effects, *arguments)}


def slopes(effect, model="gandalf"):
    return np.diff(effect.values[model][:, 0]) / np.diff(effect.axis.points)


def product_plus_third(x):
    return x[:, 0] * x[:, 1] + x[:, 2]


def test_an_added_column_is_a_line_and_a_factor_has_no_direction():
    found = effects(normal_table(3_000, 4), product_plus_third)
    np.testing.assert_allclose(slopes(found["x3"]), 1)
    np.testing.assert_allclose(slopes(found["x3"], "xgboost"), 2)
    assert found["x3"].axis.rows @ found["x3"].values["gandalf"] == pytest.approx(0, abs=1e-9)
    assert found["x3"].summary == "higher values raise price"
    assert found["x1"].summary == "its direction for price depends on the other columns"
    assert found["x4"].direction == "flat"


def test_what_a_model_does_far_from_the_rows_is_ignored():
    table = normal_table(3_000, 2).assign(x2=lambda t: t["x1"] + 0.05 * t["x2"])
    found = effects(table, lambda x: x[:, 0] + 100 * ((x[:, 0] - x[:, 1]).abs() > 1.5))
    np.testing.assert_allclose(slopes(found["x1"]), 1)


@pytest.mark.parametrize(
    ("function", "direction"),
    [
        (lambda x: -x.exp(), "falls"),
        (torch.square, "valley"),
        (lambda x: -x.abs(), "peak"),
        (lambda x: (5 * x).sin(), "mixed"),
    ],
)
def test_shapes_are_named(function, direction):
    assert effects(normal_table(2_000, 1), function)["x1"].direction == direction


def test_levels_and_empty_cells_keep_their_differences():
    table = pd.DataFrame({"plan": RANDOM.choice(["basic", "gold", "silver", None], 600)})
    worth = torch.tensor([0.0, -3.0, 1.0, 0.5])
    effect = effects(table, lambda x: worth[x[:, 0].nan_to_num(3).long()], CHURN)["plan"]
    curve = effect.values["gandalf"][:, 0]
    assert effect.axis.labels == ("basic", "gold", "silver")
    np.testing.assert_allclose(curve - curve[0], [0, -3, 1])
    assert effect.missing["gandalf"] - curve[0] == pytest.approx(0.5)
    assert (
        effect.summary
        == "“silver” raises the chance of churn = yes most, and “gold” lowers it most"
    )
    assert effect.frame().groupby("model")["rows"].sum().tolist() == [600, 600]


def test_a_column_that_matters_by_being_empty_says_so():
    table = normal_table(600, 1).mask(RANDOM.random((600, 1)) < 0.3)
    effect = effects(table, lambda x: 0.1 * x.nan_to_num() - 5 * x.isnan())["x1"]
    assert effect.summary == "an empty cell lowers price"


def test_dates_are_labelled_as_dates_and_measured_in_days():
    table = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=500)})
    effect = effects(table, lambda x: -2 * x)["day"]
    np.testing.assert_allclose(slopes(effect), -2)
    assert (effect.axis.labels[0], effect.summary) == ("2020-01-05", "later dates lower price")


def test_rare_values_still_get_a_curve():
    table = normal_table(5_000, 2).abs().assign(x1=lambda t: t["x1"] * (t.index < 40))
    found = effects(table.assign(x2=(table.index < 5) * 1), lambda x: 3 * x[:, 0] + 9 * x[:, 1])
    assert len(found["x1"].axis.points) > 5
    np.testing.assert_allclose(slopes(found["x1"]), 3)
    assert found["x2"].summary == "1 rather than 0 raises price"


def test_each_class_has_a_curve_and_the_words_name_the_one_that_moves_most():
    effect = effects(normal_table(500, 1), lambda x: x * torch.tensor([1, 2, -3]), COLOUR)["x1"]
    rises = np.diff(effect.values["gandalf"], axis=0) / np.diff(effect.axis.points)[:, None]
    np.testing.assert_allclose(rises, np.broadcast_to([1, 2, -3], rises.shape))
    assert effect.summary == "higher values lower the chance of colour = red"


def test_the_product_is_the_top_pair_with_its_own_surface():
    found = run(find_interactions, normal_table(3_000, 5), product_plus_third)
    top, *rest = found.pairs.query("model == 'gandalf'").itertuples()
    assert (top.first, top.second) == ("x1", "x2")
    assert (top.strength, top.share) == pytest.approx((1, 0.5), abs=0.15)
    assert max(pair.strength for pair in rest) < 1e-12
    axes = found.surface.first, found.surface.second
    down, across = (axis.points - np.average(axis.points, weights=axis.rows) for axis in axes)
    np.testing.assert_allclose(
        found.surface.values["gandalf"][..., 0], np.outer(down, across), atol=1e-9
    )
    assert found.surface.frame().groupby("model")["rows"].sum().tolist() == [3_000, 3_000]


def test_a_category_can_interact_with_a_number():
    table = normal_table(800, 2).assign(side=RANDOM.choice(["left", "right"], 800))
    surface = run(find_interactions, table, lambda x: x[:, 0] + x[:, 1] * x[:, 2]).surface
    assert (surface.first.column, surface.second.labels) == ("x2", ("left", "right"))
    np.testing.assert_array_equal(surface.rows.sum(axis=0), surface.second.rows)


@pytest.mark.parametrize("columns", [1, 3])
def test_an_additive_model_has_no_surface(columns):
    assert (
        run(find_interactions, normal_table(200, columns), lambda x: x.square().sum(dim=1)).surface
        is None
    )
