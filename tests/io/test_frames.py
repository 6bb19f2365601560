import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from gandalf_explain.core.errors import InputError
from gandalf_explain.data.schema import infer_schema
from gandalf_explain.io.frames import as_frame


def mixed():
    return pd.DataFrame(
        {
            "count": [1, 2, None, 4],
            "size": [0.5, None, 2.5, 3.5],
            "colour": ["red", None, "blue", "red"],
            "flag": [True, False, None, True],
            "day": pd.to_datetime(["2024-01-31", None, "2024-03-01", "2024-04-01"]),
        }
    )


CONTAINERS = {
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda frame: frame.astype(object),
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": pa.Table.from_pandas,
    "records": lambda frame: frame.to_dict("records"),
    "mapping": lambda frame: frame.to_dict("list"),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_typed_table(container):
    expected = infer_schema(mixed())
    table = CONTAINERS[container](mixed())
    assert infer_schema(table).frame().equals(expected.frame())
    pd.testing.assert_frame_equal(expected.apply(table), expected.apply(mixed()))


def test_arrays_and_lists_get_names_and_keep_each_columns_type():
    assert list(as_frame(np.zeros((2, 3))).columns) == ["x0", "x1", "x2"]
    schema = infer_schema([[1.5, "a"], [2.5, "b"]])
    assert [column.kind for column in schema.columns] == ["numeric", "categorical"]


def test_names_become_distinct_and_otherwise_stay_as_typed():
    names = ["a<x", "weight[kg]", "cost_$_per_$", "_id2", "年齢", "n" * 120 + "1", "n" * 120 + "2"]
    frame = pd.DataFrame(np.eye(11), columns=[*names, "a", "a", "a.1", 7], index=range(5, 16))
    before = frame.copy()
    assert list(as_frame(frame).columns) == [*names, "a", "a.2", "a.1", "7"]
    assert as_frame(frame).index.equals(frame.index)
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("table", "remedy"),
    [
        (np.arange(3), "Reshape your data"),
        ([[1, 2], [3]], "rows × columns"),
        (sparse.eye(3), "toarray"),
        ("table.csv", "read_table"),
        (np.eye(2) * 1j, "Complex data not supported"),
    ],
)
def test_what_is_no_table_is_refused(table, remedy):
    with pytest.raises(InputError, match=remedy):
        infer_schema(table)
