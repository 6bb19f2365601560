import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import zscore
from sklearn.model_selection import KFold
from sklearn.preprocessing import QuantileTransformer, RobustScaler, StandardScaler, TargetEncoder

from gandalf_explain.data.codebook import Codebook
from gandalf_explain.data.schema import infer_schema
from gandalf_explain.gandalf.encoder import date_cycles, fit_encoder, with_target_encoding

rng = np.random.default_rng(0)
NUMBERS = pd.DataFrame({"skewed": rng.lognormal(size=2000), "far": rng.normal(1e9, 1, 2000)})


def fit(table, transform="robust"):
    schema = infer_schema(table)
    codebook = Codebook.fit(schema.apply(table), schema)
    return codebook, fit_encoder(codebook, codebook.values(table), transform)


def encoded(table, transform="robust", new=None):
    codebook, encoder = fit(table, transform)
    return encoder(codebook.values(table if new is None else new), torch.float64).numpy()


def clipped(u):
    return u / np.sqrt(1 + (u / 3) ** 2)


def test_robust_numbers_follow_the_formula_of_the_training_rows():
    train, new = NUMBERS[:500], NUMBERS[500:] * [5, 1]
    robust = RobustScaler().fit(train)
    standard = StandardScaler().fit(clipped(robust.transform(train)))
    expected = standard.transform(clipped(robust.transform(new)))
    np.testing.assert_allclose(encoded(train, new=new), expected, atol=1e-9)


def test_half_the_range_stands_in_for_a_zero_iqr():
    mostly_zero = np.r_[np.zeros(95), 1, 2, 3, 4, 10.0]
    found = encoded(pd.DataFrame({"x": mostly_zero}))
    np.testing.assert_allclose(found[:, 0], zscore(clipped(mostly_zero / 5)))


def test_standard_numbers_equal_scikit_learns():
    expected = StandardScaler().fit_transform(NUMBERS)
    np.testing.assert_allclose(encoded(NUMBERS, "standard"), expected, atol=1e-5)


def test_quantile_numbers_equal_scikit_learns_between_the_tails():
    expected = QuantileTransformer(output_distribution="normal").fit_transform(NUMBERS)
    inner = np.abs(expected) < 2
    np.testing.assert_allclose(encoded(NUMBERS, "quantile")[inner], expected[inner], atol=0.05)


def test_quantile_numbers_keep_order_through_ties_and_beyond_the_range():
    train = pd.DataFrame({"x": np.repeat([0.0, 1.0, 5.0], [60, 30, 10])})
    found = encoded(train, "quantile", pd.DataFrame({"x": [-9, 0, 0.5, 1, 3, 5, 1e300]}))[:, 0]
    assert np.isfinite(found).all()
    assert (np.diff(found) > 0).all()


def test_a_missing_number_is_the_median_and_an_indicator():
    table = pd.DataFrame({"whole": [4.0, 1.5, 2, 8], "gappy": [1.5, 2.5, 9, np.nan]})
    found = encoded(table)
    assert fit(table)[1].input_columns.tolist() == [0, 1, 1]
    assert found[3, 1] == found[1, 1]
    np.testing.assert_allclose(found[:, 2], zscore([0, 0, 0, 1]))


def test_rare_and_unseen_levels_share_a_slot_and_frequent_gaps_have_their_own():
    table = pd.DataFrame({"shop": ["a"] * 50 + ["b"] * 50 + [None] * 50 + ["rare"]})
    a, b, gap, rare, unseen = encoded(table, new=pd.DataFrame({"shop": [*"ab", None, "rare", "z"]}))
    assert rare == unseen == 0
    assert sorted([a, b, gap]) == [1, 2, 3]


def test_a_date_gives_its_trend_and_the_cycles_that_it_covers():
    table = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=800)})
    days = (table.day - pd.Timestamp("1970-01-01")).dt.days.to_numpy()
    angles = 2 * np.pi * days[:, None] / [365.2425, 7]
    found = encoded(table)
    assert fit(table)[1].input_columns.tolist() == [0] * 5
    assert (np.diff(found[:, 0]) > 0).all()
    np.testing.assert_allclose(
        found[:, 1:], zscore(np.c_[np.sin(angles), np.cos(angles)]), atol=1e-9
    )


@pytest.mark.parametrize(
    ("days", "periods"),
    [(np.arange(60.0), [7]), (np.arange(0, 700.0, 7), [365.2425]), (np.arange(72) / 24, [1])],
)
def test_only_cycles_that_vary_are_kept(days, periods):
    assert date_cycles(days + 18_000) == periods


@pytest.mark.parametrize("outputs", [1, 3])
def test_target_encoding_equals_scikit_learns_cross_fitting(outputs):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({name: rng.choice(list("abcdefghij"), 300) for name in "uv"})
    targets = rng.normal(size=(300, outputs)) + (table.u < "d").to_numpy()[:, None]
    codebook, plain = fit(table)
    encoder, training = with_target_encoding(
        plain, codebook.values(table), torch.tensor(targets), 5
    )
    new = pd.DataFrame({"u": ["a", "unseen"], "v": ["j", "b"]})
    later = encoder(codebook.values(new))
    assert encoder.input_columns.tolist() == [0] * outputs + [1] * outputs
    for output, y in enumerate(targets.T):
        theirs, crossed = TargetEncoder(target_type="continuous").fit(table, y), np.empty((300, 2))
        scale = StandardScaler().fit(theirs.transform(table)).transform
        np.testing.assert_allclose(
            later[:, output::outputs], scale(theirs.transform(new)), atol=1e-5
        )
        for others, fold in KFold(5, shuffle=True, random_state=5).split(table):
            crossed[fold] = theirs.fit(table.iloc[others], y[others]).transform(table.iloc[fold])
        np.testing.assert_allclose(training[:, output::outputs], scale(crossed), atol=1e-5)


def test_values_turn_back_into_the_typed_table():
    table = pd.DataFrame(
        {
            "x": [1.5, np.nan, -2.0],
            "shop": pd.Categorical(["b", None, "a"]),
            "when": pd.to_datetime(["2024-02-29 13:45:07", None, "1950-01-01 00:00:00"]),
        }
    )
    codebook, _ = fit(table)
    back = codebook.frame(codebook.values(table))
    pd.testing.assert_frame_equal(back, table, check_dtype=False, check_categorical=False)
