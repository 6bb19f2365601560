import numpy as np
import pandas as pd
import pytest

from gandalf_explain.core.errors import InputError
from gandalf_explain.data.synthetic import make_synthetic
from gandalf_explain.evaluation.rankings import truth_scores


def truth_of(kind="linear", n_noise=3):
    return make_synthetic(kind, n_informative=2, n_noise=n_noise, n_rows=10, random_state=0)[2]


def test_auc_and_precision_match_counts_by_hand():
    rankings = {
        "right": pd.Series([5, 4, 3, 2, 1], index=truth_of().columns)[::-1],
        "one miss": [5, 3, 4, 2, 1],
        "tie for second": [5, 3, 3, 3, 1],
        "all tied": np.zeros(5),
    }
    scores = truth_scores(rankings, truth_of())
    assert scores.frame()["auc"].tolist() == pytest.approx([1, 5 / 6, 5 / 6, 0.5])
    assert scores.frame()["precision"].tolist() == pytest.approx([1, 0.5, 2 / 3, 0.4])
    assert scores.chance_precision == 0.4
    assert truth_scores(rankings, truth_of(), k=1).precision["one miss"] == 1


def test_credit_for_a_duplicate_goes_to_its_source():
    scores = truth_scores({"uses the copy": [0, 4, 1, 1, 1, 5]}, truth_of("duplicated"))
    assert (scores.auc["uses the copy"], scores.precision["uses the copy"]) == (1, 1)


def test_auc_is_undefined_without_noise_columns():
    assert truth_scores({"a": [1, 2]}, truth_of(n_noise=0)).auc == {"a": None}


def test_a_cut_off_past_the_columns_is_refused():
    with pytest.raises(InputError, match="from 1 to 5"):
        truth_scores({"a": np.ones(5)}, truth_of(), k=6)
