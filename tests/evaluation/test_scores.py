import numpy as np
import pytest
import torch
from scipy import special, stats
from sklearn import metrics

from gandalf_explain.data.samples import Rows
from gandalf_explain.evaluation.scores import score_models
from tests.formulas import (
    CHURN,
    COLOUR,
    PRICE,
    Formula,
    encoded,
    halves,
    normal_table,
)

CODEBOOK, VALUES = encoded(normal_table(1_200, 3))


def pair(target, first, second):
    return {
        "gandalf": Formula(CODEBOOK, target, first),
        "xgboost": Formula(CODEBOOK, target, second),
    }


def binary(weights=None):
    y = (np.random.default_rng(1).random(1_200) < special.expit(2 * VALUES[:, 0].numpy() - 1)) * 1
    models = pair(CHURN, lambda x: 2 * x[:, 0] - 1, lambda x: (x[:, 0] + x[:, 1]).round())
    return models, *halves(VALUES, y, weights)


def regression(scale=1.0):
    models = pair(PRICE, lambda x: scale * (x[:, 0] + x[:, 1]), lambda x: scale * x[:, 0])
    return models, *halves(VALUES, scale * (VALUES.sum(dim=1) + 0.3).numpy())


@pytest.mark.parametrize("weighted", [False, True])
def test_binary_scores_equal_scikit_learns_also_with_ties(weighted):
    models, train, test = binary(torch.arange(1_200).double() % 4 if weighted else None)
    scores = score_models(models, train, test)
    y, options = test.y.numpy(), {"sample_weight": test.weights.numpy() if weighted else None}
    chances = {
        name: model.function(test.values).sigmoid().numpy() for name, model in models.items()
    }
    chances["naive"] = np.full(600, np.average(train.y, weights=train.weights))
    for name, chance in chances.items():
        expected = {
            "accuracy": metrics.accuracy_score(y, chance > 0.5, **options),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, chance > 0.5, **options),
            "roc_auc": metrics.roc_auc_score(y, chance, **options),
            "average_precision": metrics.average_precision_score(y, chance, **options),
            "log_loss": metrics.log_loss(y, chance, **options),
        }
        assert {key: scores.interval(name, key).value for key in expected} == pytest.approx(
            expected
        )


def test_multiclass_scores_average_each_class_against_the_rest():
    y = (VALUES.numpy() + np.random.default_rng(2).gumbel(size=(1_200, 3))).argmax(axis=1)
    train, test = halves(VALUES, y)
    scores = score_models(pair(COLOUR, lambda x: x, lambda x: -x), train, test)
    chance = test.values.softmax(dim=1).numpy()
    auc = metrics.roc_auc_score(test.y, chance, multi_class="ovr")
    assert scores.interval("gandalf", "roc_auc").value == pytest.approx(auc)
    assert scores.interval("gandalf", "log_loss").value == pytest.approx(
        metrics.log_loss(test.y, chance)
    )
    confusion = scores.classification.confusion.query("model == 'gandalf'")
    table = confusion.pivot(index="actual", columns="predicted", values="rows")
    np.testing.assert_array_equal(table, metrics.confusion_matrix(test.y, chance.argmax(axis=1)))
    assert set(scores.classification.roc["class"]) == set(COLOUR.classes)


@pytest.mark.parametrize("scale", [1e-4, 1e9])
def test_regression_scores_equal_scikit_learns_at_any_scale(scale):
    models, train, test = regression(scale)
    scores = score_models(models, train, test)
    guess = models["gandalf"].function(test.values)
    assert scores.interval("gandalf").value == pytest.approx(metrics.r2_score(test.y, guess))
    rmse, mae = (
        metrics.root_mean_squared_error(test.y, guess),
        metrics.mean_absolute_error(test.y, guess),
    )
    assert scores.interval("gandalf", "rmse").value == pytest.approx(rmse)
    assert scores.interval("gandalf", "mae").value == pytest.approx(mae)
    naive = metrics.r2_score(test.y, np.full(600, float(train.y.mean())))
    assert scores.interval("naive").value == pytest.approx(naive)


