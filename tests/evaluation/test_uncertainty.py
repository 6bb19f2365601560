import numpy as np
import pytest

from gandalf_explain.evaluation.uncertainty import importance_uncertainty, member_agreement
from gandalf_explain.results.stages import StageMasks
from tests.formulas import attributions

COLUMNS = tuple("abcdefgh")
SIZES = np.array([9, 4, 4, 2, 0, 0, 0, 0])


def measured(rows=2_000, members=3):
    random = np.random.default_rng(0)
    masks = StageMasks(random.dirichlet(np.ones(8), (members, 2)), COLUMNS, "gates")
    values = attributions(random.normal(size=(rows, 8)) * SIZES, COLUMNS)
    return masks, values, importance_uncertainty(masks, {"gradient_shap": values}, seed=0)


@pytest.mark.parametrize("rows", [200, 20_000])
def test_intervals_match_the_standard_error_of_a_mean(rows):
    _, values, result = measured(rows)
    shap = result["gradient_shap"]
    np.testing.assert_allclose(
        shap.high - shap.low, 3.92 * values.magnitudes().std(axis=0) / rows**0.5, rtol=0.15
    )
    assert (shap.low <= shap.importance).all()
    assert (shap.importance <= shap.high).all()


def test_close_columns_share_ranks_and_unused_ones_share_the_last_top_place():
    shap = measured()[2]["gradient_shap"]
    assert list(shap.best_rank) == [1, 2, 2, 4, 5, 5, 5, 5]
    assert list(shap.worst_rank) == [1, 3, 3, 4, 8, 8, 8, 8]
    assert list(shap.top_share) == [1, 1, 1, 1, 0.25, 0.25, 0.25, 0.25]


def test_masks_have_a_spread_over_members_only():
    masks, _, result = measured()
    table = result["mask"].frame()
    np.testing.assert_allclose(table["member_max"], masks.totals.max(axis=0))
    assert table["low"].isna().all()
    assert measured(members=1)[2]["mask"].member_agreement is None


def test_agreement_is_the_mean_correlation_and_flat_masks_have_none():
    members = np.random.default_rng(0).random((3, 6))
    assert member_agreement(members) == pytest.approx((np.corrcoef(members).sum() - 3) / 6)
    assert member_agreement(np.full((3, 6), 1 / 6)) == 0
