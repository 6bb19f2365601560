import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gandalf_explain.plots.text import NAME_WIDTH, number, percent, short_names, width_of
from gandalf_explain.results.labels import metric_label, ranking_label
from tests.plots.examples import LONG, TYPED


def test_names_that_fit_stay_as_typed():
    names = [*TYPED, "Horizontal_Distance_To_Fire_Points"]
    assert short_names(names) == names


def test_long_names_keep_the_end_where_they_differ():
    labels = short_names(LONG)
    assert [label[-1] for label in labels] == ["A", "B"]
    assert all(label.startswith("a column") and len(label) <= NAME_WIDTH for label in labels)


def test_long_names_keep_the_middle_where_they_differ():
    labels = short_names(["x" * 60 + word + "y" * 60 for word in ("north", "south")])
    assert "north" in labels[0]
    assert "south" in labels[1]


def test_wide_letters_count_double():
    assert len(short_names(["年齢" * 30])[0]) <= NAME_WIDTH // 2 + 1


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.lists(st.sampled_from(["a" * 20, "b", "\n", " ", "年", " (1)"])).map("".join)))
def test_labels_are_always_distinct_and_short(names):
    labels = short_names(names)
    assert len({label.strip() for label in labels}) == len(names)
    assert all("\n" not in label and width_of(label) <= NAME_WIDTH + 12 for label in labels)


@pytest.mark.parametrize(
    ("value", "text"),
    [(0, "0"), (0.012345, "0.0123"), (2011, "2011"), (45_600, "45.6k"), (-1.2e9, "−1.2B")],
)
def test_numbers_are_brief(value, text):
    assert number(value) == text


def test_a_small_share_does_not_read_as_none():
    assert [percent(share) for share in (0, 1e-5, 0.004, 0.31)] == ["0%", "≈0%", "0.4%", "31%"]


def test_own_keys_are_spelled_out_and_the_users_are_kept():
    assert ranking_label("xgboost_shap") == "XGBoost TreeSHAP"
    assert metric_label("r2") == "R²"
    assert ranking_label("my_ranking") == "my_ranking"
