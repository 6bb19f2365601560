import random

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import recall_score

import gandalf_explain as ge

SMALL = {
    "n_members": 1,
    "n_stages": 2,
    "max_epochs": 8,
    "learning_rate": 0.02,
    "device": "cpu",
    "random_state": 0,
}

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(400, 3)), columns=list("abc"))
Y = 2 * X.a - X.b
SHOP = pd.Series(rng.choice(["north", "south", "west"], 400))
BY_SHOP = SHOP.map({"north": 3.0, "south": 0.0, "west": -3.0})


def regressor(**options):
    return ge.GandalfRegressor(**SMALL | options)


def classifier(**options):
    return ge.GandalfClassifier(**SMALL | options)


def importance(model, table):
    return ge.gradient_shap(model, table[:150], table, n_samples=8, random_state=0).importance()


@pytest.mark.parametrize("at_fit", [True, False])
def test_empty_number_cells(at_fit):
    gappy = X.assign(b=X.b.mask(X.c > 1))
    model = classifier().fit(gappy if at_fit else X, Y > 0)
    assert np.isfinite(model.predict_proba(gappy)).all()
    assert model.score(gappy, Y > 0) > 0.85
    assert model.predictor_.codebook.schema["b"].missing == at_fit * (X.c > 1).sum()


def test_a_gap_that_carries_the_target_is_credited_to_its_column():
    gap = X.c > 0.5
    table = X[["a", "b"]].assign(b=X.b.mask(gap))
    model = classifier().fit(table, gap)
    assert model.score(table, gap) > 0.95
    assert importance(model, table).idxmax() == "b"


def test_constant_empty_and_infinite_cells():
    table = X.assign(same=[np.nan] + [1.0] * 399, empty=np.nan, c=X.c.mask(X.c > 2, np.inf))
    model = regressor().fit(table, Y)
    assert np.isfinite(model.history_.train).all()
    assert model.score(table, Y) > 0.9
    assert all(model.predictor_.codebook.schema[name].note for name in ("same", "empty", "c"))
    assert not importance(model, table)[["same", "empty"]].any()
    assert not model.feature_importances_[-2:].any()


def test_extreme_numbers_at_predict_time_give_finite_predictions():
    model = regressor(max_epochs=1).fit(X, Y)
    assert np.isfinite(model.predict(X[:2].assign(a=[1e308, -1e308]))).all()


@pytest.fixture(scope="module")
def with_shop():
    table = X.assign(shop=SHOP, open=X.c > 0)
    return regressor().fit(table, Y + BY_SHOP), table


def test_an_unseen_level_is_counted_and_predicted_as_an_average_one(with_shop):
    model, table = with_shop
    with pytest.warns(ge.GandalfWarning, match=r"'shop' \(400 cells\)"):
        found = model.predict(table.assign(shop="east"))
    assert np.abs(found - Y).mean() < 1


def test_a_boolean_value_that_training_never_saw():
    model = regressor(max_epochs=1, columns={"open": "keep"}).fit(X.assign(open=True), Y)
    with pytest.warns(ge.GandalfWarning, match="'open'"):
        assert np.isfinite(model.predict(X.assign(open=False))).all()


def test_order_of_levels_and_columns_does_not_matter(with_shop):
    model, table = with_shop
    other = table.assign(shop=pd.Categorical(SHOP, ["west", "zoo", "north", "south"]), extra=1)
    np.testing.assert_array_equal(model.predict(other.iloc[:, ::-1]), model.predict(table))
    with pytest.raises(ge.InputError, match="'shop'"):
        model.predict(table.drop(columns="shop"))


def test_no_rows_give_no_predictions(with_shop):
    model, table = with_shop
    assert model.predict(table[:0]).shape == (0,)


@pytest.mark.parametrize(("rows", "batch_size"), [(65, 64), (40, 512)])
def test_awkward_batches(rows, batch_size):
    model = regressor(batch_size=batch_size, max_epochs=60, early_stopping=False)
    assert model.fit(X[:rows], Y[:rows]).score(X[200:], Y[200:]) > 0.6
    assert model.history_.train.shape == (1, 60)