@pytest.mark.parametrize(
    ("case", "metric", "function"),
    [
        (binary, "roc_auc", metrics.roc_auc_score),
        (binary, "average_precision", metrics.average_precision_score),
        (regression, "r2", metrics.r2_score),
    ],
)
def test_intervals_are_as_wide_as_the_bootstraps(case, metric, function):
    models, train, test = case()
    scores = score_models(models, train, test)
    y, guesses = test.y.numpy(), [model.function(test.values).numpy() for model in models.values()]
    draws = np.random.default_rng(0).integers(600, size=(150, 600))
    ours, theirs = (np.array([function(y[at], guess[at]) for at in draws]) for guess in guesses)
    own, paired = (
        scores.interval("gandalf", metric),
        scores.difference("gandalf", "xgboost", metric),
    )
    assert own.high - own.low == pytest.approx(3.92 * ours.std(), rel=0.15)
    assert paired.high - paired.low == pytest.approx(3.92 * (ours - theirs).std(), rel=0.15)


def test_a_perfect_accuracy_still_has_an_interval():
    train, test = halves(VALUES[:40], (VALUES[:40, 0] > 0).long().numpy())
    scores = score_models({"gandalf": Formula(CODEBOOK, CHURN, lambda x: x[:, 0])}, train, test)
    wilson = stats.binomtest(20, 20).proportion_ci(method="wilson")
    assert scores.interval("gandalf") == pytest.approx((1, wilson.low, 1))


def test_copies_of_a_row_count_once_when_they_are_grouped():
    models, train, test = regression()
    copies = np.repeat(np.arange(600), 4)
    grouped = score_models(models, train, test.take(copies), groups=copies.astype(str))
    assert grouped.interval("gandalf") == pytest.approx(
        score_models(models, train, test).interval("gandalf")
    )


def test_an_advantage_is_positive_for_the_lower_log_loss():
    assert score_models(*binary()).advantage("gandalf", "naive").low > 0


def test_curves_enclose_their_areas_and_a_true_model_is_calibrated():
    scores = score_models(*binary())
    roc = scores.classification.roc.query("model == 'gandalf'")
    area = metrics.auc(roc["false_positive_rate"], roc["true_positive_rate"])
    assert area == pytest.approx(scores.interval("gandalf", "roc_auc").value, abs=0.003)
    calibration = scores.classification.calibration.query("model == 'gandalf'")
    assert list(calibration["rows"]) == [60] * 10
    np.testing.assert_allclose(calibration["observed"], calibration["predicted"], atol=0.15)


def test_residuals_are_actual_minus_predicted_and_come_in_bins():
    residuals = score_models(*regression()).regression
    bins = residuals.by_prediction.query("model == 'gandalf'")
    np.testing.assert_allclose(bins["actual"] - bins["predicted"], bins["residual"])
    assert bins["rows"].min() >= 10
    assert bins["residual"].mean() == pytest.approx(0.3, abs=0.1)
    assert list(residuals.histogram.groupby("model")["rows"].sum()) == [600, 600]


def test_held_out_rows_of_one_class_leave_the_areas_undefined():
    models, train, test = binary()
    scores = score_models(models, train, test.take(np.flatnonzero(test.y == 0)))
    assert np.isnan(scores.interval("gandalf", "roc_auc").value)
    assert scores.classification.roc.empty
    assert np.isfinite(scores.interval("gandalf", "log_loss")).all()


def test_an_exact_model_and_a_single_row_are_scored():
    models, train, _ = regression()
    exact = Rows(VALUES, VALUES[:, 0] + VALUES[:, 1])
    assert score_models(models, train, exact).interval("gandalf", "rmse") == (0, 0, 0)
    assert np.isnan(score_models(models, train, exact.take(np.array([0]))).interval("xgboost").low)


@pytest.mark.parametrize("positives", [1, 3])
def test_a_few_positive_rows_seldom_make_a_signal_by_luck(positives):
    models, random = pair(CHURN, lambda x: x[:, 0], lambda x: x[:, 1]), np.random.default_rng(0)
    found = 0
    for _ in range(10):
        rows = Rows(VALUES[:200], torch.tensor(random.permutation(200) < positives).long())
        found += sum(map(score_models(models, rows, rows).has_signal, models))
    assert found == 0
