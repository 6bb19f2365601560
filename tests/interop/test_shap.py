import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import shap

import gandalf_explain as ge


@pytest.fixture(autouse=True)
def no_window():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def found(table, fitted):
    X = table[0]
    return {k: ge.deep_lift(model, X[:80], background=X[:16]) for k, model in fitted.items()}


@pytest.fixture(params=[2, 3])
def one_output(request, found):
    """SHAP's explanation of one output, and the same values as a frame."""
    attributions = found[request.param]
    if not attributions.classes:
        return attributions.to_shap(), attributions.frame()
    return attributions.to_shap()[:, :, "low"], attributions.frame().xs("low", level="class")


def texts(labels):
    return [label.get_text() for label in labels]


def test_bar_draws_the_mean_magnitudes(one_output):
    explanation, frame = one_output
    ax = shap.plots.bar(explanation, show=False)
    expected = frame.abs().mean().sort_values(ascending=False)
    names = texts(ax.get_yticklabels())[:4]
    assert sorted(names) == sorted(expected.index)
    assert list(expected[names]) == list(expected)  # Unused columns tie at zero.
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], expected, rtol=1e-5)


def test_beeswarm_draws_every_row_of_every_column(one_output):
    explanation, frame = one_output
    ax = shap.plots.beeswarm(explanation, show=False)
    drawn = np.concatenate([dots.get_offsets()[:, 0] for dots in ax.collections])
    np.testing.assert_allclose(np.sort(drawn), np.sort(frame, axis=None))
    assert texts(ax.get_yticklabels())[-1] == frame.abs().mean().idxmax()


def test_scatter_of_a_number_is_in_its_units(one_output, table):
    explanation, _ = one_output
    shap.plots.scatter(explanation[:, "size"], color=explanation[:, "colour"], show=False)
    drawn = plt.gcf().axes[0].collections[0].get_offsets()[:, 0]
    np.testing.assert_allclose(np.sort(drawn), np.sort(table[0]["size"][:80].dropna()))


def test_scatter_of_a_category_puts_rows_above_their_level(one_output, table):
    explanation, frame = one_output
    shap.plots.scatter(explanation[:, "colour"], x_jitter=0, show=False)
    ax = plt.gcf().axes[0]
    x, y = ax.collections[0].get_offsets().T
    places = dict(zip(texts(ax.get_xticklabels()), ax.get_xticks(), strict=True))
    levels = table[0].colour[:80].fillna("(missing)")
    assert set(places) == set(levels)
    for level, place in places.items():
        np.testing.assert_allclose(np.sort(y[x == place]), np.sort(frame.colour[levels == level]))


@pytest.mark.parametrize("column", ["day", "noise"])
def test_scatter_chooses_its_own_colouring(found, column):
    explanation = found[0].to_shap()
    shap.plots.scatter(explanation[:, column], color=explanation, show=False)
    ax = plt.gcf().axes[0]
    assert ax.get_xlabel() == column
    assert len(ax.get_xticks()) < 15


def test_waterfall_names_the_cells(one_output, table):
    explanation, _ = one_output
    shap.plots.waterfall(explanation[0], show=False)
    labels, row = texts(plt.gcf().axes[0].get_yticklabels()), table[0].iloc[0]
    assert f"{row.day:%Y-%m-%d} = day" in labels
    assert any(label.endswith(" = colour") and not label[0].isdigit() for label in labels)


def test_one_rows_bars_and_a_date_axis_in_years(found):
    explanation = found[0].to_shap()
    assert len(shap.plots.bar(explanation[0], show_data=True, show=False).patches) == 4
    assert 2020 <= explanation[:, "day"].data.min() < explanation[:, "day"].data.max() < 2022.3


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_values_add_up_as_shap_expects(found, classes):
    explanation = found[classes].to_shap()
    total = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(total, found[classes].outputs, atol=1e-4)


@pytest.mark.parametrize("rows", [1, 6, 20])
def test_six_classes_and_six_columns_keep_their_axes(rows):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 6)), columns=list("abcdef"))
    model = ge.GandalfClassifier(n_members=1, n_stages=1, max_epochs=1, random_state=0)
    attributions = ge.deep_lift(model.fit(X, X.idxmax(axis=1).str.upper()), X[:rows])
    assert attributions.classes == tuple("ABCDEF")
    one_class = attributions.to_shap()[:, :, "C"]
    assert list(one_class.feature_names) == list("abcdef")
    np.testing.assert_array_equal(one_class.values, attributions.frame().xs("C", level="class"))
    np.testing.assert_array_equal(one_class.base_values, attributions.base_values[:, 2])
    np.testing.assert_array_equal(one_class[0].data, X.iloc[0])


def test_shaps_own_explainer_agrees_on_the_estimator(table):
    X, y = table[0][["noise", "size"]].fillna(50), table[0]["size"].fillna(50)
    model = ge.GandalfRegressor(n_members=1, n_stages=2, max_epochs=5, random_state=0).fit(X, y)
    theirs = shap.KernelExplainer(
        lambda rows: model.predict(pd.DataFrame(rows, columns=X.columns)), X[:16]
    )
    exact = theirs.shap_values(X[:5], silent=True)
    ours = ge.deep_lift(model, X[:5], background=X[:16]).values
    assert np.abs(ours - exact).sum() < 0.1 * np.abs(exact).sum()
