import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PowerTransformer
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier, XGBRegressor

from gandalf_explain.core.errors import InputError
from gandalf_explain.evaluation.ablation import ablation_curves
from gandalf_explain.evaluation.removal import REMOVALS


class Recorder:
    def __init__(self):
        self.tables = []

    def predict(self, table):
        self.tables.append(table)
        return np.zeros(len(table))


def table_seen(X, **options):
    model = Recorder()
    y, ranking = np.arange(len(X)), np.arange(X.shape[1])
    ablation_curves(model, X, y, ranking, n_random=0, random_state=0, **options)
    return model.tables[-1]


@pytest.fixture
def awkward():
    days = pd.to_datetime(
        ["2020-01-01 10:00:01", None, "2021-06-01 00:00:00", "1950-01-01 00:00:00"]
    )
    return pd.DataFrame(
        {
            0: np.array([0.1, np.nan, 3, np.inf], dtype="float32"),
            "small": np.array([0, 255, 0, 255], dtype="uint8"),
            "nullable": pd.array([1, None, 3, 4], dtype="Int32"),
            "arrow": pd.array([1.5, None, 3, 4], dtype="float64[pyarrow]"),
            "huge": [2**60 + 1, 2**60 + 2, 5, 6],
            "flag": [True, False, True, True],
            "text": ["a", None, "01", "a"],
            "mixed": pd.Series([1, "1", None, 2.5], dtype=object),
            "level": pd.Categorical([3, 1, None, 3], categories=[3, 2, 1], ordered=True),
            "day": days,
            "zoned": days.tz_localize("Asia/Tokyo"),
            "wait": pd.to_timedelta([1, 2, None, 4], unit="h"),
        }
    )


@pytest.mark.parametrize("removal", REMOVALS)
def test_the_model_gets_the_labels_dtypes_and_cells_it_was_given(awkward, removal):
    seen = table_seen(awkward, background=awkward.iloc[::-1, ::-1], removal=removal)
    pd.testing.assert_frame_equal(seen[:4], awkward, check_exact=True)
    assert seen["huge"].isin(awkward["huge"]).all()
    later = list(awkward.columns[2:])
    assert len(seen.drop_duplicates(["small", *later])) > len(seen.drop_duplicates(later))


def test_arrays_and_polars_frames_stay_what_they_are():
    polars = pytest.importorskip("polars")
    array = np.arange(8, dtype="float32").reshape(4, 2)
    seen = table_seen(array)
    assert seen.dtype == array.dtype and (seen[:4] == array).all()
    frame = polars.DataFrame({"n": [1, None, 3], "s": ["a", "b", None]})
    seen = table_seen(frame)
    assert seen.schema == frame.schema and seen[:3].equals(frame)


@pytest.mark.parametrize("removal", REMOVALS)
@pytest.mark.parametrize("coded", [["code", "city"], [1, 2], slice(1, 3)])
def test_a_pipeline_with_a_strict_encoder_gets_only_codes_it_knows(removal, coded):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "age": np.where(rng.random(200) < 0.1, np.nan, rng.normal(size=200)),
            "code": rng.choice([10, 20, 70], 200),
            "city": rng.choice(["a", "b"], 200),
        }
    )
    y = X["code"].map({10: "low", 20: "high", 70: "mid"})
    encoders = make_column_transformer((SimpleImputer(), ["age"]), (OneHotEncoder(), coded))
    model = make_pipeline(encoders, LogisticRegression()).fit(X, y)
    ranking = pd.Series({"code": 2, "age": 1, "city": 0})
    curves = ablation_curves(model, X, y, ranking, removal=removal, n_random=0, random_state=0)
    assert curves.lerf[:3].tolist() == pytest.approx([1, 1, 1])
    assert curves.morf[1] == pytest.approx(1 / 3, abs=0.12)


def test_probabilities_are_matched_to_their_classes():
    X = np.random.default_rng(0).normal(size=(90, 2))
    y = np.array(["b", "10", "2"])[np.digitize(X[:, 0], [-0.5, 0.5])]
    model = LogisticRegression().fit(X, y)
    expected = log_loss(y, model.predict_proba(X))
    for name in ("classes_", "coef_", "intercept_"):
        setattr(model, name, np.roll(getattr(model, name), 1, axis=0))
    curves = ablation_curves(model, X, y, [1, 0], metric="log_loss", n_random=0, random_state=0)
    assert curves.morf[0] == pytest.approx(expected)


def test_xgboost_with_native_categories():
    X = pd.DataFrame({"x": np.arange(60.0) % 7, "c": pd.Categorical(list("abc") * 20)})
    y = (X["c"] == "b") * 1.5
    model = XGBRegressor(n_estimators=5, enable_categorical=True, n_jobs=1).fit(X, y)
    curves = ablation_curves(model, X, y, model.feature_importances_, random_state=0)
    assert (curves.model, curves.order) == ("xgboost", ("c", "x"))
    assert curves.lerf[1] == pytest.approx(model.score(X, y))


def test_models_that_cannot_be_measured_are_refused():
    X, y = np.arange(12.0).reshape(6, 2), np.array([0, 0, 0, 1, 1, 1])
    margins = LinearSVC().fit(X, y)
    assert ablation_curves(margins, X, y, [1, 2]).morf[0] == pytest.approx(margins.score(X, y))
    with pytest.raises(InputError, match="predict_proba"):
        ablation_curves(margins, X, y, [1, 2], metric="log_loss")
    with pytest.raises(InputError, match="2 targets"):
        ablation_curves(LinearRegression().fit(X, X), X, y, [1, 2])
    with pytest.raises(InputError, match="background lacks"):
        ablation_curves(margins, X, y, [1, 2], background=X[:, :1])
    with pytest.raises(NotFittedError):
        ablation_curves(LinearRegression(), X, y, [1, 2])


def test_a_model_that_refuses_noise_is_told_the_remedy():
    X = np.random.default_rng(0).exponential(size=(100, 1))
    model = make_pipeline(PowerTransformer("box-cox"), LinearRegression()).fit(X, X[:, 0])
    with pytest.raises(ValueError, match="removal='marginal'"):
        ablation_curves(model, X, X[:, 0], [1], random_state=0)
    assert ablation_curves(model, X, X[:, 0], [1], removal="marginal", random_state=0).morf[1] < 0


def test_a_boolean_target_matches_the_classes_0_and_1():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)))
    model = XGBClassifier(n_estimators=2).fit(X, X[0] > 0)
    curves = ablation_curves(model, X, X[0] > 0, [1, 0], n_random=0, random_state=0)
    assert curves.morf[0] == pytest.approx(model.score(X, X[0] > 0))
