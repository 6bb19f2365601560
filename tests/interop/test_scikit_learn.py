import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectFromModel
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import gandalf_explain as ge

SMALL = {"n_members": 1, "n_stages": 1, "max_epochs": 6, "learning_rate": 0.03, "random_state": 0}


def expected_failures(estimator):
    return {
        "check_sample_weight_equivalence_on_dense_data": (
            "Repeating a row changes the shuffled batches, and weighting it does not."
        ),
    }


@pytest.mark.filterwarnings("ignore::gandalf_explain.GandalfWarning")
@parametrize_with_checks(
    [ge.GandalfClassifier(**SMALL), ge.GandalfRegressor(**SMALL)],
    expected_failed_checks=expected_failures,
)
def test_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_last_step_of_a_pipeline(table, output):
    X, y = table
    prepare = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["colour"]), (StandardScaler(), ["size", "noise"])
    )
    pipeline = make_pipeline(prepare.set_output(transform=output), ge.GandalfRegressor(**SMALL))
    pipeline.fit(X, y, gandalfregressor__sample_weight=np.ones(len(X)))
    assert pipeline.score(X, y) > 0.9
    prepared = pipeline[:-1].transform(X)
    found = ge.deep_lift(pipeline[-1], prepared[:5], background=prepared[:16])
    np.testing.assert_allclose(found.outputs, pipeline.predict(X[:5]))
    with pytest.raises(ge.InputError, match="pass the last step"):
        ge.deep_lift(pipeline, X)


def test_grid_search_finds_the_setting_that_learns(table):
    grid = {"learning_rate": [1e-7, 0.03]}
    search = GridSearchCV(ge.GandalfRegressor(**SMALL), grid, cv=2, error_score="raise").fit(*table)
    assert search.best_params_ == {"learning_rate": 0.03}
    assert search.best_score_ > 0.3


@pytest.mark.parametrize("positive", ["no", "yes"])
def test_scorers_read_the_right_class_whichever_is_positive(table, positive):
    X, y = table
    model = ge.GandalfClassifier(**SMALL, positive_class=positive)
    labels = np.where(y > 5, "yes", "no")
    assert cross_val_score(model, X, labels, cv=2, scoring="roc_auc").min() > 0.9


def test_calibration_wraps_the_classifier(table):
    X, y = table
    assert (
        CalibratedClassifierCV(ge.GandalfClassifier(**SMALL), cv=2).fit(X, y > 5).score(X, y > 5)
        > 0.8
    )


def test_permutation_importance_on_a_raw_table(table, fitted):
    X, y = table
    found = permutation_importance(fitted[0], X, y, n_repeats=2, random_state=0).importances_mean
    assert list(pd.Series(found, X.columns).nlargest(2).index) == ["colour", "size"]


def test_partial_dependence_recovers_the_slope(table, fitted):
    found = partial_dependence(fitted[0], table[0].dropna(), ["size"], grid_resolution=5)
    slope = np.polyfit(found["grid_values"][0], found["average"][0], 1)[0]
    assert slope == pytest.approx(0.1, abs=0.04)


def test_a_selector_reads_the_masks_in_column_order(table, fitted):
    selector = SelectFromModel(fitted[0], prefit=True, max_features=1, threshold=-np.inf)
    top = ge.stage_masks(fitted[0]).importance().idxmax()
    assert list(table[0].columns[selector.get_support()]) == [top]


def test_a_model_of_an_array_takes_a_frame_by_position(table):
    X, y = table[0][["size", "noise"]], table[1]
    model = ge.GandalfRegressor(**SMALL).fit(X.to_numpy(), y)
    with pytest.warns(UserWarning, match="fitted without feature names"):
        np.testing.assert_array_equal(model.predict(X), model.predict(X.to_numpy()))
    with pytest.warns(UserWarning, match="fitted without feature names"):
        found = ge.deep_lift(model, X[3:8], X[:8])
    expected = ge.deep_lift(model, X[3:8].to_numpy(), X[:8].to_numpy())
    np.testing.assert_array_equal(found.values, expected.values)
    assert list(found.frame().index) == list(X.index[3:8])


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_pickle_and_joblib(table, fitted, classes, tmp_path):
    X, model = table[0][:20], fitted[classes]
    joblib.dump(model, tmp_path / "model")
    for copy in pickle.loads(pickle.dumps(model)), joblib.load(tmp_path / "model", mmap_mode="r"):
        assert copy.get_params() == model.get_params()
        np.testing.assert_array_equal(copy.predict(X), model.predict(X))
        np.testing.assert_array_equal(ge.deep_lift(copy, X).values, ge.deep_lift(model, X).values)


def test_a_fitted_model_displays_itself(fitted):
    assert "n_stages=2" in repr(fitted[2])
    assert "GandalfClassifier" in fitted[2]._repr_html_()