def test_forty_rows_with_the_default_length_of_training():
    model = regressor(batch_size=512, max_epochs=None, n_stages=1, patience=30).fit(X[:40], Y[:40])
    assert model.score(X[200:], Y[200:]) > 0.6


@pytest.mark.parametrize(
    "labels", [[1, 2, 3], [2, 10], ["no", "yes"], [False, True], [1.0, 2.0], ["01", "1", "NA"]]
)
def test_the_users_labels_stand_in_every_output(labels):
    y = pd.qcut(Y, len(labels), labels=False).map(dict(enumerate(labels))).rename("kind")
    model = classifier().fit(X, y)
    assert [(type(c), c) for c in model.classes_.tolist()] == [(type(c), c) for c in labels]
    assert (model.predict(X) == y).mean() > 0.8
    found = ge.deep_lift(model, X[:3])
    if len(labels) > 2:
        assert found.classes == tuple(map(str, labels))
    else:
        assert found.units == f"log-odds of kind = {labels[1]}".removesuffix(".0")


def test_the_positive_class_turns_attributions_but_not_probabilities():
    y = np.where(Y > 0, "yes", "no")
    model = classifier(positive_class="no").fit(X, y)
    assert np.corrcoef(model.predict_proba(X)[:, 1], Y)[0, 1] > 0.7
    found = ge.deep_lift(model, X[:20])
    np.testing.assert_allclose(found.outputs, -model.decision_function(X[:20]))


@pytest.mark.filterwarnings("ignore::gandalf_explain.GandalfWarning")
def test_a_class_with_two_rows():
    y = np.where(X.index < 2, "rare", np.where(Y > 0, "yes", "no"))
    model = classifier().fit(X, y)
    assert list(model.classes_) == ["no", "rare", "yes"]
    assert model.score(X, y) > 0.85


def test_rows_sorted_by_class_train_as_well():
    order = Y[:300].sort_values().index
    scores = [
        classifier().fit(X.loc[rows], Y[rows] > 0).score(X[300:], Y[300:] > 0)
        for rows in (order, X.index[:300])
    ]
    assert scores[0] > max(0.85, scores[1] - 0.06)


@pytest.mark.parametrize(
    ("model", "y", "cause"),
    [
        (classifier(), np.ones(400), "one class only"),
        (classifier(), Y, "Use GandalfRegressor"),
        (regressor(), Y.mask(X.index < 3), "in 3 rows"),
        (regressor(), SHOP, "needs numbers"),
        (regressor(), Y[:10], "one label a row"),
        (regressor(n_stages=0), Y, "n_stages is 0"),
        (regressor(masking="none"), Y, "one of gates, all"),
        (classifier(class_weight={"maybe": 2}), Y > 0, "'maybe'"),
        (classifier(positive_class="nort"), SHOP.replace("west", "south"), "mean 'north'"),
    ],
)
def test_refusals_name_their_cause(model, y, cause):
    with pytest.raises(ge.InputError, match=cause):
        model.fit(X, y)


def test_levels_that_look_missing_or_numeric_stay_apart():
    effects = {"NA": -3.0, "None": -1.0, "01": 1.0, "1": 3.0}
    table = X.assign(code=np.resize(list(effects), 400))
    model = regressor().fit(table, table.code.map(effects))
    np.testing.assert_allclose(model.predict(table[:4]), list(effects.values()), atol=0.7)


@pytest.mark.parametrize("encoding", ["embedding", "target"])
def test_a_number_outranks_a_noise_category_with_200_levels(encoding):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"town": rng.integers(200, size=2400), "x": rng.normal(size=2400)})
    model = regressor(category_encoding=encoding, columns={"town": "categorical"})
    found = importance(model.fit(table, table.x + rng.normal(size=2400)), table)
    assert found["x"] > 2 * found["town"]


@pytest.mark.parametrize("encoding", ["embedding", "target"])
@pytest.mark.parametrize("position", [0, 2, 3])
def test_an_informative_category_ranks_first_anywhere(position, encoding):
    table = X.copy()
    table.insert(position, "shop", SHOP)
    found = importance(classifier(category_encoding=encoding).fit(table, BY_SHOP), table)
    assert list(found.index) == list(table.columns)
    assert found["shop"] > 3 * found.drop("shop").max()


