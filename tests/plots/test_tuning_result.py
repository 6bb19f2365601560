from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gandalf_explain.results.run import Trial, TuningResult
from tests.plots.examples import tuning


def test_the_best_trial_is_complete_and_the_earliest_of_equals():
    assert tuning().best_settings() == {"n_stages": 7}
    assert tuning().best_settings("xgboost") == {"max_depth": 7}
    assert replace(tuning(), higher_is_better=True).best_trial().number == 4


def test_best_so_far_ignores_pruned_and_failed_trials():
    assert_allclose(tuning().best_so_far(), [0.4, 0.4, *[0.38] * 4, *[0.36] * 5])


def test_frames_list_every_trial_and_setting():
    frame = tuning().frame().set_index(["model", "trial"])
    assert len(frame) == 22
    assert frame.loc[("xgboost", 3), "max_depth"] == 3
    assert np.isnan(frame.loc[("gandalf", 8), "score"])
    assert_allclose(tuning().importance_frame().groupby("model")["importance"].sum(), 1)


def test_no_complete_trial_means_no_best():
    result = TuningResult("r2", True, {"gandalf": (Trial(1, {}, None, "failed"),)}, {})
    with pytest.raises(ValueError, match="No trial of gandalf"):
        result.best_settings()
