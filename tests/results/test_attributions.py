from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pytest

import gandalf_explain as ge

DATA = pd.DataFrame({"a": [1, 2, 3, 4], "b": list("wxyz")}, index=[30, 10, 40, 20])
VALUES = np.arange(24.0).reshape(4, 2, 3)
WHOLE = ge.Attributions(
    method="m",
    values=VALUES,
    base_values=-VALUES[:, 0],
    outputs=VALUES[:, 1],
    columns=("a", "b"),
    classes=("p", "q", "r"),
    units="logits",
    data=DATA,
    settings={},
    standard_errors=VALUES / 10,
    member_importance=np.ones((2, 2)),
)


@pytest.mark.parametrize(
    ("rows", "kept"),
    [
        (-1, [3]),
        (slice(1, 3), [1, 2]),
        ([2, 0], [2, 0]),
        (np.array([True, False, False, True]), [0, 3]),
        (DATA["a"] > 2, [2, 3]),
        ((DATA["a"] > 2).sort_index(), [2, 3]),
        (pd.Series([True, False, True, False, True], index=[10, 20, 30, 40, 50]), [0, 1]),
        (pd.Series([None, True, False, True], DATA.index, dtype="boolean"), [1, 3]),
    ],
)
def test_a_selection_keeps_each_row_with_its_own_numbers(rows, kept):
    part = WHOLE[rows]
    assert len(part) == len(kept)
    pd.testing.assert_frame_equal(part.data, DATA.iloc[kept])
    for field in fields(WHOLE):
        if isinstance(whole := getattr(WHOLE, field.name), np.ndarray) and len(whole) == 4:
            np.testing.assert_array_equal(getattr(part, field.name), whole[kept])
    np.testing.assert_array_equal(np.asarray(part), VALUES[kept])
    np.testing.assert_allclose(part.importance(), VALUES[kept].mean(axis=(0, 2)))
    assert part.completeness_error() == 0
    assert part.member_importance is None


def test_a_mask_made_from_rows_with_repeated_labels_fits_them():
    repeated = replace(WHOLE, data=DATA.set_axis([7, 7, 8, 8]))
    assert list(repeated[repeated.data["a"] % 2 == 0].data["b"]) == ["x", "z"]


@pytest.mark.parametrize("rows", ["a", (slice(None), 0), pd.Series([True, False, True, False])])
def test_what_names_no_rows_is_refused(rows):
    with pytest.raises(ge.InputError, match="cannot be selected"):
        WHOLE[rows]