def test_awkward_names_stay_distinct_and_as_typed():
    names = ["a<x", "weight[kg]", "cost_$_per_$", "年齢", "x" * 120 + "1", "x" * 120 + "2", "a<x"]
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 7)), columns=names)
    found = importance(regressor().fit(table, table.iloc[:, -1]), table)
    assert list(found.index) == [*names[:-1], "a<x.1"]
    assert found.idxmax() == "a<x.1"


def test_an_identifier_is_set_aside_with_a_warning():
    table = X.assign(customer=[f"C-{n:05}" for n in range(400)])
    with pytest.warns(ge.GandalfWarning, match="'customer'"):
        model = regressor(max_epochs=1).fit(table, Y)
    np.testing.assert_array_equal(model.predict(X), model.predict(table))


def test_the_weekday_of_a_date_is_learned_and_credited_to_it():
    table = X.assign(day=pd.date_range("2021-01-01", periods=400))
    weekend = table.day.dt.day_of_week >= 5
    model = classifier().fit(table[:300], weekend[:300])
    assert model.score(table[300:], weekend[300:]) > 0.9
    assert importance(model, table).idxmax() == "day"


def global_states():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002


@pytest.mark.parametrize("engine", ["native", "captum"])
def test_a_seed_fixes_every_number_and_global_generators_are_left_alone(engine):
    def run(seed):
        options = {"max_epochs": 2, "masking": "all", "dropout": 0.2, "random_state": seed}
        model = regressor(**options).fit(X.assign(shop=SHOP), Y)
        rows = X.assign(shop=SHOP)[:5]
        return ge.gradient_shap(model, rows, n_samples=4, random_state=seed, engine=engine).values

    before, first = global_states(), run(7)
    assert global_states() == before
    torch.rand(3), np.random.rand(3), random.random()  # noqa: NPY002
    np.testing.assert_array_equal(run(7), first)
    assert not np.array_equal(run(8), first)


@pytest.mark.parametrize(("scale", "shift"), [(1e-4, 1e-4), (1e9, 0.0), (1.0, 1e9)])
def test_the_targets_units_change_nothing_but_the_units(scale, shift):
    plain, scaled = regressor().fit(X, Y), regressor().fit(X, Y * scale + shift)
    assert scaled.score(X, Y * scale + shift) == pytest.approx(plain.score(X, Y), abs=2e-3)
    ours, expected = (ge.deep_lift(model, X[:20], X[:16]) for model in (scaled, plain))
    np.testing.assert_allclose(ours.values / scale, expected.values, atol=0.05)
    assert ours.completeness_error() < 1e-4


def test_sample_weights_give_the_weighted_mean():
    high = X.index % 2 == 0
    model = regressor(early_stopping=False).fit(X, 10.0 * high, sample_weight=np.where(high, 4, 1))
    assert model.predict(X).mean() == pytest.approx(8, abs=0.7)


def test_rows_of_zero_weight_are_as_if_absent():
    kept = X.index % 3 > 0
    weighted = regressor().fit(X, Y.where(kept, 1e6), sample_weight=kept)
    np.testing.assert_array_equal(weighted.predict(X), regressor().fit(X[kept], Y[kept]).predict(X))


@pytest.mark.parametrize("weights", [[-1] * 400, [np.nan] * 400, [0] * 400, [1, 2], ["x"] * 400])
def test_bad_sample_weights_are_refused(weights):
    with pytest.raises(ge.InputError, match="sample weights"):
        regressor().fit(X, Y, sample_weight=weights)


def test_class_weights_equal_the_same_sample_weights():
    y = np.where(Y > 1, "rare", "usual")
    by_class = classifier(class_weight={"rare": 3}, positive_class="rare").fit(X, y)
    by_row = classifier(positive_class="rare").fit(X, y, np.where(y == "rare", 3, 1))
    np.testing.assert_array_equal(by_class.predict_proba(X), by_row.predict_proba(X))


def test_balanced_classes_find_more_of_the_rare_one():
    y = X.a + 1.5 * np.random.default_rng(1).normal(size=400) > 2.2
    plain, balanced = (classifier(class_weight=w).fit(X, y).predict(X) for w in (None, "balanced"))
    assert recall_score(y, balanced) > recall_score(y, plain) + 0.25


