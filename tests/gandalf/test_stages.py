"""Nested stages: which columns enter where, and what each stage predicts."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss, r2_score

import gandalf_explain as ge
from gandalf_explain.gandalf.fitting import prepare
from gandalf_explain.gandalf.selection import stage_widths

SMALL = {"n_members": 2, "max_epochs": 15, "device": "cpu", "random_state": 0}

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(3000, 7)), columns=list("abcdefg"))
Y = 3 * X.e + 2 * X.b + X.g + 0.5 * rng.normal(size=3000)
TRAIN, TEST = slice(2000), slice(2000, None)


@pytest.fixture(scope="module")
def model():
    return ge.GandalfRegressor(**SMALL).fit(X[TRAIN], Y[TRAIN])


def entering(table, y, kind=ge.GandalfRegressor, weights=None, seed=0):
    """The stage at which each column enters, in their order, without training."""
    model = kind()
    codebook, target, rows, _ = model._prepared(table, y, weights, None, 0, seed)
    encoder, job = prepare(codebook, target, rows, None, model, seed)
    by_stage = enumerate(job.network_arguments["entering"], start=1)
    pairs = {(codebook.names[encoder.input_columns[i]], n): 0 for n, own in by_stage for i in own}
    return pd.Series([stage for _, stage in pairs], [name for name, _ in pairs])


def test_columns_enter_by_strength_and_the_useless_after_them(model):
    stages = ge.stage_masks(model).stages()["columns"]
    assert stages[:3].tolist() == [["e"], ["b"], ["g"]]
    assert sorted(stages.sum()) == list(X.columns)


def test_a_stage_predicts_from_its_own_columns_alone(model):
    before = list(model.staged_predict(X[TEST]))
    for first, column in enumerate("ebg"):
        after = list(model.staged_predict(X[TEST].assign(**{column: 0.0})))
        same = [np.array_equal(a, b) for a, b in zip(before, after, strict=True)]
        assert same == [stage < first for stage in range(6)]
    np.testing.assert_array_equal(before[-1], model.predict(X[TEST]))


def test_a_stages_score_is_near_the_best_that_its_columns_allow(model):
    for columns, found in zip(("e", "eb", "ebg"), model.staged_predict(X[TEST]), strict=False):
        own = X[list(columns)]
        best = LinearRegression().fit(own[TRAIN], Y[TRAIN]).score(own[TEST], Y[TEST])
        assert r2_score(Y[TEST], found) == pytest.approx(best, abs=0.015)


@pytest.mark.parametrize("cuts", [[3.0], [-1.0, 4.0]])
def test_a_classifiers_first_stage_gives_the_shares_of_its_columns_levels(cuts):
    table = X.assign(e=pd.cut(X.e, [-9, -0.5, 0.5, 9], labels=["low", "middle", "high"]))
    labels = pd.Series(np.array(["z", "m", "a"])[np.digitize(Y, cuts)])
    model = ge.GandalfClassifier(**SMALL).fit(table, labels)
    staged = list(model.staged_predict_proba(table))
    shares = pd.crosstab(table.e, labels, normalize="index").loc[table.e, model.classes_]
    assert log_loss(labels, staged[0]) == pytest.approx(log_loss(labels, shares), rel=0.02)
    np.testing.assert_array_equal(staged[-1], model.predict_proba(table))
    for predicted, each in zip(model.staged_predict(table), staged, strict=True):
        np.testing.assert_array_equal(predicted, model.classes_[each.argmax(axis=1)])


def test_staged_predictions_undo_the_targets_transform():
    model = ge.GandalfRegressor(**SMALL, target_transform="log").fit(X[:500], np.exp(Y[:500] / 4))
    first, *_, last = model.staged_predict(X[:500])
    assert np.median(first) == pytest.approx(1, abs=0.2)
    np.testing.assert_array_equal(last, model.predict(X[:500]))


def test_the_papers_model_has_no_staged_predictions():
    model = ge.GandalfRegressor(**SMALL | {"masking": "gates", "max_epochs": 1}).fit(X, Y)
    with pytest.raises(ge.InputError, match="masking='all'"):
        model.staged_predict(X)


def test_the_mean_heatmap_adds_up_to_the_importance_and_is_zero_before_a_column_enters(model):
    masks = ge.stage_masks(model)
    mean = masks.mean()
    assert (list(mean.index), list(mean.columns)) == ([1, 2, 3, 4, 5, 6], list(X.columns))
    assert mean.to_numpy().sum() == pytest.approx(1)
    np.testing.assert_allclose(mean.sum(), model.feature_importances_)
    assert [sorted(mean.columns[mean.loc[n] > 0]) for n in (1, 2)] == [["e"], ["b", "e"]]
    np.testing.assert_array_equal(np.mean(masks, axis=0), masks.values.mean(axis=0))


@pytest.mark.parametrize("mask_function", ["softmax", "entmax", "sparsemax"])
def test_every_mask_function_keeps_a_column_out_until_it_enters(mask_function):
    options = SMALL | {"max_epochs": 2, "mask_function": mask_function}
    masks = ge.stage_masks(ge.GandalfRegressor(**options).fit(X[:500], Y[:500]))
    np.testing.assert_array_equal(masks[:, 0], [X.columns == "e"] * 2)


def test_the_mean_curve_survives_members_of_opposite_sign(model):
    curves = ge.stage_curves(model).of_columns(["e"])
    curves.curves[0].values[1] = -curves.curves[0].values[0]
    mean = curves.of_member(None).curves[0].values[0]
    np.testing.assert_allclose(np.abs(mean), np.abs(curves.curves[0].values[0]))


@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize("kind", ["linear", "quadratic", "interactions", "categories"])
def test_informative_columns_enter_at_earlier_stages_than_noise(kind, task):
    estimator = ge.GandalfRegressor if task == "regression" else ge.GandalfClassifier
    for seed in range(3):
        options = {"n_noise": 16, "n_rows": 2000, "task": task, "random_state": seed}
        table, y, truth = ge.make_synthetic(kind, **options)
        stages, known = entering(table, y, estimator), list(truth.informative)
        assert stages[known].max() < stages.drop(known).min()


def test_a_product_with_a_chosen_column_comes_before_a_weak_trend():
    assert list(entering(X, 4 * X.c + 2 * X.c * X.f + 0.5 * X.a).index[:3]) == ["c", "f", "a"]


def test_noise_waits_while_stages_deepen_a_product():
    stages = entering(X, X.d * X.f > 0, ge.GandalfClassifier)
    assert sorted(stages[["d", "f"]]) == [1, 2]
    assert (stages.drop(["d", "f"]) == 5).all()


def test_columns_that_tell_only_rare_classes_apart_enter_before_noise():
    y = np.where(X.b > 1, 8 + (X.f > 0) + 2 * (X.g > 0), pd.qcut(X.a, 8, labels=False))
    assert set(entering(X, y, ge.GandalfClassifier).index[:4]) == set("abfg")


def test_a_copy_of_a_chosen_column_adds_nothing():
    order = list(entering(X.assign(copy=X.e * 2), Y).index)
    assert order[:3] == ["e", "b", "g"]


def test_a_category_of_many_useless_levels_does_not_lead():
    table = X.assign(area=[f"z{n}" for n in np.random.default_rng(1).integers(700, size=3000)])
    assert entering(table, 0.3 * X.a + X.b.sample(frac=1, random_state=0).values).index[0] == "a"


def test_the_order_follows_the_weights_and_not_the_seed():
    first = X.index < 1500
    y = np.where(first, X.a, X.b)
    assert entering(X, y, weights=1 + 4.0 * first).index[0] == "a"
    assert entering(X, y, weights=5 - 4.0 * first).index[0] == "b"
    assert entering(X, y, seed=1).equals(entering(X, y, seed=2))


def test_a_dates_parts_enter_together():
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(X.index % 800, "D")
    stages = entering(X.assign(day=day), 4.0 * (day.day_of_week == 5) + X.a)
    assert stages.index.is_unique
    assert stages[:2].to_dict() == {"day": 1, "a": 2}


@pytest.mark.parametrize(
    ("sizes", "widths"),
    [
        ((6, 50, 8, 9), [1, 2, 4, 8, 50, 50]),
        ((6, 3, 0, 3), [1, 2, 3, 3, 3, 3]),
        ((6, 9, 2, 2), [1, 2, 2, 2, 9, 9]),
        ((2, 9, 5, 5), [1, 9]),
        ((1, 9, 5, 5), [9]),
    ],
)
def test_stage_widths(sizes, widths):
    assert stage_widths(*sizes) == widths
