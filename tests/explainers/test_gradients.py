import itertools
import math

import numpy as np
import pandas as pd
import pytest
import torch

import gandalf_explain as ge
from gandalf_explain.core import devices
from gandalf_explain.explainers import blocks


def exact_shapley(predict, rows, background):
    count = rows.shape[1]
    present = np.array(list(itertools.product([False, True], repeat=count)))
    mixed = np.where(present[None, :, None], rows[:, None, None], background[None, None])
    worth = predict(mixed.reshape(-1, count)).reshape(mixed.shape[:3]).mean(axis=2)
    others = present.sum(axis=1)[:, None] - present
    weight = np.vectorize(lambda size: 1 / (count * math.comb(count - 1, size)))(others)
    return worth @ np.where(present, weight, -weight)


def distance(found, expected):
    return np.abs(found - expected).sum() / np.abs(expected).sum()


def test_both_methods_are_near_exact_shapley_values(curved):
    model, X = curved
    rows, background = X.tail(20), X.head(16)

    def predict(array):
        return model.predict(pd.DataFrame(array, columns=X.columns))

    exact = exact_shapley(predict, rows.to_numpy(), background.to_numpy())
    sampled = ge.gradient_shap(model, rows, background, n_samples=256, random_state=0)
    assert distance(ge.deep_lift(model, rows, background).values, exact) < 0.1
    assert distance(sampled.values, exact) < 0.1


def test_deep_lift_adds_up_to_the_prediction(curved):
    model, X = curved
    found = ge.deep_lift(model, X.head(200), background=X.head(32))
    change = model.predict(X.head(200)) - model.predict(X.head(32)).mean()
    assert np.abs(found.values.sum(axis=1) - change).max() < 1e-4 * change.std()
    np.testing.assert_allclose(found.outputs - found.base_values, change, atol=1e-9)


def test_deep_lift_adds_up_to_each_centred_logit(mixed):
    model, X = mixed
    found = ge.deep_lift(model, X.head(50), background=X.tail(9))
    change = model.decision_function(X.head(50)) - model.decision_function(X.tail(9)).mean(axis=0)
    assert found.values.shape == (50, 6, 3) and found.classes == ("1", "2", "3")
    assert np.abs(found.values.sum(axis=1) - change).max() < 1e-4 * change.std()


def test_gradient_shap_agrees_with_captum_within_its_error(mixed):
    model, X = mixed
    ours, theirs = (
        ge.gradient_shap(model, X.head(12), X, n_samples=512, random_state=0, engine=engine)
        for engine in ("native", "captum")
    )
    varying = ours.standard_errors > 0
    scores = (ours.values - theirs.values)[varying] / (2**0.5 * ours.standard_errors[varying])
    assert 0.3 < np.sqrt(np.mean(scores**2)) < 1.3
    assert distance(ours.values, theirs.values) < 0.2


def test_captums_deep_lift_shows_its_completeness_error(curved):
    model, X = curved
    ours, theirs = (ge.deep_lift(model, X[:30], X[-8:], engine=e) for e in ("native", "captum"))
    assert ours.completeness_error() < 1e-4 < 0.01 < theirs.completeness_error()


def test_the_informative_category_ranks_first_under_its_own_name(mixed):
    model, X = mixed
    for found in (ge.gradient_shap(model, X[:100], X, random_state=0), ge.deep_lift(model, X[:50])):
        importance = found.importance()
        assert list(importance.index) == list(X.columns)
        assert importance.idxmax() == "colour" and importance["same"] == 0


@pytest.mark.parametrize("method", ["deep_lift", "gradient_shap"])
def test_the_split_adds_up_to_the_whole(mixed, method):
    model, X = mixed
    whole = getattr(ge, method)(model, X[:40], X[-16:], random_state=3)
    split = ge.stage_split(model, X[:40], X[-16:], method=method, random_state=3)
    np.testing.assert_allclose(split.values.sum(axis=2).mean(axis=1), whole.values, atol=1e-5)
    np.testing.assert_allclose(np.abs(split.values).mean(axis=(0, 4)), split.by_entry, atol=1e-6)
    assert (split.masked_share == pytest.approx(1)) == (model.masking == "all")