@pytest.mark.parametrize("masking", ["all", "gates"])
def test_given_validation_rows_choose_the_epoch(masking, monkeypatch):
    monkeypatch.setattr("gandalf_explain.gandalf.fitting.calibrate", lambda *_: None)
    model = regressor(masking=masking).fit(X, Y, validation=(X[:50], -Y[:50]))
    history = model.history_
    assert history.best_epochs == (np.nanargmin(history.validation[0]) + 1,)
    loss = np.mean((model.predict(X[:50]) + Y[:50]) ** 2) / Y.var(ddof=0)
    assert loss == pytest.approx(np.nanmin(history.validation), rel=1e-4)


@pytest.mark.parametrize("learn_t", [True, False])
def test_t_moves_only_if_it_is_learned(learn_t):
    start, end = (
        regressor(learn_t=learn_t, max_epochs=epochs, early_stopping=False).fit(X, Y).network_
        for epochs in (1, 5)
    )
    assert torch.equal(start.gflu.masks.t, end.gflu.masks.t) != learn_t
    assert not torch.equal(start.gflu.masks.scores, end.gflu.masks.scores)


@pytest.mark.parametrize("masking", ["all", "gates"])
def test_only_under_all_is_a_column_with_zero_masks_unused(masking):
    table = X.assign(shop=SHOP, c=X.c.mask(X.a > 1))
    model = regressor(masking=masking, n_members=2, max_epochs=3).fit(table, Y)
    closed = torch.isin(model.predictor_.member_columns, torch.tensor([2, 3]))
    model.network_.gflu.masks.scores.data[..., closed] = -100.0
    assert not ge.stage_masks(model).values[..., 2:].any()
    changed = table.assign(c=1e6 * X.b.mask(X.a < 0), shop=SHOP[::-1].to_numpy())
    assert np.array_equal(model.predict(changed), model.predict(table)) == (masking == "all")
    assert importance(model, table)[["c", "shop"]].any() == (masking == "gates")


@pytest.mark.parametrize(
    "options",
    [
        {"mask_function": "softmax"},
        {"mask_function": "entmax", "mask_init": "normal"},
        {"mask_function": "sparsemax"},
        {"number_transform": "quantile", "head": ()},
        {"number_transform": "standard", "dropout": 0.1, "hidden_width": 4},
        {"mixed_precision": True},
        {"mixed_precision": True, "masking": "all", "dropout": 0.1},
    ],
    ids=str,
)
def test_every_option_learns_and_is_explained_exactly(options):
    table = X.assign(shop=SHOP)
    model = regressor(**options).fit(table, Y + BY_SHOP)
    assert model.score(table, Y + BY_SHOP) > 0.8
    assert model.network_.gflu.gates_x.dtype == torch.float32
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert ge.deep_lift(model, table[:10]).completeness_error() < 1e-4


@pytest.mark.usefixtures("without_kernels")
def test_mixed_precision_follows_full_precision_closely():
    full, mixed = (regressor(mixed_precision=m, max_epochs=3).fit(X, Y) for m in (False, True))
    assert 0 < np.abs(mixed.predict(X) - full.predict(X)).mean() < 0.05 * Y.std()


def test_the_callers_autograd_mode_and_default_dtype_do_not_matter():
    table = X.assign(shop=SHOP)
    expected = regressor(max_epochs=2).fit(table, Y).predict(table)
    with torch.no_grad():
        np.testing.assert_array_equal(
            regressor(max_epochs=2).fit(table, Y).predict(table), expected
        )
    torch.set_default_dtype(torch.float64)
    try:
        found = regressor(max_epochs=2).fit(table, Y).predict(table)
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_stored_background_follows_sample_weights_but_not_class_weights():
    def background(weights=None, **options):
        model = classifier(max_epochs=1, **options).fit(X[["a"]], X.a > 0.5, weights)
        return model.predictor_.background.numpy()

    weights = np.where(X.a > 0.5, 30.0, 1.0)
    assert background(weights).mean() == pytest.approx(np.average(X.a, weights=weights), abs=0.1)
    np.testing.assert_array_equal(background(class_weight={True: 30}), background())