def test_the_split_follows_the_wiring(curved):
    model, X = curved
    split = ge.stage_split(model, X[:20], X[-8:])
    gates = split.by_entry[:, np.array(split.paths) == "gates"]
    np.testing.assert_array_equal(gates == 0, ge.stage_masks(model).values == 0)


@pytest.mark.parametrize("method", [ge.deep_lift, ge.gradient_shap])
def test_chunks_do_not_change_the_numbers(mixed, method, monkeypatch):
    model, X = mixed
    whole = method(model, X[:23], X[-11:], random_state=0)
    monkeypatch.setattr(devices, "_CPU_CHUNK_BYTES", 100_000)
    monkeypatch.setitem(blocks._BLOCK_CELLS, "cpu", 60)
    pieces = method(model, X[:23], X[-11:], random_state=0)
    np.testing.assert_allclose(pieces.values, whole.values, atol=1e-5)
    np.testing.assert_allclose(pieces.member_importance, whole.member_importance, atol=1e-5)


@pytest.mark.parametrize("engine", ["native", "captum"])
def test_a_rows_draws_do_not_depend_on_its_place(mixed, engine):
    model, X = mixed
    first, turned = (
        ge.gradient_shap(model, rows, X, n_samples=4, random_state=0, engine=engine).values
        for rows in (X[:4], X[:7][::-1])
    )
    np.testing.assert_allclose(turned[::-1][:4], first, atol=1e-5)


@pytest.mark.parametrize("engine", ["native", "captum"])
def test_the_seed_alone_decides_and_global_generators_are_left_alone(curved, engine):
    model, X = curved

    def run(seed):
        return ge.gradient_shap(model, X[:5], X, random_state=seed, engine=engine).values

    first = run(0)
    torch.rand(3), np.random.rand(3)  # noqa: NPY002
    before = torch.get_rng_state(), np.random.get_state()[1:3]  # noqa: NPY002
    np.testing.assert_array_equal(run(0), first)
    assert not np.array_equal(run(1), first)
    assert torch.equal(torch.get_rng_state(), before[0])
    np.testing.assert_equal(np.random.get_state()[1:3], before[1])  # noqa: NPY002


def test_frames_keep_the_users_rows_and_classes(mixed):
    model, X = mixed
    found = ge.deep_lift(model, X.iloc[[7, 3]], X[:4])
    assert found.frame().loc[(3, "2"), "colour"] == found.values[1, 1, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, X: ge.gradient_shap(m, X, X, n_samples=0), "n_samples is 0"),
        (lambda m, X: ge.deep_lift(m, X[:2], X[:0]), "background has no rows"),
        (lambda m, X: ge.deep_lift(m, X[:0], X), "no rows"),
        (lambda m, X: ge.deep_lift(m, X.drop(columns="c"), X), "'c'"),
        (lambda m, X: ge.deep_lift(m, X, X, engine="captun"), "Did you mean 'captum'"),
        (lambda m, X: ge.stage_masks(ge.GandalfRegressor()), "Call fit first"),
    ],
)
def test_mistakes_are_named(curved, call, message):
    with pytest.raises(ge.InputError, match=message):
        call(*curved)


def test_a_tensor_holds_cells_as_it_does_for_predict():
    X = pd.DataFrame({"grade": np.tile([1, 2, 3], 20), "size": np.arange(60)})
    options = {"n_stages": 1, "n_members": 1, "max_epochs": 2, "random_state": 0}
    model = ge.GandalfRegressor(columns={"grade": "categorical"}, **options).fit(X, X.grade)
    cells = torch.tensor(X.to_numpy())
    for method in (ge.deep_lift, ge.stage_split):
        np.testing.assert_array_equal(
            method(model, cells, cells).values, method(model, X, X).values
        )
    with pytest.raises(ge.InputError, match="has 5 columns"):
        ge.gradient_shap(model, torch.zeros(4, 5))
